core_sources += files('common.c', 'events.c', 'lenient.c', 'ranges.c', 'report.c', 'text.c')
