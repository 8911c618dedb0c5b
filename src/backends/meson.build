# Each back end is a shared_module('gstdlpack-NAME') in a folder of its own, added to backends.

backends = []
backend_dep = declare_dependency(
  include_directories: core_includes,
  dependencies: [glib_dep, dlpack_dep],
)
backend_install_dir = install_libdir / 'gst-dlpack'
exit_gate_source = files('exit-gate.c')

subdir('onnxruntime')
subdir('python')
subdir('torch')

foreach backend : backends
  devenv.prepend('GST_DLPACK_BACKEND_PATH', fs.parent(backend.full_path()))
endforeach
