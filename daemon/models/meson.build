daemon_sources += files(
  'change.c',
  'model.c',
  'plan_cache.c',
  'registry.c',
)
