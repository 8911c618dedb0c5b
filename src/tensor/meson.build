core_sources += files(
  'copy.c',
  'cuda-frame.c',
  'exchange.c',
  'frame.c',
  'memory.c',
  'pool.c',
)
cuda_kernels += {'gather': files('gather.cu')}
