subdir('lib')
subdir('cli')

bfly = executable(
  'bfly',
  command_sources,
  dependencies: [library_dep, dependency('sndfile')],
  install: true,
)
