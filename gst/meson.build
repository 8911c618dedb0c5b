core_sources += files(
  'elements.c',
  'gstdlpackconvert.c',
  'gstdlpackdrawer.c',
  'gstdlpackfilter-peers.c',
  'gstdlpackfilter-query.c',
  'gstdlpackfilter-stream.c',
  'gstdlpackfilter.c',
  'gstdlpackinfer.c',
  'gstdlpackjson.c',
  'gstdlpackaudit.c',
  'gstdlpackurisrc.c',
  'negotiation.c',
)
foreach name : ['track', 'overlay', 'tovideo']
  if import('fs').exists('gstdlpack' + name + '.c')
    core_sources += files('gstdlpack' + name + '.c')
  endif
endforeach
