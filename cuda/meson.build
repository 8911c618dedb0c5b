# Finds the CUDA Toolkit. Only its compiler and headers are used: the driver is loaded at run time.

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
gst_cuda_dep = dependency(
  'gstreamer-cuda-1.0',
  version: gst_version,
  include_type: 'system',
  required: get_option('cuda'),
)
# The headers of NVIDIA's decoding library, which is loaded at run time too.
nvdec_dep = dependency('ffnvcodec', version: '>= 11.1', include_type: 'system', required: get_option('cuda'))
have_cuda = nvcc.found() and gst_cuda_dep.found() and nvdec_dep.found()

embed_kernel = [find_program('embed-kernel.py'), '@INPUT@', '@OUTPUT@', '@DEPFILE@']
cuda_headers_dep = dependency('', required: false)

if have_cuda
  cuda_root = fs.parent(fs.parent(nvcc.full_path()))
  cuda_includedir = '/usr/include'
  foreach folder : ['include', 'targets/sbsa-linux/include', 'targets/x86_64-linux/include']
    if fs.is_file(cuda_root / folder / 'cuda.h')
      cuda_includedir = cuda_root / folder
    endif
  endforeach
  cuda_headers_dep = declare_dependency(compile_args: ['-idirafter', cuda_includedir])
  core_deps += [gst_cuda_dep, nvdec_dep, cuda_headers_dep]

  embed_kernel += [nvcc, '-O3', '-lineinfo', '-std=c++17']
  foreach folder : ['src', 'tests']
    embed_kernel += '-I' + meson.project_source_root() / folder
  endforeach
  if get_option('werror')
    embed_kernel += '--Werror=all-warnings'
  endif

  known_archs = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  foreach arch : get_option('cuda-archs')
    if 'sm_' + arch in known_archs
      embed_kernel += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
    endif
  endforeach
  embed_kernel += '-gencode=arch=compute_@0@,code=compute_@0@'.format(get_option('cuda-archs')[0])
endif
