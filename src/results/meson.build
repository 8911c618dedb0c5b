core_sources += files(
  'annotations.c',
  'json.c',
  'keypoints.c',
  'public.c',
  'relations.c',
  'searches.c',
  'weak.c',
)
