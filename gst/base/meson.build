core_sources += files(
  'detectors.c',
  'fields.c',
  'gstdlpackfilter-device.c',
  'gstdlpackfilter.c',
  'negotiation.c',
  'surfaces.c',
)
