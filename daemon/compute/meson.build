daemon_sources += files(
  'batch.c',
  'devices.c',
  'dispatcher.c',
  'faults.c',
  'placement.c',
  'pool.c',
  'run_queue.c',
  'work.c',
)
