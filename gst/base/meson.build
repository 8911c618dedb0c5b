core_sources += files(
  'detectors.c',
  'gstdlpackdrawer.c',
  'links.c',
  'negotiation.c',
  'source-tags.c',
  'surfaces.c',
)
