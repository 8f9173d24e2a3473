daemon_sources += files(
  'footprint.c',
  'health.c',
  'monitor.c',
  'reload.c',
  'service.c',
  'shard.c',
  'tenants.c',
)
