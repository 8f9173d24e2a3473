executable('fftw_mel', 'fftw_mel.c', dependencies: peer_dep)
