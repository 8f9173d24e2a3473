store_dependencies = [base_dep, dependency('sqlite3')]
store_dep = declare_dependency(dependencies: store_dependencies)
