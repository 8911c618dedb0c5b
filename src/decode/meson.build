core_sources += files(
  'avcodec.c',
  'bitstream.c',
  'blank.c',
  'container.c',
  'decoder.c',
  'demuxer.c',
  'ending.c',
  'exif.c',
  'format.c',
  'heif-items.c',
  'heif.c',
  'hls.c',
  'index-packets.c',
  'index.c',
  'input.c',
  'jpeg-baseline.c',
  'jpeg.c',
  'libav.c',
  'mp4.c',
  'nal-writer.c',
  'nal.c',
  'nvjpeg.c',
  'order.c',
  'ordered.c',
  'parallel.c',
  'pes.c',
  'picture-file.c',
  'picture.c',
  'plan.c',
  'references.c',
  'track.c',
  'turns.c',
)
core_sources += have_cuda ? files('cuvid.c', 'nvdec.c') : files('nvdec-absent.c')

foreach library : ['libavcodec', 'libavformat', 'libavutil', 'libswscale', 'gio-unix-2.0']
  core_deps += dependency(library, include_type: 'system')
endforeach
