core_sources += files(
  'appsink.c',
  'describe.c',
  'drain.c',
  'item.c',
  'parse.c',
  'pipeline-factory.c',
  'redact.c',
  'runner.c',
  'streams.c',
)
