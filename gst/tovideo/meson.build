core_sources += files('gstdlpacktovideo.c')
