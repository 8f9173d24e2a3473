gpu_dep = declare_dependency(
  link_with: static_library('gpu', 'disabled.c', dependencies: core_dep),
  dependencies: core_dep,
)
