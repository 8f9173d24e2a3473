test(
  'store',
  executable(
    'test_store',
    files('fixture.c', 'test_directory.c', 'test_jobs.c', 'test_versions.c'),
    dependencies: [runner_dep, store_dep],
  ),
  suite: 'unit',
  timeout: program_timeout,
)
