test(
  'base',
  executable(
    'test_base',
    'test_checkpoint.c',
    'test_settings.c',
    'test_safetensors.c',
    dependencies: runner_dep,
  ),
  suite: 'unit',
  timeout: program_timeout,
)
