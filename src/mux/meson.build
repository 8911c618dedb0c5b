core_sources += files('aac.c', 'audio.c', 'muxer.c')
core_deps += dependency('libswresample', include_type: 'system')
