core_sources += files('common.c', 'report.c', 'text.c')
