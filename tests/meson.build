gst_check_dep = dependency(
  'gstreamer-check-1.0',
  version: gst_version,
  include_type: 'system',
  required: get_option('tests'),
)
if gst_check_dep.found()
  subdir('check')
endif
