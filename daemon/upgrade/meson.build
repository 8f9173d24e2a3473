daemon_sources += files(
  'channel.c',
  'handover.c',
  'launch.c',
  'successor.c',
  'upgrade.c',
)
