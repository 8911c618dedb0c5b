core_sources += files('capture-lock.c', 'context.c', 'copy-counter.c', 'deferred.c', 'device.c', 'host.c', 'toolkit.c', 'trace.c')
if have_cuda
  core_sources += files('cuda-driver.c', 'cuda-kernel.c', 'cuda.c')
else
  core_sources += files('cuda-disabled.c')
endif
