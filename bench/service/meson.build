executable('round_trip', 'round_trip.c', dependencies: library_dep)
executable(
  'drive', 'drive.c', 'reference.c', 'senders.c',
  dependencies: [fftw_glue_dep, library_dep],
)
executable(
  'calls', 'calls.c', 'bare.c', 'secure.c',
  dependencies: [library_dep, sodium_dep, threads_dep],
)
