subdir('lib')
subdir('cli')

bfly = executable(
  'bfly',
  command_sources,
  dependencies: [library_dep, threads_dep, dependency('libpng'), dependency('sndfile')],
  install: true,
)
