# Where things are installed. Each part finds the others by a relative path, so the whole can move.

python = import('python').find_installation(pure: false, required: get_option('python'))

if get_option('wheel')
  assert(python.found(), 'A wheel needs -Dpython=enabled.')
  # A wheel has no prefix, so the package's own folder stands in for one.
  install_libdir = python.get_install_dir() / 'gstdlpack/lib'
  install_includedir = python.get_install_dir() / 'gstdlpack/include'
else
  install_libdir = get_option('prefix') / get_option('libdir')
  install_includedir = get_option('prefix') / get_option('includedir')
endif

# The loader does not find a GStreamer in a prefix of its own, such as a conda environment.
gst_libdir = gst_dep.get_variable('libdir')
gst_rpath = gst_libdir.startswith('/usr/lib') or gst_libdir.startswith('/lib') ? [] : [gst_libdir]

if get_option('wheel')
  configure_file(
    input: 'wheel.pc.in',
    output: 'gstreamer-dlpack-1.0.pc',
    configuration: {'VERSION': meson.project_version(), 'DLPACK': dependency_includedir},
    install_dir: install_libdir / 'pkgconfig',
  )
elif python.found()
  # pip writes its own launcher.
  bindir = get_option('prefix') / get_option('bindir')
  configure_file(
    input: 'gst-dlpack.in',
    output: 'gst-dlpack',
    configuration: {'PACKAGES': fs.relative_to(python.get_install_dir(), bindir)},
    install_dir: get_option('bindir'),
  )
  devenv.prepend('PATH', meson.current_build_dir())
endif
