# They stand in front of a sanitizer's own functions, so they must not be instrumented themselves.
foreach name : ['fault_shim', 'planner_shim']
  shared_module(
    name, name + '.c',
    override_options: ['b_sanitize=none', 'b_coverage=false'],
    dependencies: cc.find_library('dl'),
  )
endforeach

executable('caller', 'callers/caller.c', dependencies: library_dep)

subdir('later')
