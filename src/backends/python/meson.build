# Needs no Python to build or to load: interpreter.c finds one when the first model opens.

if not python.found()
  subdir_done()
endif

bridge_text = fs.read('bridge.py')
bridge_text = bridge_text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
python_config = configuration_data({'BRIDGE_SOURCE': '"' + bridge_text + '"'})
python_config.set_quoted('PACKAGE_FOLDER', fs.relative_to(python.get_install_dir(), backend_install_dir))

backends += shared_module(
  'gstdlpack-python',
  'backend.c',
  'graphs.c',
  'interpreter.c',
  exit_gate_source,
  configure_file(output: 'python-config.h', configuration: python_config),
  dependencies: [backend_dep, dependency('dl')],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: backend_install_dir,
)
