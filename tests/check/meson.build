check_tests = [
  'audit',
  'chaos',
  'compare',
  'decoders',
  'describe',
  'draw',
  'events',
  'faults',
  'filter',
  'fuzz',
  'fuzz-media',
  'geometry',
  'heads',
  'json',
  'keypoints',
  'labels',
  'live',
  'matching',
  'memory',
  'ordering',
  'outputs',
  'postprocess',
  'preparation',
  'preprocess',
  'queue',
  'regions',
  'shapes',
  'source',
  'streams',
  'tovideo',
  'track',
  'versions',
  'video',
]

check_support = static_library(
  'check-support',
  'support.c',
  custom_target(
    input: 'support.cu',
    output: 'support-fatbin.c',
    depfile: 'support-fatbin.d',
    command: embed_kernel,
  ),
  dependencies: [core_dep, gst_check_dep],
)

# The tests register the elements themselves: the plugin would bring a second copy of each type.
check_environment = environment({
  # Some tests ask for more memory than there is.
  'ASAN_OPTIONS': 'allocator_may_return_null=1',
  'GST_PLUGIN_PATH': '',
  'GST_REGISTRY': meson.current_build_dir() / 'registry.bin',
  'LSAN_OPTIONS': 'suppressions=' + meson.current_source_dir() / 'lsan.supp',
  'TSAN_OPTIONS': 'allocator_may_return_null=1',
  'XDG_CACHE_HOME': meson.current_build_dir() / 'cache',
})
foreach backend : backends
  check_environment.append('GST_DLPACK_BACKEND_PATH', fs.parent(backend.full_path()))
endforeach

under_tsan = get_option('b_sanitize').contains('thread')
tsan_define = '-DUNDER_TSAN=@0@'.format(under_tsan.to_int())
tsan_dep = declare_dependency(sources: under_tsan ? files('tsan-glib.c') : [], compile_args: tsan_define)

stamps_dep = declare_dependency(
  link_whole: static_library(
    'check-stamps',
    'stamps.c',
    'stamps-model.c',
    c_args: tsan_define,
    dependencies: [core_dep, gst_check_dep],
  ),
  link_args: '-Wl,--wrap=gdl_runtime_find',
)
preparation_dep = declare_dependency(
  sources: files('preparation-model.c', 'stamps.c'),
  link_args: '-Wl,--wrap=gdl_runtime_find,--wrap=gdl_batch_is_transient',
)
wrapped_allocator_dep = declare_dependency(
  link_args: '-Wl,--wrap=gdl_device_alloc,--wrap=gdl_device_free',
)
wrapped_decoders_dep = declare_dependency(
  link_args: '-Wl,--wrap=gdl_nvdec_count_engines,--wrap=gdl_frame_decoder_new,--wrap=gdl_frame_decoder_send',
)
no_engine_dep = declare_dependency(
  link_args: '-Wl,--wrap=gdl_client_submit,--wrap=gdl_client_set_state',
)
extra_deps = {
  'chaos': stamps_dep,
  'decoders': wrapped_decoders_dep,
  'faults': [stamps_dep, wrapped_allocator_dep],
  'preparation': preparation_dep,
  'queue': no_engine_dep,
}

# They start no thread, so ThreadSanitizer has nothing to find in them.
single_threaded = [
  'compare', 'fuzz', 'geometry', 'keypoints', 'labels', 'matching', 'postprocess', 'preprocess',
  'video',
]

foreach name : check_tests
  if under_tsan and name in single_threaded
    continue
  endif
  program = executable(
    name,
    name + '.c',
    link_with: check_support,
    export_dynamic: under_tsan,
    dependencies: [core_dep, gst_check_dep, tsan_dep, extra_deps.get(name, [])],
  )
  foreach suite, device : {'cpu': 'cpu', 'gpu': 'cuda'}
    test(
      name + '-' + suite,
      program,
      args: device,
      env: check_environment,
      depends: backends,
      suite: suite,
      # Beside CI's other steps on two cores, a suite takes ten to twenty times as long as alone.
      timeout: 600,
    )
  endforeach
endforeach

# For test_onnx_shapes.py, from the objects of the ONNX Runtime back end, which is the first.
if onnxruntime_option.allowed()
  executable(
    'onnx-shapes',
    'onnx-shapes.c',
    onnx_messages[1],
    objects: backends[0].extract_all_objects(recursive: false),
    include_directories: include_directories('../../src/backends/onnxruntime'),
    c_args: onnxruntime_args,
    dependencies: [backend_dep, protobuf_dep, dependency('dl'), cc.find_library('m')],
  )
endif
