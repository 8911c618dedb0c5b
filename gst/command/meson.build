core_sources += files(
  'gstdlpackcutsrc.c',
  'gstdlpackmuxsink.c',
  'gstdlpackresults.c',
  'gstdlpackvideoconvert.c',
)
