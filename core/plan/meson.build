core_sources += files('accuracy.c', 'arena.c', 'network.c', 'plan.c', 'welch.c')
