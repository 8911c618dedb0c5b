core_sources += files('aac.c', 'muxer.c', 'sound.c')
core_deps += dependency('libswresample', include_type: 'system')
