core_sources += files('geometry.c', 'host.c', 'job.c', 'launch.c', 'preprocess.c', 'video.c')
cuda_kernels += {'preprocess': files('preprocess.cu')}
