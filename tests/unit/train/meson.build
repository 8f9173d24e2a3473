test(
  'train',
  executable(
    'test_train',
    'devices.c',
    'reference.c',
    'test_gradients.c',
    'test_options.c',
    dependencies: [runner_dep, core_dep],
  ),
  suite: 'unit',
  timeout: 600,
)
