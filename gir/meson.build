# GObject introspection. The scanner runs the library in a program of its own, which a sanitizer's
# run-time library would refuse.

introspection = get_option('introspection').require(
  get_option('b_sanitize') == 'none' and not meson.is_cross_build(),
  error_message: 'introspection data cannot be made with sanitizers or in a cross build',
)
gi_dep = dependency('gobject-introspection-1.0', required: introspection)
if not gi_dep.found()
  subdir_done()
endif

# Some systems have the scanner, but GStreamer without its own introspection data.
gir_folders = [gi_dep.get_variable('girdir'), gst_dep.get_variable('prefix') / 'share/gir-1.0']
gst_gir_folder = ''
foreach folder : gir_folders
  if fs.is_file(folder / 'GstVideo-1.0.gir')
    gst_gir_folder = folder
  endif
endforeach
if not introspection.require(gst_gir_folder != '', error_message: 'GstVideo-1.0.gir was not found').allowed()
  subdir_done()
endif

# Properties of GStreamer's types need gst_init(), but no plugins.
gir_init = ' '.join(
  'g_setenv ("GST_REGISTRY_DISABLE", "yes", TRUE);',
  'extern void gst_init (int *, char ***);',
  'gst_init (NULL, NULL);',
)

# This also puts the typelib on GI_TYPELIB_PATH in `meson devenv`.
import('gnome').generate_gir(
  gstdlpack,
  sources: public_headers,
  namespace: 'GstDLPack',
  nsversion: '1.0',
  identifier_prefix: 'GstDLPack',
  symbol_prefix: ['gst_dlpack', 'gst'],
  header: 'gst/dlpack/dlpack.h',
  export_packages: 'gstreamer-dlpack-1.0',
  includes: ['Gio-2.0', 'Gst-1.0', 'GstVideo-1.0'],
  include_directories: [public_includes, gst_gir_folder],
  dependencies: gst_dep,
  extra_args: [
    '--quiet',
    '--add-init-section=' + gir_init,
    '--cflags-begin',
    '-I' + dependency_includedir,
    '--cflags-end',
  ],
  fatal_warnings: get_option('werror'),
  install: true,
)
