executable('round_trip', 'round_trip.c', dependencies: library_dep)
