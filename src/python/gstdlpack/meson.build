package_files = [
  '__init__.py',
  '__main__.py',
  '_arrays.py',
  '_attention.py',
  '_audit.py',
  '_command.py',
  '_cuda.py',
  '_description.py',
  '_errors.py',
  '_float16.py',
  '_frame.py',
  '_library.py',
  '_inference.py',
  '_inputs.py',
  '_locations.py',
  '_messages.py',
  '_native.pyi',
  '_open.py',
  '_options.py',
  '_outputs.py',
  '_parts.py',
  '_pipeline.py',
  '_pretrained.py',
  '_results.py',
  '_resume.py',
  '_source.py',
  '_streams.py',
  '_tensor.py',
  '_video.py',
  'cli.py',
  'mxnet.py',
  'paths.py',
  'py.typed',
  'pycuda.py',
  'ray.py',
  'reikna.py',
]

# The build folder holds the whole package, so that it can be imported from there.
foreach name : package_files
  fs.copyfile(name)
endforeach
python.install_sources(package_files, subdir: 'gstdlpack')

python.extension_module(
  '_native',
  native_sources + source_scheduler,
  include_directories: core_includes,
  dependencies: [python_dep, gstdlpack_dep, dependency('gstreamer-app-1.0', include_type: 'system')],
  limited_api: '3.10',
  install: true,
  install_rpath: ':'.join(
    '$ORIGIN' / fs.relative_to(install_libdir, python.get_install_dir() / 'gstdlpack'),
    gst_rpath,
  ),
  subdir: 'gstdlpack',
)
