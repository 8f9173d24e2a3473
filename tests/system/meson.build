# It stands in front of a sanitizer's allocator, so it must not be instrumented itself.
shared_module(
  'fault_shim', 'fault_shim.c',
  override_options: ['b_sanitize=none', 'b_coverage=false'],
  dependencies: cc.find_library('dl'),
)

executable('caller', 'callers/caller.c', dependencies: library_dep)

subdir('later')
