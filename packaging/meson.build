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

# Meson's own pkg-config files count from ${prefix}, which a wheel lacks, and which conda's
# pkg-config guesses wrongly where libdir has two levels.
pc_libs = ['-lgstdlpack-1.0']
if get_option('wheel')
  # A wheel cannot hold the link without a version, and is in no folder that the loader searches.
  pc_libs = ['-l:libgstdlpack-1.0.so.0', '-Wl,-rpath,${libdir}']
endif
foreach folder : gst_rpath
  pc_libs += '-Wl,-rpath,' + folder
endforeach
foreach suffix, includes : {
  '': fs.relative_to(install_includedir / 'gstreamer-1.0', install_libdir),
  '-uninstalled': fs.relative_to(meson.project_source_root() / 'include', meson.project_build_root()),
}
  configure_file(
    input: 'gstreamer-dlpack.pc.in',
    output: f'gstreamer-dlpack-1.0@suffix@.pc',
    configuration: {
      'INCLUDES': includes,
      'LIBS': ' '.join(pc_libs),
      'DLPACK': dependency_includedir,
      'VERSION': meson.project_version(),
    },
    install: suffix == '',
    install_dir: install_libdir / 'pkgconfig',
  )
endforeach
devenv.prepend('PKG_CONFIG_PATH', meson.current_build_dir())

if python.found() and not get_option('wheel')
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
