# Apart from the rest of the core, since libbfly finishes streams with it.
stages_dep = declare_dependency(
  link_with: static_library(
    'stages', 'chain.c', 'clamp.c', 'normalize.c',
    dependencies: base_dep,
    pic: true,
  ),
  dependencies: base_dep,
)
