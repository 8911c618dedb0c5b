core_sources += files(
  'geometry.c',
  'host-avx2.c',
  'host-tone.c',
  'host.c',
  'job.c',
  'launch.c',
  'preprocess.c',
  'tone.c',
  'video.c',
)
cuda_kernels += {'preprocess': files('preprocess.cu'), 'preprocess-hdr': files('preprocess-hdr.cu')}
