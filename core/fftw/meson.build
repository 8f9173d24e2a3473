# The threads library has no pkg-config file. It holds the lock for FFTW's planner.
fftw_dep = [dependency('fftw3f'), cc.find_library('fftw3f_threads')]

fftw_glue_dep = declare_dependency(
  link_with: static_library('fftw_glue', 'accuracy.c', 'rows.c', dependencies: [core_dep, fftw_dep]),
  dependencies: [core_dep, fftw_dep],
)
