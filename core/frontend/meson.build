core_sources += files(
  'framing.c',
)
