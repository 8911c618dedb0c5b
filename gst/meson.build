core_sources += files(
  'elements.c',
  'gstdlpackconvert.c',
  'gstdlpackfilter-query.c',
  'gstdlpackfilter-stream.c',
  'gstdlpackfilter.c',
  'gstdlpackinfer.c',
  'gstdlpackjson.c',
  'gstdlpackaudit.c',
  'gstdlpackurisrc.c',
)
