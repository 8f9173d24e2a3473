subdir('base')

core_sources = []
core_libraries = []
subdir('frontend')
subdir('plan')
subdir('cpu')

core_dependencies = [base_dep, dependency('fftw3f'), dependency('soxr'), threads_dep]
core_dep = declare_dependency(
  link_with: static_library(
    'core', core_sources,
    link_whole: core_libraries,
    dependencies: core_dependencies,
  ),
  dependencies: core_dependencies,
)
