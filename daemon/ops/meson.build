ops_dependencies = [
  proto_dep,
  dependency('libuv'),
  dependency('inih'),
  dependency('libmicrohttpd'),
  dependency('libsystemd'),
]

ops_sources = files(
  'log.c',
)

ops_dep = declare_dependency(
  link_with: static_library('ops', ops_sources, dependencies: ops_dependencies),
  dependencies: ops_dependencies,
)
