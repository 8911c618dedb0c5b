core_sources += files(
  'batch.c',
  'binding.c',
  'engine.c',
  'job.c',
  'lane.c',
  'queue.c',
  'recipe.c',
  'request.c',
  'runtime.c',
  'settings-table.c',
  'settings.c',
  'stats.c',
)
