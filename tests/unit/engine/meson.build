test(
  'engine',
  executable('test_engine', 'test_stages.c', dependencies: [runner_dep, core_dep]),
  suite: 'unit',
  timeout: 600,
)
