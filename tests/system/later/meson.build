# Stands in for a later release: bfly and bflyd with one more setting, which computes nothing.
# Its row comes first, so that every other row moves, and its neutral value is not zero.
later_row = '{"made-up", INTEGER(FRAMED, unused, 0, 9), 3, NULL, "has no effect"},'
later_table = custom_target(
  input: meson.project_source_root() / 'core/base/settings_table.c',
  output: 'settings_table.c',
  command: [find_program('sed'), '/bfly_setting_table.. = {$/a ' + later_row, '@INPUT@'],
  capture: true,
)

# With the table already defined, the linker leaves the real one in its archive.
executable(
  'bflyd', later_table,
  objects: bflyd.extract_all_objects(recursive: false),
  dependencies: daemon_dep,
)
executable(
  'bfly', later_table,
  objects: bfly.extract_all_objects(recursive: false),
  dependencies: command_dep,
)
