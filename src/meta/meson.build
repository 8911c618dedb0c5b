core_sources += files(
  'annotations.c',
  'json.c',
  'keypoints.c',
  'objects.c',
  'public.c',
  'relations.c',
  'searches.c',
  'tensors.c',
  'weak.c',
)
