core_sources += files('common.c', 'report.c')
