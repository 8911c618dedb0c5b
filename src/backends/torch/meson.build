# Built against the PyTorch of the Python that meson finds. The project's only C++ library.

torch_option = get_option('torch')
torch_python = find_program('python3', required: torch_option)
if not torch_python.found()
  subdir_done()
endif

torch_facts = run_command(torch_python, files('find-torch.py'), check: false).stdout().split('\n')
torch_option = torch_option.require(
  torch_facts.length() > 2 and torch_facts[1].version_compare('>= 2.11'),
  error_message: torch_python.full_path() + ' has no PyTorch 2.11 or newer',
)
if torch_option.disabled() or not add_languages('cpp', native: false, required: torch_option)
  subdir_done()
endif

torch_libdir = torch_facts[0] / 'lib'
torch_has_cuda = have_cuda and torch_facts[2] == 'cuda'
torch_sources = files('backend.cpp', 'float16.cpp', 'network.cpp', 'signature.cpp', 'ultralytics.cpp')
# A package's code needs libtorch.so, and finds it only by its being loaded.
torch_libraries = ['-Wl,--no-as-needed', '-ltorch', '-lc10', '-ltorch_cpu']
if torch_has_cuda
  torch_sources += files('cuda.cpp')
  torch_libraries += ['-lc10_cuda', '-ltorch_cuda']
endif

torch_dep = declare_dependency(
  compile_args: [
    '-isystem' + torch_facts[0] / 'include',
    '-isystem' + torch_facts[0] / 'include/torch/csrc/api/include',
  ],
  # A RUNPATH, unlike an RPATH, yields to LD_LIBRARY_PATH, so PyTorch may be moved.
  link_args: ['-L' + torch_libdir, '-Wl,--enable-new-dtags,-rpath,' + torch_libdir] + torch_libraries,
  dependencies: cuda_headers_dep,
)

backends += shared_module(
  'gstdlpack-torch',
  torch_sources,
  exit_gate_source,
  cpp_args: ['-DGDL_TORCH_CUDA=@0@'.format(torch_has_cuda.to_int()), '-Wno-unused-parameter'],
  dependencies: [backend_dep, torch_dep, dependency('json-glib-1.0', include_type: 'system')],
  gnu_symbol_visibility: 'inlineshidden',
  # This is glue around large headers: optimising it would only slow the build.
  override_options: ['cpp_std=gnu++20', 'optimization=0', 'debug=false'],
  install: true,
  install_dir: backend_install_dir,
  install_rpath: torch_libdir,
)
