core_sources += files(
  'detectors.c',
  'elements.c',
  'gstdlpackaudit.c',
  'gstdlpackconvert.c',
  'gstdlpackdrawer.c',
  'gstdlpackfilter-peers.c',
  'gstdlpackfilter-query.c',
  'gstdlpackfilter-stream.c',
  'gstdlpackfilter.c',
  'gstdlpackinfer.c',
  'gstdlpackjson.c',
  'gstdlpackoverlay.c',
  'gstdlpacktovideo.c',
  'gstdlpacktrack.c',
  'gstdlpackurisrc.c',
  'links.c',
  'negotiation.c',
  'urisrc/file-seek.c',
  'urisrc/file.c',
  'urisrc/output.c',
  'source-tags.c',
)

# The command's own elements.
core_sources += files(
  'gstdlpackcutsrc.c',
  'gstdlpackmuxsink.c',
  'gstdlpackresults.c',
  'gstdlpackvideoconvert.c',
)
