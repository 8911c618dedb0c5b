core_sources += files(
  'address.c',
  'codecs.c',
  'connection.c',
  'decodebin.c',
  'demuxer.c',
  'enclosure.c',
  'live.c',
  'location.c',
  'nvcodec.c',
  'opening.c',
  'options.c',
  'outlet.c',
  'packet.c',
  'playlist.c',
  'playout.c',
  'protocol.c',
  'range.c',
  'reader.c',
  'rtp-loss.c',
  'source.c',
  'stand-in.c',
  'surfaces.c',
  'thinner.c',
  'timeline.c',
  'video-decoder.c',
)
foreach library : ['pbutils', 'codecparsers', 'sdp']
  core_deps += dependency(f'gstreamer-@library@-1.0', version: gst_version, include_type: 'system')
endforeach

dav1d_dep = dependency('dav1d', version: '>= 1.0', required: false, include_type: 'system')
core_sources += files(dav1d_dep.found() ? 'av1.c' : 'av1-absent.c')
core_deps += dav1d_dep
