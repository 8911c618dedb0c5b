core_sources += files('blueprint.c', 'channel.c', 'item.c', 'streams.c')
