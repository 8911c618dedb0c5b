public_headers += files(
  'dlpack-app.h',
  'dlpack-audit.h',
  'dlpack-core.h',
  'dlpack-frame.h',
  'dlpack-memory.h',
  'dlpack-reader.h',
  'dlpack-results.h',
  'dlpack-runner.h',
  'dlpack-streams.h',
  'dlpack-video.h',
  'dlpack.h',
)
