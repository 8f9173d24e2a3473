daemon_sources += files(
  'call_meter.c',
  'footprint.c',
  'health.c',
  'monitor.c',
  'overload.c',
  'reload.c',
  'service.c',
  'shard.c',
  'tenants.c',
)
