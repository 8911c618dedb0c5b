# The examples see only the public headers and the shared library.

if not add_languages('cpp', native: false, required: get_option('examples'))
  subdir_done()
endif
devenv.prepend('PATH', meson.current_build_dir())

example_deps = [gstdlpack_dep, dependency('gstreamer-app-1.0', include_type: 'system')]
example_dep = declare_dependency(
  link_with: static_library('example', 'example.c', dependencies: example_deps),
  # Meson does not give LDFLAGS to a language that is added to an existing build.
  link_args: '-Wl,-rpath,' + gst_dep.get_variable('libdir'),
  dependencies: example_deps,
)

executable('cameras', 'cameras.c', dependencies: example_dep)

if is_variable('torch_dep')
  executable(
    'libtorch-frame',
    'libtorch-frame.cpp',
    dependencies: [example_dep, torch_dep],
    override_options: ['cpp_std=gnu++20', 'optimization=0', 'debug=false'],
  )
endif

if not have_cuda
  subdir_done()
endif
cudart = cc.find_library(
  'cudart_static',
  dirs: [cuda_root / 'lib64', cuda_root / 'lib', fs.parent(cuda_includedir) / 'lib'],
  required: get_option('examples'),
)
if not cudart.found()
  subdir_done()
endif
cudart_deps = [cudart, cuda_headers_dep, dependency('threads'), dependency('dl'), cc.find_library('rt')]

gencode = ['-gencode=arch=compute_@0@,code=compute_@0@'.format(get_option('cuda-archs')[0])]
foreach arch : get_option('cuda-archs')
  if 'sm_' + arch in known_archs
    gencode += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
  endif
endforeach

executable(
  'appsink-kernel',
  'appsink-kernel.c',
  custom_target(
    input: 'checksum.cu',
    output: 'checksum.o',
    depend_files: 'checksum.h',
    command: [nvcc, '-O2', '-Xcompiler=-fPIC', gencode, '-c', '@INPUT@', '-o', '@OUTPUT@'],
  ),
  dependencies: [example_dep, cudart_deps],
  link_language: 'cpp',
)
executable(
  'appsrc-model',
  'appsrc-model.c',
  dependencies: [example_dep, cudart_deps],
  link_language: 'cpp',
)
