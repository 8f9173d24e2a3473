subdir('base')

# The threads library has no pkg-config file. It holds the lock for FFTW's planner.
fftw_dep = [dependency('fftw3f'), cc.find_library('fftw3f_threads')]

core_sources = []
core_libraries = []
subdir('frontend')
subdir('plan')
subdir('cpu')
subdir('train')

core_dependencies = [base_dep, fftw_dep, dependency('soxr'), threads_dep]
core_dep = declare_dependency(
  link_with: static_library(
    'core', core_sources,
    link_whole: core_libraries,
    dependencies: core_dependencies,
  ),
  dependencies: core_dependencies,
)
