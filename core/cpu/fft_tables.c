#include "core/cpu/fft_tables.h"

#include <stdlib.h>

#include "core/plan/network.h"

enum {
    MAX_LEAF_SIZE = 16
};

/* Bin `bin` of a spectrum lies at `slot`. */
typedef struct column {
    uint32_t slot;
    int32_t bin;
} column;

bool bfly_fft_supports(int32_t size)
{
    if (size < 4 || size % 2 != 0)
        return false;
    for (int32_t factor = 2; factor <= 5; factor++)
        while (size % factor == 0)
            size /= factor;
    return size == 1;
}

/* The largest radix, except that 4 x 4 is better than 8 x 2. */
static int32_t next_radix(int32_t remaining)
{
    static const int32_t radices[] = {8, 5, 4, 3};
    for (size_t i = (remaining & -remaining) == 16; i < BFLY_COUNT(radices); i++)
        if (remaining % radices[i] == 0)
            return radices[i];
    return 2;
}

static void choose_passes(bfly_fft_tables *fft)
{
    fft->leaf_size = MAX_LEAF_SIZE;
    while (fft->size % fft->leaf_size != 0 || fft->size == fft->leaf_size)
        fft->leaf_size /= 2;

    fft->slot_count = (uint32_t)fft->leaf_size / 2 + 1;
    for (int32_t remaining = fft->size / fft->leaf_size; remaining > 1;) {
        bfly_fft_pass *pass = &fft->passes[fft->pass_count++];
        pass->radix = next_radix(remaining);
        /* An odd stride spreads a butterfly's inputs over the sets of the cache. */
        pass->stride = fft->slot_count | 1;
        fft->slot_count = pass->stride * (uint32_t)pass->radix;
        remaining /= pass->radix;
    }
}

/* Decimation in time: the last pass merges the spectra of the samples that agree modulo its
 * radix, and so on down to the leaves. */
static void place_samples(bfly_fft_tables *fft)
{
    for (int32_t sample = 0; sample < fft->size; sample++) {
        uint32_t slot = 0;
        int32_t rest = sample;
        for (int32_t level = fft->pass_count - 1; level >= 0; level--) {
            const bfly_fft_pass *pass = &fft->passes[level];
            slot += (uint32_t)(rest % pass->radix) * pass->stride;
            rest /= pass->radix;
        }
        fft->places[sample] = (2 * slot + (uint32_t)rest) * fft->lanes;
    }
}

/* `columns` describes each input spectrum, of `length` points. */
static bool fill_pass(bfly_fft_pass *pass, const column *columns, int32_t length, bfly_arena *arena)
{
    pass->column_count = length / 2 + 1;
    size_t count = (size_t)pass->column_count;
    pass->columns = bfly_arena_array(arena, count, sizeof *pass->columns);
    pass->twiddles =
        bfly_arena_array(arena, count * (size_t)(pass->radix - 1), sizeof *pass->twiddles);
    if (!pass->columns || !pass->twiddles)
        return false;

    bfly_complex *twiddle = pass->twiddles;
    for (size_t i = 0; i < count; i++) {
        pass->columns[i] = columns[i].slot;
        for (int64_t input = 1; input < pass->radix; input++)
            *twiddle++ = bfly_unit_root(input * columns[i].bin, (int64_t)length * pass->radix);
    }
    return true;
}

/* Appends the columns of the spectrum that `pass` leaves, in the order of their slots. A column
 * that is its own mirror yields bins together with their mirrors, and only one of each is kept. */
static void follow_pass(const bfly_fft_pass *pass, column *columns, int32_t length)
{
    int32_t count = pass->column_count;
    for (int32_t output = 1; output < pass->radix; output++) {
        for (int32_t i = 0; i < pass->column_count; i++) {
            int32_t bin = columns[i].bin + output * length;
            if (2 * columns[i].bin % length != 0 || 2 * bin <= length * pass->radix)
                columns[count++] = (column){columns[i].slot + (uint32_t)output * pass->stride, bin};
        }
    }
}

static bool route_results(bfly_fft_tables *fft, const column *columns,
                          const bfly_correction *corrections, bfly_arena *arena)
{
    const bfly_fft_pass *last = &fft->passes[fft->pass_count - 1];
    size_t count = (size_t)last->column_count * (size_t)last->radix;
    fft->routes = bfly_arena_array(arena, count, sizeof *fft->routes);
    fft->corrections = bfly_arena_array(arena, count, sizeof *fft->corrections);
    if (!fft->routes || !fft->corrections)
        return false;

    for (int32_t i = 0; i < (int32_t)count; i++) {
        int32_t result = columns[i / last->radix].bin + i % last->radix * (fft->size / last->radix);
        int32_t bin = BFLY_MIN(result, fft->size - result);
        fft->routes[i] = (uint32_t)bin * fft->lanes;
        fft->corrections[i] = corrections ? corrections[bin] : (bfly_correction){.gain = {1, 1}};
        if (2 * bin % fft->size == 0)
            fft->corrections[i].gain.im = 0; /* DC and Nyquist are real, whatever was rounded */
        else if (bin != result)
            fft->corrections[i].gain.im *= -1;
    }
    return true;
}

static bool fill_passes(bfly_fft_tables *fft, column *columns, bfly_arena *arena)
{
    int32_t length = fft->leaf_size;
    for (int32_t bin = 0; bin <= length / 2; bin++)
        columns[bin] = (column){(uint32_t)bin, bin};
    for (int32_t level = 0; level < fft->pass_count; level++) {
        bfly_fft_pass *pass = &fft->passes[level];
        if (!fill_pass(pass, columns, length, arena))
            return false;
        follow_pass(pass, columns, length);
        length *= pass->radix;
    }
    return true;
}

bool bfly_fft_tables_build(bfly_fft_tables *fft, int32_t size, int32_t lanes,
                           const bfly_correction *corrections, bfly_arena *arena)
{
    *fft = (bfly_fft_tables){.size = size, .lanes = (uint32_t)lanes};
    choose_passes(fft);
    fft->places = bfly_arena_array(arena, (size_t)size, sizeof *fft->places);
    if (!fft->places)
        return false;
    place_samples(fft);

    column *columns = calloc((size_t)size / 2 + 1, sizeof *columns);
    bool built = columns && fill_passes(fft, columns, arena) &&
                 route_results(fft, columns, corrections, arena);
    free(columns);
    return built;
}
