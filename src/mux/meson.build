core_sources += files('audio.c', 'muxer.c')
core_deps += dependency('libswresample', include_type: 'system')
