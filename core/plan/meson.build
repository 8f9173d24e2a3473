core_sources += files('arena.c', 'bake.c', 'lobe.c', 'network.c', 'plan.c', 'synthesis.c', 'welch.c')
