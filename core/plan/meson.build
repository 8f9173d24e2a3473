core_sources += files('arena.c', 'network.c', 'plan.c', 'welch.c')
