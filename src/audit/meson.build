core_sources += files('audit.c', 'origin.c', 'print.c', 'totals.c')

# Only CUPTI's headers are used: the library is loaded when an audit starts.
have_cupti = false
if have_cuda
  cupti_headers_dep = declare_dependency(
    compile_args: ['-idirafter', cuda_root / 'extras/CUPTI/include'],
    dependencies: cuda_headers_dep,
  )
  have_cupti = cc.check_header('cupti_activity.h', dependencies: cupti_headers_dep)
endif
if have_cupti
  core_sources += files('profiler.c')
  core_deps += cupti_headers_dep
else
  core_sources += files('profiler-absent.c')
endif
summary({'CUPTI (dlpackaudit)': have_cupti}, bool_yn: true)
