/* Small transforms that one thread does in its registers. Every index and every exact twiddle is a
 * constant of the compilation, so each becomes straight-line code. */
#ifndef BFLY_GPU_KERNELS_TRANSFORMS_CUH
#define BFLY_GPU_KERNELS_TRANSFORMS_CUH

#include "gpu/kernels/arguments.h"

#define INLINE __device__ __forceinline__

INLINE float2 operator+(float2 a, float2 b)
{
    return {a.x + b.x, a.y + b.y};
}

INLINE float2 operator-(float2 a, float2 b)
{
    return {a.x - b.x, a.y - b.y};
}

INLINE float2 operator*(float2 a, float2 b)
{
    return {fmaf(a.x, b.x, -(a.y * b.y)), fmaf(a.x, b.y, a.y * b.x)};
}

/* scale a + b */
INLINE float2 scale_add(float scale, float2 a, float2 b)
{
    return {fmaf(scale, a.x, b.x), fmaf(scale, a.y, b.y)};
}

INLINE float2 conjugate(float2 a)
{
    return {a.x, -a.y};
}

INLINE float2 times_minus_i(float2 a)
{
    return {a.y, -a.x};
}

template <int VALUE> struct constant {
    static constexpr int value = VALUE;

    INLINE constexpr operator int() const
    {
        return VALUE;
    }
};

/* Calls body(i) for i in [FIRST, END), with an i that constant expressions can use. */
template <int FIRST, int END, typename Body> INLINE void unrolled(Body body)
{
    if constexpr (FIRST < END) {
        body(constant<FIRST>());
        unrolled<FIRST + 1, END>(body);
    }
}

__host__ __device__ constexpr int log2_of(int size)
{
    return size > 1 ? 1 + log2_of(size / 2) : 0;
}

/* `index` with its log2(size) bits reversed. */
__host__ __device__ constexpr int reversed(int index, int size)
{
    return size > 1 ? index % 2 * (size / 2) + reversed(index / 2, size / 2) : 0;
}

/* cos(2 pi turns) by its series, since the library's is not constexpr. */
__host__ __device__ constexpr float cosine_of_turns(double turns)
{
    double angle = 2 * 3.14159265358979323846 * (turns - (int)turns);
    double sum = 0;
    double term = 1;
    for (int power = 2; power < 60; power += 2) {
        sum += term;
        term *= -angle * angle / (power * (power - 1));
    }
    return (float)sum;
}

/* exp(-2 pi i STEP / PERIOD) */
template <int STEP, int PERIOD> INLINE float2 unit_root()
{
    constexpr float re = cosine_of_turns((double)STEP / PERIOD);
    constexpr float im = cosine_of_turns((double)STEP / PERIOD + 0.25);
    return {re, im};
}

/* (p, q) becomes (p + w q, p - w q) in six operations: the second is 2 p less the first. */
INLINE void butterfly(float2 &p, float2 &q, float2 w)
{
    float2 sum = scale_add(w.x, q, scale_add(-w.y, times_minus_i(q), p));
    q = scale_add(2, p, {-sum.x, -sum.y});
    p = sum;
}

template <int STEP, int PERIOD> INLINE void exact_butterfly(float2 &p, float2 &q)
{
    if constexpr (STEP == 0 || 4 * STEP == PERIOD) {
        float2 turned = STEP == 0 ? q : times_minus_i(q);
        q = p - turned;
        p = p + turned;
    } else {
        butterfly(p, q, unit_root<STEP, PERIOD>());
    }
}

/* Inputs j and SIZE - j meet the same cosines and opposite sines, as do those outputs. */
template <int SIZE> INLINE void prime_dft(float2 (&values)[SIZE])
{
    constexpr int HALF = SIZE / 2;
    float2 first = values[0];
    float2 sums[HALF + 1], differences[HALF + 1];
    unrolled<1, HALF + 1>([&](auto j) {
        sums[j] = values[j] + values[SIZE - j];
        differences[j] = values[j] - values[SIZE - j];
        values[0] = values[0] + sums[j];
    });
    unrolled<1, HALF + 1>([&](auto k) {
        constexpr int K = k;
        float2 root = unit_root<K, SIZE>();
        float2 even = scale_add(root.x, sums[1], first);
        float2 odd = {root.y * differences[1].x, root.y * differences[1].y};
        unrolled<2, HALF + 1>([&](auto j) {
            root = unit_root<K * j.value, SIZE>();
            even = scale_add(root.x, sums[j], even);
            odd = scale_add(root.y, differences[j], odd);
        });
        values[K] = even - times_minus_i(odd);
        values[SIZE - K] = even + times_minus_i(odd);
    });
}

/* Decimation in time, for sizes with no prime factor above 5. join(size, k, legs) turns bin k of
 * each part's transform into the bins of their whole, which has `size` points. */
template <int SIZE, typename Join> INLINE void decimate(float2 (&values)[SIZE], Join join)
{
    if constexpr (SIZE > 1) {
        constexpr int RADIX = BFLY_GPU_RADIX(SIZE);
        constexpr int PART = SIZE / RADIX;
        float2 parts[RADIX][PART];
        unrolled<0, SIZE>([&](auto i) { parts[i % RADIX][i / RADIX] = values[i]; });
        unrolled<0, RADIX>([&](auto leg) { decimate(parts[leg], join); });
        unrolled<0, PART>([&](auto k) {
            float2 legs[RADIX];
            unrolled<0, RADIX>([&](auto leg) { legs[leg] = parts[leg][k]; });
            join(constant<SIZE>(), k, legs);
            unrolled<0, RADIX>([&](auto leg) { values[k + leg * PART] = legs[leg]; });
        });
    }
}

