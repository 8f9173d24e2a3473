test(
  'daemon',
  executable(
    'test_daemon',
    files('test_compiler.c', 'test_config.c', 'test_log.c', 'test_metrics.c', 'test_overload.c', 'test_run_queue.c'),
    dependencies: [runner_dep, daemon_dep],
    link_args: '-Wl,--wrap=usable_cpu_count',
  ),
  suite: 'unit',
  timeout: program_timeout,
)
