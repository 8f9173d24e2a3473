configure_file(
  input: 'bflyd.service.in',
  output: 'bflyd.service',
  configuration: unit_paths,
  install_dir: 'lib/systemd/user',
)
