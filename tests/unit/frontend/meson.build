test(
  'frontend',
  executable(
    'test_frontend',
    'test_feed.c', 'test_lengths.c',
    'test_pcm.c',
    'test_resampling.c',
    dependencies: [runner_dep, core_dep],
  ),
  suite: ['unit', 'numerical'],
  timeout: program_timeout,
)
