#include "core/cpu/fft_tables.h"

#include <stdlib.h>

#include "core/plan/network.h"

/* Bin `bin` of a spectrum lies at `slot`. */
typedef struct column {
    uint32_t slot;
    int32_t bin;
    int32_t turn; /* for sorting */
} column;

bool bfly_fft_supports(int32_t size)
{
    return size >= 4 && size % 2 == 0 && bfly_has_small_factors(size);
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

static void add_pass(bfly_fft_tables *fft, int32_t radix)
{
    /* An odd stride spreads a butterfly's inputs over the sets of the cache. */
    uint32_t stride = fft->slot_count | 1;
    fft->passes[fft->pass_count++] = (bfly_fft_pass){.radix = radix, .stride = stride};
    fft->slot_count = stride * (uint32_t)radix;
}

static void choose_passes(bfly_fft_tables *fft)
{
    static const int32_t leaf_sizes[] = {16, 20, 8, 4, 2};
    int32_t points = fft->strips ? fft->size / BFLY_STRIP_COUNT : fft->size;
    for (size_t i = 0; !fft->leaf_size; i++)
        if (points % leaf_sizes[i] == 0 && fft->size > leaf_sizes[i])
            fft->leaf_size = leaf_sizes[i];

    fft->leaf_count = (size_t)(points / fft->leaf_size);
    fft->slot_count = (uint32_t)fft->leaf_size / 2 + 1;
    for (int32_t remaining = points / fft->leaf_size; remaining > 1;) {
        add_pass(fft, next_radix(remaining));
        remaining /= next_radix(remaining);
    }
    if (fft->strips)
        add_pass(fft, BFLY_STRIP_COUNT);
}

/* Decimation in time: each pass merges the spectra of the points that agree modulo its radix, from
 * the last pass down to the leaves. */
static void place_leaves(bfly_fft_tables *fft)
{
    for (size_t leaf = 0; leaf < fft->leaf_count; leaf++) {
        uint32_t slot = 0;
        int32_t rest = (int32_t)leaf;
        for (int32_t level = fft->pass_count - 1 - fft->strips; level >= 0; level--) {
            const bfly_fft_pass *pass = &fft->passes[level];
            slot += (uint32_t)(rest % pass->radix) * pass->stride;
            rest /= pass->radix;
        }
        fft->leaf_places[leaf] = 2 * slot * fft->lanes;
    }
}

/* DC is always the first column. This makes Nyquist the second. */
static void put_real_columns_first(column *columns, int32_t length)
{
    column *nyquist = columns;
    while (2 * nyquist->bin != length)
        nyquist++;
    column second = columns[1];
    columns[1] = *nyquist;
    *nyquist = second;
}

static int by_turn(const void *a, const void *b)
{
    return ((const column *)a)->turn - ((const column *)b)->turn;
}

/* The order for halfcomplex spectra. It follows the columns that these bins came from in spectra of
 * `block` points: DC, Nyquist, and then the others as they lie in memory. */
static void sort_by_block(column *columns, int32_t length, int32_t block)
{
    for (int32_t i = 0; i <= length / 2; i++) {
        int32_t bin = columns[i].bin;
        int32_t origin = BFLY_MIN(bin % block, block - bin % block);
        int32_t rank = 2 * origin % block == 0 ? origin != 0 : origin + 1;
        columns[i].turn = rank * length + bin;
    }
    qsort(columns, (size_t)length / 2 + 1, sizeof *columns, by_turn);
}

/* `columns` describes each input spectrum, of `length` points. */
static bool fill_pass(const bfly_fft_tables *fft, bfly_fft_pass *pass, const column *columns,
                      int32_t length, bfly_arena *arena)
{
    pass->column_count = length / 2 + 1;
    size_t count = (size_t)pass->column_count;
    pass->columns = bfly_arena_array(arena, count + 1, sizeof *pass->columns);
    pass->twiddles =
        bfly_arena_array(arena, count * (size_t)(pass->radix - 1), sizeof *pass->twiddles);
    if (!pass->columns || !pass->twiddles)
        return false;

    bfly_complex *twiddle = pass->twiddles;
    for (size_t i = 0; i < count; i++) {
        uint32_t vectors = fft->halfcomplex ? (uint32_t)columns[i].bin : 2 * columns[i].slot;
        pass->columns[i] = vectors * fft->lanes;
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
                columns[count++] =
                    (column){columns[i].slot + (uint32_t)output * pass->stride, .bin = bin};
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
        columns[bin] = (column){(uint32_t)bin, .bin = bin};
    for (int32_t level = 0; level < fft->pass_count; level++) {
        bfly_fft_pass *pass = &fft->passes[level];
        bool is_last = level == fft->pass_count - 1;
        if (fft->halfcomplex)
            sort_by_block(columns, length, is_last ? length / pass[-1].radix : length);
        else
            put_real_columns_first(columns, length);
        if (!fill_pass(fft, pass, columns, length, arena))
            return false;
        follow_pass(pass, columns, length);
        length *= pass->radix;
        fft->column_count += (size_t)(fft->size / length) * (size_t)(pass->column_count - 2);
    }
    return true;
}

bool bfly_fft_tables_build(bfly_fft_tables *fft, int32_t size, int32_t lanes,
                           bfly_fft_layout layout, const bfly_correction *corrections,
                           bfly_arena *arena)
{
    *fft = (bfly_fft_tables){
        .size = size,
        .lanes = (uint32_t)lanes,
        .strips = layout != BFLY_FFT_LANES && size % (2 * BFLY_STRIP_COUNT) == 0,
        .halfcomplex = layout == BFLY_FFT_HALFCOMPLEX,
    };
    choose_passes(fft);
    fft->leaf_places = bfly_arena_array(arena, fft->leaf_count, sizeof *fft->leaf_places);
    if (!fft->leaf_places)
        return false;
    place_leaves(fft);

    column *columns = calloc((size_t)size / 2 + 1, sizeof *columns);
    bool built = columns && fill_passes(fft, columns, arena) &&
                 route_results(fft, columns, corrections, arena);
    free(columns);
    return built;
}

size_t bfly_fft_reading_order(const bfly_fft_tables *fft, size_t width, size_t sample)
{
    size_t point = sample / width;
    size_t leaf_count = (size_t)(fft->size / fft->leaf_size) / (fft->strips ? width : 1);
    size_t turn = point % leaf_count * (size_t)fft->leaf_size + point / leaf_count;
    return turn * width + sample % width;
}
