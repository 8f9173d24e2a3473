if have_cuda
  shared_module('bench_gpu', 'bridge.c', dependencies: [gpu_dep, cuda_headers_dep])
endif
