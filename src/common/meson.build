core_sources += files(
  'common.c',
  'drops.c',
  'events.c',
  'lenient.c',
  'property.c',
  'ranges.c',
  'report.c',
  'text.c',
)
