# Only ONNX Runtime's header is needed to build: the library is found and loaded at run time.

onnxruntime_option = get_option('onnxruntime')
onnxruntime_folders = []
onnxruntime_package = dependency('libonnxruntime', method: 'pkg-config', required: false)
if onnxruntime_package.found()
  onnxruntime_folders += onnxruntime_package.get_variable('includedir', default_value: '/usr/include')
endif
foreach root : [dependency_includedir, '/usr/local/include', '/usr/include']
  onnxruntime_folders += [root / 'onnxruntime', root / 'onnxruntime/core/session', root]
endforeach

onnxruntime_args = []
foreach folder : onnxruntime_option.allowed() ? onnxruntime_folders : []
  if fs.is_file(folder / 'onnxruntime_c_api.h') and cc.compiles(
    '#include <onnxruntime_c_api.h>\n_Static_assert (ORT_API_VERSION >= 23, "too old");',
    args: ['-idirafter', folder],
    name: 'ONNX Runtime 1.23 or newer in ' + folder,
  )
    onnxruntime_args = ['-idirafter', folder]
    break
  endif
endforeach

onnxruntime_option = onnxruntime_option.require(
  onnxruntime_args.length() > 0,
  error_message: 'onnxruntime_c_api.h 1.23 or newer was not found. Install it (libonnxruntime-dev), or use scripts/test.',
)
if onnxruntime_option.allowed()
  backends += shared_module(
    'gstdlpack-onnxruntime',
    files(
      'backend.c',
      'library.c',
      'options.c',
      'provider.c',
      'runner.c',
      'search.c',
      'session.c',
      'signature.c',
      'survey.c',
      'values.c',
    ),
    c_args: onnxruntime_args,
    dependencies: [backend_dep, dependency('dl')],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: backend_install_dir,
  )
endif
summary({'ONNX Runtime back end': onnxruntime_option.allowed()}, bool_yn: true)
