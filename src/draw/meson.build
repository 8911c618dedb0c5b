core_sources += files(
  'blur.c',
  'caption.c',
  'font.c',
  'overlay.c',
  'painter.c',
  'picture-caps.c',
  'picture.c',
  'scene.c',
  'sheet.c',
  'sketch.c',
)
core_sources += import('gnome').compile_resources(
  'font-resource',
  'font/font.gresource.xml',
  source_dir: 'font',
  c_name: 'gdl_font',
)[0]
cuda_kernels += {'draw': files('draw.cu')}

# Pango's FreeType renderer, which needs neither Cairo nor X11.
core_deps += [
  dependency('pangoft2', include_type: 'system'),
  dependency('freetype2', include_type: 'system'),
  dependency('fontconfig', include_type: 'system'),
]
