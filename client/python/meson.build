# The compiled part of the package: for the wheel, and otherwise only for the tests.
if not get_option('wheel') and not get_option('tests')
  subdir_done()
endif
python = import('python').find_installation(pure: false, required: get_option('wheel'))
if not python.found()
  subdir_done()
endif
python_dep = python.dependency(version: '>=3.11', required: get_option('wheel'))
if not python_dep.found()
  subdir_done()
endif

package = python.get_install_dir() / 'bfly'
shared_module(
  '_engine', 'src/engine_module.c',
  name_prefix: '',
  name_suffix: 'abi3.so',
  dependencies: [engine_dep, python_dep.partial_dependency(compile_args: true, includes: true).as_system()],
  # The library's own names stay inside, apart from those of any libbfly-engine in the process.
  link_args: '-Wl,--exclude-libs,ALL',
  install: get_option('wheel'),
  install_dir: package,
  install_tag: 'python-runtime',
)

if get_option('wheel')
  install_subdir(
    'src/bfly',
    install_dir: python.get_install_dir(),
    install_tag: 'python-runtime',
    exclude_directories: '__pycache__',
    exclude_files: 'messages.binpb',
  )
  custom_target(
    input: '../../proto/bfly.proto',
    output: 'messages.binpb',
    command: [
      python, '-m', 'grpc_tools.protoc', '-I', meson.current_source_dir() / '../../proto',
      '--descriptor_set_out=@OUTPUT@', '@PLAINNAME@',
    ],
    install: true,
    install_dir: package,
    install_tag: 'python-runtime',
  )
endif
