public_headers += files(
  'dlpack-core.h',
  'dlpack-memory.h',
  'dlpack.h',
)
