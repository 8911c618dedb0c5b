if not python.found()
  subdir_done()
endif
python_dep = python.dependency(version: '>= 3.10', include_type: 'system', required: get_option('python'))
if not python_dep.found()
  subdir_done()
endif

# The extension. A new type defines one GdlPyBinding, which native/module.c lists.
native_sources = files(
  'native/capsule.c',
  'native/edit.c',
  'native/element.c',
  'native/file.c',
  'native/interpreter.c',
  'native/memory.c',
  'native/module.c',
  'native/pipeline.c',
  'native/publisher.c',
  'native/reader.c',
  'native/sample.c',
  'native/scheduler.c',
  'native/streams.c',
  'native/values.c',
  'native/video.c',
) + exit_gate_source

subdir('gstdlpack')
devenv.prepend('PYTHONPATH', meson.current_build_dir())
