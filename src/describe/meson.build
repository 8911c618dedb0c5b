core_sources += files(
  'description.c',
  'files.c',
  'hub-json.c',
  'hub-processor.c',
  'hub.c',
  'layer.c',
  'modelinfo-tensors.c',
  'modelinfo.c',
  'tensor-ids.c',
  'ultralytics.c',
)
