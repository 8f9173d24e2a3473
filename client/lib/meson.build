library_include = include_directories('public')

libbfly = both_libraries(
  'bfly',
  files(
    'admin.c',
    'buffer.c',
    'call.c',
    'client.c',
    'compute.c',
    'connect.c',
    'connection.c',
    'dial.c',
    'jobs.c',
    'receive.c',
    'request.c',
    'stream.c',
    'transport.c',
    'wait.c',
  ),
  c_args: '-DBFLY_BINDIR="@0@"'.format(get_option('prefix') / get_option('bindir')),
  include_directories: library_include,
  dependencies: [proto_dep, stages_dep],
  # nanopb's archive was not compiled with hidden symbols.
  link_args: '-Wl,--exclude-libs,ALL',
  version: meson.project_version(),
  install: true,
)

# The project's own programs link it statically, so that they run from wherever they are copied.
library_dep = declare_dependency(
  link_with: libbfly.get_static_lib(),
  include_directories: library_include,
  dependencies: [proto_dep, stages_dep],
)

install_headers('public/bfly/bfly.h', subdir: 'bfly')
import('pkgconfig').generate(
  name: 'bfly',
  description: 'Client library of the bfly spectral feature server',
  libraries: ['-L${libdir}', '-lbfly'],
  libraries_private: ['-lprotobuf-nanopb', '-lm'],
  requires_private: ['libsodium', 'jansson'],
)
