core_sources += files(
  'batch.c',
  'clips.c',
  'energy.c',
  'extractor.c',
  'intent.c',
  'messages.c',
  'pass.c',
  'request.c',
  'runner.c',
  'stream.c',
  'valid_frames.c',
)
