/* MKL's real transform, on one thread. The library is loaded at run time, so the build does not
 * need it. A failure ends the program with a message. */
#ifndef BFLY_BENCH_KERNEL_MKL_H
#define BFLY_BENCH_KERNEL_MKL_H

typedef struct mkl_transform mkl_transform;

/* `path` names libmkl_rt. */
void mkl_load(const char *path);

/* Its version, and the processors that it chose its code for. NULL if it is not loaded. */
const char *mkl_description(void);

/* `batch` rows of `size` floats, to spectra that start `bin_stride` complex values apart. */
mkl_transform *mkl_plan(int size, int batch, int bin_stride);
void mkl_execute(mkl_transform *transform, float *frames, float *spectra);

/* Accepts NULL. */
void mkl_destroy(mkl_transform *transform);

#endif
