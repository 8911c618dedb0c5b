core_sources += files('gstdlpackoverlay.c', 'source-tags.c')
