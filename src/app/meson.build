core_sources += files('appsink.c', 'describe.c')
