core_sources += files(
  'copy.c',
  'cuda-frame.c',
  'exchange.c',
  'frame.c',
  'memory.c',
  'meta.c',
  'objects.c',
  'planes.c',
  'pool.c',
  'transfer.c',
  'validate.c',
)
cuda_kernels += {'gather': files('gather.cu')}
