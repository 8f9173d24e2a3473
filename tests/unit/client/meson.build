# These run against private daemons.
client_test_environment = {
  'BFLYD': meson.project_build_root() / 'daemon' / 'bflyd',
  'XDG_STATE_HOME': meson.current_build_dir() / 'state',
}

test(
  'client',
  executable(
    'test_client',
    files('fixture.c', 'test_calls.c', 'test_histogram.c', 'test_progress.c'),
    files('test_reconnect.c', 'test_results.c', 'test_streams.c', '../models.c'),
    meson.project_source_root() / 'client/cli/load/histogram.c',
    meson.project_source_root() / 'client/cli/progress.c',
    dependencies: [runner_dep, library_dep],
  ),
  env: client_test_environment,
  depends: bflyd,
  suite: 'unit',
  timeout: program_timeout,
)

# It sees only the public headers and the shared library. tests/system runs it.
executable(
  'tone',
  meson.project_source_root() / 'client/lib/examples/tone.c',
  include_directories: [library_include, include_directories('../../../core/base/public')],
  link_with: libbfly.get_shared_lib(),
  dependencies: math_dep,
)
