core_sources += files(
  'host-avx2.c',
  'host-tone.c',
  'host.c',
  'launch.c',
  'params.c',
  'preprocess.c',
  'tone.c',
)
cuda_kernels += {'preprocess': files('preprocess.cu'), 'preprocess-hdr': files('preprocess-hdr.cu')}
