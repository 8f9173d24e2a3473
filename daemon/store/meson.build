store_sources = files(
  'add.c',
  'catalog.c',
  'change.c',
  'copy.c',
  'files.c',
  'find.c',
  'job_files.c',
  'job_queries.c',
  'job_upkeep.c',
  'jobs.c',
  'lock.c',
  'store.c',
)

store_dependencies = [base_dep, dependency('sqlite3', version: '>=3.35')]
store_dep = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: store_dependencies),
  dependencies: store_dependencies,
)
