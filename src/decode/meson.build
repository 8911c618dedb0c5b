core_sources += files(
  'avcodec.c',
  'bitstream.c',
  'container.c',
  'decoder.c',
  'demuxer.c',
  'exif.c',
  'format.c',
  'gray-frame.c',
  'heif.c',
  'hls.c',
  'index-packets.c',
  'index.c',
  'input.c',
  'jpeg.c',
  'libav.c',
  'mp4.c',
  'nal-writer.c',
  'nal.c',
  'nvjpeg.c',
  'packet-loss.c',
  'parallel-reorder.c',
  'parallel.c',
  'picture.c',
  'plan.c',
  'references.c',
  'reorder.c',
  'track.c',
  'ts-starts.c',
)
core_sources += have_cuda ? files('cuvid.c', 'nvdec.c') : files('nvdec-absent.c')

foreach library : ['libavcodec', 'libavformat', 'libavutil', 'libswscale', 'gio-unix-2.0']
  core_deps += dependency(library, include_type: 'system')
endforeach
