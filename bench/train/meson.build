executable('bench_train', 'main.c', dependencies: gpu_dep)
