core_sources += files('writer.c')
