core_sources += files(
  'annotations.c',
  'copy.c',
  'json.c',
  'keypoints.c',
  'marks.c',
  'object-tensors.c',
  'relations.c',
  'structure.c',
  'tensors.c',
  'weak.c',
)