template <int SIZE> INLINE void dft(float2 (&values)[SIZE])
{
    decimate(values, [](auto size, auto k, auto &legs) {
        constexpr int WHOLE = size, K = k, RADIX = BFLY_GPU_RADIX(WHOLE);
        if constexpr (RADIX == 2) {
            exact_butterfly<K, WHOLE>(legs[0], legs[1]);
        } else {
            unrolled<1, K ? RADIX : 1>(
                [&](auto leg) { legs[leg] = legs[leg] * unit_root<K * leg.value, WHOLE>(); });
            prime_dft(legs);
        }
    });
}

/* For all the passes of shifted_dft(). */
__host__ __device__ constexpr int shifted_twiddle_count(int size)
{
    return size > 1
               ? shifted_twiddle_count(size / BFLY_GPU_RADIX(size)) + BFLY_GPU_PASS_TWIDDLES(size)
               : 0;
}

/* The DFT at the frequencies k + shift, which costs less than to turn the inputs first.
 * twiddle(i) lists exp(-2 pi i leg (k + shift) / size) by size, then k, then leg from 1. */
template <int SIZE, typename Twiddle>
INLINE void shifted_dft(float2 (&values)[SIZE], Twiddle twiddle)
{
    decimate(values, [&](auto size, auto k, auto &legs) {
        constexpr int WHOLE = size, K = k, RADIX = BFLY_GPU_RADIX(WHOLE);
        constexpr int FIRST = shifted_twiddle_count(WHOLE / RADIX);
        constexpr int STORED = BFLY_GPU_PASS_TWIDDLES(WHOLE);
        if constexpr (RADIX == 2) {
            float2 w = twiddle(FIRST + K % STORED);
            butterfly(legs[0], legs[1], K < STORED ? w : times_minus_i(w));
        } else {
            unrolled<1, RADIX>([&](auto leg) {
                legs[leg] = legs[leg] * twiddle(FIRST + K * (RADIX - 1) + leg - 1);
            });
            prime_dft(legs);
        }
    });
}

/* Bins 1 to SIZE / 2 - 1 of the DFT of real samples under a window, for a power of two. bins[0]
 * gets the sums of the even and of the odd ones, whose sum and difference are the two real bins. */
template <int SIZE, int FIRST = 0, int ALL>
INLINE void real_dft(const float (&samples)[ALL], const float (&window)[ALL],
                     float2 (&bins)[SIZE / 2])
{
    constexpr int STEP = ALL / SIZE;
    if constexpr (SIZE == 4) {
        float2 early = {samples[FIRST], samples[FIRST + STEP]};
        float2 weights = {window[FIRST], window[FIRST + STEP]};
        float2 late = {samples[FIRST + 2 * STEP] * window[FIRST + 2 * STEP],
                       samples[FIRST + 3 * STEP] * window[FIRST + 3 * STEP]};
        bins[0] = {fmaf(early.x, weights.x, late.x), fmaf(early.y, weights.y, late.y)};
        bins[1] = {fmaf(early.x, weights.x, -late.x), fmaf(-early.y, weights.y, late.y)};
    } else {
        float2 even[SIZE / 4], odd[SIZE / 4];
        real_dft<SIZE / 2, FIRST>(samples, window, even);
        real_dft<SIZE / 2, FIRST + STEP>(samples, window, odd);
        bins[0] = {even[0].x + even[0].y, odd[0].x + odd[0].y};
        bins[SIZE / 4] = {even[0].x - even[0].y, odd[0].y - odd[0].x};
        unrolled<1, SIZE / 4>([&](auto k) {
            exact_butterfly<k.value, SIZE>(even[k], odd[k]);
            bins[k] = even[k];
            bins[SIZE / 2 - k] = conjugate(odd[k]);
        });
    }
}

/* Turns bins k and m - k of the transform of m pairs of real samples, each pair taken as one
 * complex point, into those bins of the samples' own. `root` is exp(-pi i k / m). */
INLINE void split_pair(float2 &low, float2 &high, float2 root)
{
    float2 half = {0.5F * low.x, 0.5F * low.y};
    float2 even = scale_add(0.5F, conjugate(high), half);
    float2 odd = times_minus_i(scale_add(-0.5F, conjugate(high), half));
    butterfly(even, odd, root);
    low = even;
    high = conjugate(odd);
}

/* log2(SIZE) stages of a learned network. twiddle(stage, butterfly) counts both within these
 * values. A closed gate has the twiddle -0, which leaves the first value as it is by itself. */
template <int SIZE, typename Twiddle> INLINE void network(float2 (&values)[SIZE], Twiddle twiddle)
{
#pragma unroll
    for (int stage = 0; 1 << stage < SIZE; stage++) {
#pragma unroll
        for (int index = 0; index < SIZE / 2; index++) {
            int top = index + (index >> stage << stage);
            float2 w = twiddle(stage, index);
            float2 bottom = values[top + (1 << stage)];
            butterfly(values[top], bottom, w);
            if (__float_as_int(w.x) != INT32_MIN)
                values[top + (1 << stage)] = bottom;
        }
    }
}

#endif
