train_sources = files(
  'audio/check.c',
  'audio/corpus.c',
  'audio/delay.c',
  'audio/features.c',
  'audio/layout.c',
  'audio/loss.c',
  'audio/microphones.c',
  'audio/parameters.c',
  'audio/passages.c',
  'audio/response.c',
  'audio/tracks.c',
  'audio/tuner.c',
  'audio/verdict.c',
  'course.c',
  'cpu/stepper.c',
  'evaluate.c',
  'gate.c',
  'kinds/calibrate.c',
  'kinds/cmvn.c',
  'kinds/encdec.c',
  'kinds/equalize.c',
  'kinds/fft.c',
  'kinds/ifft.c',
  'kinds/multi.c',
  'kinds/phased.c',
  'kinds/prune.c',
  'lessons.c',
  'optimizer.c',
  'optimizers/adam.c',
  'optimizers/diag.c',
  'optimizers/sgd.c',
  'report.c',
  'run.c',
  'save.c',
  'state.c',
  'train.c',
  'trainee.c',
  'transform_errors.c',
)

step_libraries = []
foreach name, arguments : instruction_sets
  step_libraries += static_library(
    'step_' + name, 'cpu/kernels.c', 'cpu/passes.c',
    c_args: ['-DBFLY_ISA=' + name, arguments],
    dependencies: base_headers_dep,
  )
endforeach

train_dep = declare_dependency(
  link_with: static_library(
    'train', train_sources,
    link_whole: step_libraries,
    dependencies: fftw_glue_dep,
  ),
  dependencies: fftw_glue_dep,
)
