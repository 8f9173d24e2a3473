/* Makes the calling thread treat denormal numbers as zero. Many processors are a hundred times
 * slower on them, and the tail of a fade-out is full of them. */
#ifndef BFLY_CORE_CPU_DENORMALS_H
#define BFLY_CORE_CPU_DENORMALS_H

#include <stdint.h>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

/* Returns the mode to restore. */
static inline uint64_t bfly_denormals_flush(void)
{
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = _mm_getcsr();
    _mm_setcsr((unsigned)mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
    const uint64_t flush_to_zero = 1 << 24;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"(mode | flush_to_zero) : "memory");
#endif
    return mode;
}

static inline void bfly_denormals_restore(uint64_t mode)
{
#if defined(__x86_64__)
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#else
    (void)mode;
#endif
}

#endif
