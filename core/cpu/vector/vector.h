/* Vectors of floats, as wide as the instruction set that the file is compiled for.
 *
 * Arithmetic uses the compiler's own vector operators. What they cannot say comes from one small
 * header per architecture; portable.h defines each of those operations in plain C.
 * A quad is four neighbouring lanes: shuffles within quads are cheap on every processor. */
#ifndef BFLY_CORE_CPU_VECTOR_VECTOR_H
#define BFLY_CORE_CPU_VECTOR_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A file that is compiled once per instruction set adds the set's name to what it exports. */
#define BFLY_PASTE_(name, suffix) name##_##suffix
#define BFLY_PASTE(name, suffix) BFLY_PASTE_(name, suffix)
#define BFLY_PER_ISA(name) BFLY_PASTE(name, BFLY_ISA)

/* Inlining turns constant arguments into separate code, and unrolling keeps arrays in registers.
 * A compact build does the same arithmetic, and is for when compile time matters more than speed.
 * An unoptimised build must be compact, or its inlined copies would overflow the stack. */
#if defined(BFLY_COMPACT_KERNELS) || !defined(__OPTIMIZE__)
#define INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif

enum {
    LANES = BFLY_LANES,
    QUAD = 4,
};

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef int32_t vector_int __attribute__((vector_size(4 * LANES)));
typedef uint32_t vector_bits __attribute__((vector_size(4 * LANES)));

#if defined(__x86_64__) && !defined(BFLY_PORTABLE_VECTORS)
#include "core/cpu/vector/x86.h"
#elif defined(__aarch64__) && !defined(BFLY_PORTABLE_VECTORS)
#include "core/cpu/vector/neon.h"
#else
#include "core/cpu/vector/portable.h"
#endif

INLINE vector vector_of(float value)
{
    return value - (vector){0};
}

/* Neither needs any alignment. */
INLINE vector vector_load(const void *source)
{
    vector value;
    memcpy(&value, source, sizeof value);
    return value;
}

INLINE void vector_store(void *target, vector value)
{
    memcpy(target, &value, sizeof value);
}

/* x86.h has its own for AVX2 and AVX-512. */
#if BFLY_LANES == 4 || defined(BFLY_PORTABLE_VECTORS)

/* Reads only lanes `first` to `end`. The others are zero. */
INLINE vector vector_load_lanes(const float *source, int first, int end)
{
    vector value = {0};
    for (int lane = first; lane < end; lane++)
        value[lane] = source[lane];
    return value;
}

/* Quad q of the result is quad `column` of the vector at rows + q * stride bytes. */
INLINE vector quads_column(const char *rows, size_t stride, int column)
{
    const char *sources[LANES];
    for (size_t q = 0; q < LANES / QUAD; q++)
        sources[q * QUAD] = rows + q * stride;
    return quads_gather(sources, (size_t)column * QUAD * sizeof(float));
}

#endif

/* Keeps a load apart from the instructions that use its value. On x86, GCC would make it an operand
 * of each, and so might repeat it. */
INLINE vector vector_in_register(vector value)
{
#if defined(__x86_64__) && !defined(BFLY_PORTABLE_VECTORS)
    __asm__("" : "+v"(value));
#endif
    return value;
}

/* A witness starts as zero, and is NaN in each lane where it has seen a non-finite value. */
INLINE vector vector_witness(vector witness, vector value)
{
    return vector_fma(value, vector_of(0), witness);
}

INLINE void transpose_quads(vector values[QUAD])
{
    vector low01 = quads_zip_low(values[0], values[1]);
    vector high01 = quads_zip_high(values[0], values[1]);
    vector low23 = quads_zip_low(values[2], values[3]);
    vector high23 = quads_zip_high(values[2], values[3]);
    values[0] = quads_join_low(low01, low23);
    values[1] = quads_join_high(low01, low23);
    values[2] = quads_join_low(high01, high23);
    values[3] = quads_join_high(high01, high23);
}

/* Lane l of columns[c] becomes the c-th 32-bit word at rows[l] + offset bytes. */
INLINE void load_columns(const char *const rows[LANES], size_t offset, vector columns[QUAD])
{
    UNROLL
    for (int i = 0; i < QUAD; i++)
        columns[i] = quads_gather(rows + i, offset);
    transpose_quads(columns);
}

/* rows[l][first + c] becomes lane l of columns[c]. */
INLINE void store_columns(float *const rows[LANES], size_t first, const vector columns[QUAD])
{
    vector values[QUAD] = {columns[0], columns[1], columns[2], columns[3]};
    transpose_quads(values);
    UNROLL
    for (int i = 0; i < QUAD; i++)
        quads_scatter(rows + i, first, values[i]);
}

/* One complex number per lane. */
typedef struct complex_vector {
    vector re, im;
} complex_vector;

INLINE complex_vector complex_add(complex_vector a, complex_vector b)
{
    return (complex_vector){a.re + b.re, a.im + b.im};
}

INLINE complex_vector complex_subtract(complex_vector a, complex_vector b)
{
    return (complex_vector){a.re - b.re, a.im - b.im};
}

INLINE complex_vector complex_multiply(complex_vector a, complex_vector b)
{
    return (complex_vector){vector_fnma(a.im, b.im, a.re * b.re),
                            vector_fma(a.im, b.re, a.re * b.im)};
}

/* (p, q) -> (p + w q, p - w q), in six FMAs: the second result is 2 p less the first. */
INLINE void complex_butterfly(complex_vector *p, complex_vector *q, complex_vector w)
{
    complex_vector sum = {vector_fnma(q->im, w.im, vector_fma(q->re, w.re, p->re)),
                          vector_fma(q->im, w.re, vector_fma(q->re, w.im, p->im))};
    q->re = vector_fma(p->re, vector_of(2), -sum.re);
    q->im = vector_fma(p->im, vector_of(2), -sum.im);
    *p = sum;
}

INLINE vector complex_power(complex_vector a)
{
    return vector_fma(a.re, a.re, a.im * a.im);
}

#endif
