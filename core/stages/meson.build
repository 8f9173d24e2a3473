stages_sources = files(
  'chain.c',
  'clamp.c',
  'columns.c',
  'dct.c',
  'deltas.c',
  'equalizer.c',
  'finisher.c',
  'flow.c',
  'moments.c',
  'moving_mean.c',
  'normalize.c',
  'pad.c',
  'pcen.c',
  'stack.c',
  'supplied.c',
)

# Apart from the rest of the core, since libbfly finishes streams with it.
stages_dep = declare_dependency(
  link_with: static_library('stages', stages_sources, dependencies: base_dep, pic: true),
  dependencies: base_dep,
)
