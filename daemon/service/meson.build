daemon_sources += files(
  'health.c',
  'monitor.c',
  'reload.c',
  'service.c',
  'shard.c',
  'tenants.c',
)
