core_sources += files(
  'common.c',
  'drops.c',
  'events.c',
  'param-spec.c',
  'property.c',
  'report.c',
  'text.c',
)
