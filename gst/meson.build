core_sources += files(
  'elements.c',
)
