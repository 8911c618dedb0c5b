core_sources += files(
  'blur.c',
  'caption.c',
  'font.c',
  'glyphs.c',
  'overlay.c',
  'painter.c',
  'picture-caps.c',
  'picture.c',
  'scene.c',
  'sheet.c',
  'sketch.c',
)
cuda_kernels += {'draw': files('draw.cu')}

# Pango's FreeType renderer, which needs neither Cairo nor X11.
core_deps += [
  dependency('pangoft2', include_type: 'system'),
  dependency('fontconfig', include_type: 'system'),
]
