core_sources += files(
  'gstdlpackinfer-query.c',
  'gstdlpackinfer-stream.c',
  'gstdlpackinfer.c',
)
