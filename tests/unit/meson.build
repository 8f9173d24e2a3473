# One program for each folder. Each test_*.c defines a suite with TEST_SUITE (see runner.h).
runner_dep = declare_dependency(
  sources: files('runner.c'),
  dependencies: [dependency('check'), base_dep],
)

foreach folder : [
  'base', 'frontend', 'kernels', 'engine', 'gpu', 'train', 'proto', 'store', 'daemon', 'client',
]
  subdir(folder)
endforeach
