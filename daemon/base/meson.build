daemon_sources += files(
  'errands.c',
  'heap.c',
  'mailbox.c',
  'memory.c',
)
