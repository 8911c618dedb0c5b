core_sources += files(
  'geometry.c',
  'video.c',
)
