core_sources += files(
  'elements.c',
  'gstdlpackjson.c',
)
