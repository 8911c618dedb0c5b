core_sources += files('batch.c', 'batcher.c', 'feed.c', 'reader.c', 'schedule.c', 'writer.c')
