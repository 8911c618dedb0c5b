core_sources += files(
  'planes.c',
  'transfer.c',
)
