core_sources += files(
  'attach.c',
  'canvas.c',
  'classify.c',
  'decoder.c',
  'detect.c',
  'head.c',
  'labels.c',
  'merge.c',
  'results.c',
  'workspace.c',
  'yolo.c',
  'yolox.c',
)
cuda_kernels += {'classify': files('classify.cu'), 'detect': files('detect.cu')}
