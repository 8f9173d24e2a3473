executable('bench_train', 'main.c', dependencies: core_dep)
