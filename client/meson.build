subdir('engine')
subdir('python')
subdir('lib')
subdir('cli')

# Only the headers: see cli/input/libav.h.
libav_dep = dependency('libavformat', version: '>=59.27').partial_dependency(compile_args: true)
command_dependencies = [
  library_dep, threads_dep, libav_dep, dependency('libpng'), dependency('sndfile'),
]
command_dep = declare_dependency(
  link_with: static_library('command', command_sources, dependencies: command_dependencies),
  dependencies: command_dependencies,
)

bfly = executable('bfly', 'cli/main.c', dependencies: command_dep, install: true)
