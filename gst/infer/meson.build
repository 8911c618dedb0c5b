core_sources += files(
  'gstdlpackconvert.c',
  'gstdlpackfilter-peers.c',
  'gstdlpackfilter-query.c',
  'gstdlpackfilter-stream.c',
  'gstdlpackfilter.c',
  'gstdlpackinfer.c',
)
