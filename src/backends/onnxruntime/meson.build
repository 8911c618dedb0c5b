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

protobuf_dep = dependency('libprotobuf-c', include_type: 'system', required: false)
xxhash_dep = dependency('libxxhash', version: '>= 0.8', include_type: 'system', required: false)
onnx_schema = ''
protobuf_tools = []
if protobuf_dep.found()
  protobuf_includedir = protobuf_dep.get_variable('includedir')
  foreach root : [protobuf_includedir, dependency_includedir, '/usr/local/include', '/usr/include']
    if onnx_schema == '' and fs.is_file(root / 'onnx/onnx.proto')
      onnx_schema = root / 'onnx/onnx.proto'
    endif
  endforeach
  # The compiler and its plugin must be of one release, so those beside the library come first.
  foreach name : ['protoc', 'protoc-gen-c']
    tool = find_program(fs.parent(protobuf_includedir) / 'bin' / name, name, required: false)
    protobuf_tools += tool.found() ? [tool.full_path()] : []
  endforeach
endif
onnxruntime_option = onnxruntime_option.require(
  protobuf_tools.length() == 2 and onnx_schema != '' and xxhash_dep.found(),
  error_message: 'protobuf-c with its compiler, xxHash or onnx/onnx.proto was not found. Install them (libprotobuf-c-dev protobuf-c-compiler protobuf-compiler libxxhash-dev libonnx-dev), or use scripts/test.',
)

if onnxruntime_option.allowed()
  onnx_messages = custom_target(
    input: onnx_schema,
    output: ['onnx.pb-c.c', 'onnx.pb-c.h'],
    command: [
      protobuf_tools[0],
      '--plugin=protoc-gen-c=' + protobuf_tools[1],
      '--proto_path=' + fs.parent(onnx_schema),
      '--c_out=@OUTDIR@',
      '@INPUT@',
    ],
  )
  protobuf_libdir = protobuf_dep.get_variable('libdir')
  backends += shared_module(
    'gstdlpack-onnxruntime',
    files(
      'any-batch.c',
      'backend.c',
      'cache.c',
      'float16.c',
      'fold.c',
      'graph.c',
      'graph-file.c',
      'infer.c',
      'library.c',
      'lift.c',
      'lift-node.c',
      'options.c',
      'overflow.c',
      'prepare.c',
      'provider.c',
      'runner.c',
      'search.c',
      'session.c',
      'sessions.c',
      'signature.c',
      'steps.c',
      'summary.c',
      'values.c',
    ),
    onnx_messages,
    c_args: [onnxruntime_args, cc.get_supported_arguments('-fopenmp-simd')],
    dependencies: [
      backend_dep,
      protobuf_dep,
      # Its header holds all of it.
      xxhash_dep.partial_dependency(compile_args: true),
      dependency('dl'),
      cc.find_library('m'),
    ],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: backend_install_dir,
    install_rpath: protobuf_libdir.startswith('/usr/lib') ? '' : protobuf_libdir,
  )
  if get_option('tests').allowed()
    executable(
      'onnx-prepare',
      meson.project_source_root() / 'tests/check/onnx-prepare.c',
      dependencies: [backend_dep, dependency('dl')],
    )
  endif
endif
summary({'ONNX Runtime back end': onnxruntime_option.allowed()}, bool_yn: true)
