core_sources += files(
  'elements.c',
  'gstdlpackaudit.c',
  'gstdlpackjson.c',
  'gstdlpackoverlay.c',
  'gstdlpacktovideo.c',
  'gstdlpacktrack.c',
)
subdir('base')
subdir('urisrc')
subdir('infer')
subdir('command')
