subdir('engine')
subdir('python')
subdir('lib')
subdir('cli')

command_dependencies = [library_dep, threads_dep, dependency('libpng'), dependency('sndfile')]
command_dep = declare_dependency(
  link_with: static_library('command', command_sources, dependencies: command_dependencies),
  dependencies: command_dependencies,
)

bfly = executable('bfly', 'cli/main.c', dependencies: command_dep, install: true)
