core_sources += files('assignment.c', 'ids.c', 'motion.c', 'tracker.c', 'tracking.c')
