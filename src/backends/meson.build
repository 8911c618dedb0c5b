# Each back end is a shared_module('gstdlpack-NAME') that is added to backends.

backends = []
backend_dep = declare_dependency(
  include_directories: core_includes,
  dependencies: [glib_dep, dlpack_dep],
)
backend_install_dir = install_libdir / 'gst-dlpack'
exit_gate_source = files('exit-gate.c')

foreach line : fs.read('backends.h').split('\n')
  if not line.startswith('  BACKEND (')
    continue
  endif
  backend_name = line.split('(')[1].split(',')[0]
  if fs.is_dir(backend_name)
    subdir(backend_name)
  else
    backends += shared_module(
      f'gstdlpack-@backend_name@',
      f'@backend_name@.c',
      dependencies: backend_dep,
      install: true,
      install_dir: backend_install_dir,
    )
  endif
endforeach

foreach backend : backends
  devenv.prepend('GST_DLPACK_BACKEND_PATH', fs.parent(backend.full_path()))
endforeach
