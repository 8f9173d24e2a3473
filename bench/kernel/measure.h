/* Times bfly and its peers on one case. A failure ends the program with a message. */
#ifndef BFLY_BENCH_KERNEL_MEASURE_H
#define BFLY_BENCH_KERNEL_MEASURE_H

#include "core/backend.h"

typedef enum bench_model {
    MODEL_NONE,
    MODEL_CORRECTIONS, /* a mask and a denoiser that do not fold into the mel bank */
    MODEL_TWIDDLES,
} bench_model;

typedef struct bench_case {
    const char *name;
    int n_fft, hop;
    int n_mels; /* 0 for a complex spectrum */
    bfly_format format;
    bench_model model;
    int task_frames; /* 0 for one task per batch */
} bench_case;

typedef enum bench_contender {
    CONTENDER_BFLY,
    CONTENDER_EXACT, /* bfly without the case's model */
    CONTENDER_LOOP,
    CONTENDER_FFTW, /* the transform alone, on frames that are already in the cache */
    CONTENDER_MKL,  /* likewise, if it is loaded */
    CONTENDER_COUNT,
} bench_contender;

typedef struct bench_result {
    const char *kernel;
    double nanoseconds[CONTENDER_COUNT]; /* per frame, the median of the rounds */
    double difference;                   /* of bfly's output from the loop's, relative */
    double load_nanoseconds;             /* to decode and compile the model, if there is one */
} bench_result;

bench_result bench_measure(bfly_device *device, const bench_case *what);

#endif
