subdir('base')
subdir('stages')

# The engine and all that it stands on. None of it links FFTW.
core_sources = []
core_libraries = []
subdir('frontend')
subdir('plan')
subdir('cpu')
subdir('engine')

core_dependencies = [stages_dep, soxr_dep, threads_dep]
core_dep = declare_dependency(
  link_with: static_library(
    'core', core_sources,
    link_whole: core_libraries,
    dependencies: core_dependencies,
  ),
  dependencies: core_dependencies,
)

if not get_option('wheel')
  subdir('fftw')
  subdir('train')
endif
