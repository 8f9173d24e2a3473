core_sources += files(
  'extent.c',
  'feed.c',
  'framing.c',
  'intake.c',
  'pcm.c',
  'polyphase.c',
)
