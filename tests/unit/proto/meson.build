test(
  'proto',
  executable(
    'test_proto',
    files('test_address.c', 'test_key.c', 'test_noise.c', 'test_push_codec.c', 'test_wire.c'),
    dependencies: [runner_dep, proto_dep],
  ),
  suite: 'unit',
  timeout: program_timeout,
)
