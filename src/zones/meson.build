core_sources += files('counter.c', 'counting.c', 'layout.c', 'plane.c', 'visits.c')
