check_tests = [
  'filter',
  'memory',
  'ordering',
  'audit',
  'json',
  'labels',
  'postprocess',
  'geometry',
  'preprocess',
  'video',
  'source',
]

foreach name : ['heads', 'describe', 'fuzz', 'track', 'draw', 'tovideo', 'live', 'streams', 'chaos', 'faults', 'regions']
  if import('fs').exists(name + '.c')
    check_tests += name
  endif
endforeach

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
})
foreach backend : backends
  check_environment.append('GST_DLPACK_BACKEND_PATH', import('fs').parent(backend.full_path()))
endforeach

foreach name : check_tests
  program = executable(
    name,
    name + '.c',
    link_with: check_support,
    dependencies: [core_dep, gst_check_dep],
  )
  foreach suite, device : {'cpu': 'cpu', 'gpu': 'cuda'}
    test(
      name + '-' + suite,
      program,
      args: device,
      env: check_environment,
      depends: backends,
      suite: suite,
      timeout: 180,
    )
  endforeach
endforeach
