test(
  'daemon',
  executable(
    'test_daemon',
    files('test_config.c', 'test_log.c', 'test_metrics.c'),
    dependencies: [runner_dep, ops_dep],
  ),
  suite: 'unit',
)
