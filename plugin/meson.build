plugin = shared_module(
  'gstdlpack',
  'plugin.c',
  c_args: '-DPACKAGE="gst-dlpack"',
  dependencies: gstdlpack_dep,
  install: true,
  install_dir: install_libdir / 'gstreamer-1.0',
  install_rpath: '$ORIGIN/..',
)
devenv.prepend('GST_PLUGIN_PATH', meson.current_build_dir())
