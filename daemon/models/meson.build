daemon_sources += files(
  'change.c',
  'compiler.c',
  'model.c',
  'plan_cache.c',
  'registry.c',
)
