core_sources += files('aac.c', 'muxer.c', 'audio.c')
core_deps += dependency('libswresample', include_type: 'system')
