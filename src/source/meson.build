core_sources += files('codecs.c', 'decodebin.c', 'location.c', 'reader.c', 'surfaces.c')
core_deps += dependency('gstreamer-pbutils-1.0', version: gst_version, include_type: 'system')
