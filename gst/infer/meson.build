core_sources += files(
  'gstdlpackinfer-peers.c',
  'gstdlpackinfer-query.c',
  'gstdlpackinfer-stream.c',
  'gstdlpackinfer.c',
)
