core_sources += files(
  'cpu/stepper.c',
)

foreach name, arguments : instruction_sets
  core_libraries += static_library(
    'step_' + name, 'cpu/kernels.c', 'cpu/passes.c',
    c_args: ['-DBFLY_ISA=' + name, arguments],
    dependencies: base_headers_dep,
  )
endforeach
