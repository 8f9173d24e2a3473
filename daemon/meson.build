subdir('store')
subdir('ops')

daemon_sources = files(
  'base/errands.c',
  'base/memory.c',
  'compute/batch.c',
  'compute/chunks.c',
  'compute/clips.c',
  'compute/devices.c',
  'compute/faults.c',
  'compute/placement.c',
  'compute/plan_cache.c',
  'compute/pool.c',
  'compute/run_queue.c',
  'compute/work.c',
  'models/change.c',
  'models/model.c',
  'models/registry.c',
  'monitor.c',
  'net/access.c',
  'net/bind.c',
  'net/connection.c',
  'net/listener.c',
  'net/outbox.c',
  'net/reader.c',
  'net/transport.c',
  'reload.c',
  'requests/compute.c',
  'requests/control.c',
  'requests/describe.c',
  'requests/features.c',
  'requests/model_changes.c',
  'requests/model_queries.c',
  'requests/push.c',
  'requests/push_reply.c',
  'requests/regions.c',
  'requests/request.c',
  'requests/stream.c',
  'requests/uploads.c',
  'server.c',
)

daemon_dependencies = [core_dep, gpu_dep, ops_dep, store_dep]
daemon_dep = declare_dependency(
  link_with: static_library('daemon', daemon_sources, dependencies: daemon_dependencies),
  dependencies: daemon_dependencies,
)

bflyd = executable('bflyd', 'main.c', dependencies: daemon_dep, install: true)
