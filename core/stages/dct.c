/* n-mfcc: the first terms of the bands' orthonormal DCT-II, times the lifter. An energy column
 * takes the place of term 0.
 *
 * Even terms are symmetric about the middle band and odd ones antisymmetric. So each band is paired
 * with its mirror image, even terms take the pair's sum and odd ones its difference, and half the
 * multiplications go. A vector holds neighbouring terms, and is multiplied by one pair, repeated.
 */
#include <math.h>
#include <string.h>

#include "core/stages/stage.h"

enum {
    LANES = 8,
    TILE_FRAMES = 8, /* that share each load from the table */
};

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef uint64_t pairs __attribute__((vector_size(sizeof(lanes))));

static bool is_active(const bfly_settings *settings)
{
    return settings->n_mfcc > 0;
}

static size_t pair_count(const bfly_settings *settings)
{
    return (size_t)(settings->n_mels + 1) / 2;
}

static size_t padded_terms(const bfly_settings *settings)
{
    return bfly_round_up((size_t)settings->n_mfcc, LANES);
}

/* The state is only room for a tile's pairs and terms. */
static void shape(const bfly_settings *settings, int32_t width, bfly_stage_shape *shape)
{
    (void)width;
    size_t weight_count = pair_count(settings) * padded_terms(settings);
    shape->width = settings->n_mfcc;
    shape->cost = (int32_t)weight_count;
    shape->table_size = weight_count * sizeof(float);
    shape->state_size =
        TILE_FRAMES * (2 * pair_count(settings) + padded_terms(settings)) * sizeof(float);
}

/* As [vector of terms][pair][lane]. */
static void fill_table(const bfly_chain_step *step, const bfly_supplied *supplied)
{
    (void)supplied;
    const bfly_settings *settings = step->settings;
    double lifter = settings->lifter;
    for (int32_t term = 0; term < settings->n_mfcc; term++) {
        double scale = sqrt((term ? 2.0 : 1.0) / settings->n_mels);
        if (lifter > 0)
            scale *= 1 + lifter / 2 * sin(M_PI * (term + settings->lifter_from) / lifter);
        float *weights =
            step->table + (size_t)(term / LANES) * pair_count(settings) * LANES + term % LANES;
        for (size_t pair = 0; pair < pair_count(settings); pair++)
            weights[pair * LANES] =
                (float)(scale * cos(M_PI * term * ((double)pair + 0.5) / settings->n_mels));
    }
}

static inline void fold(const float *restrict bands, size_t count, float *restrict out)
{
    for (size_t i = 0; i < count / 2; i++) {
        out[2 * i] = bands[i] + bands[count - 1 - i];
        out[2 * i + 1] = bands[i] - bands[count - 1 - i];
    }
    if (count % 2) {
        out[count - 1] = bands[count / 2];
        out[count] = 0;
    }
}

/* `height` is a constant wherever this is inlined, so that the sums stay in registers. */
__attribute__((always_inline)) static inline void
transform(const bfly_chain_step *step, float *room, const float *frames, size_t height, float *out)
{
    const bfly_settings *settings = step->settings;
    size_t count = pair_count(settings);
    size_t padded = padded_terms(settings);
    size_t width = (size_t)step->width;
    size_t first_band = width - (size_t)settings->n_mels;
    float *terms = room + 2 * count * TILE_FRAMES;
    for (size_t row = 0; row < height; row++)
        fold(frames + row * width + first_band, (size_t)settings->n_mels, room + 2 * count * row);

    const lanes *weights = (const lanes *)step->table;
    for (size_t term = 0; term < padded; term += LANES) {
        lanes sums[TILE_FRAMES] = {0};
        for (size_t i = 0; i < count; i++, weights++) {
#pragma GCC unroll 8
            for (size_t row = 0; row < height; row++) {
                uint64_t pair;
                memcpy(&pair, room + 2 * (count * row + i), sizeof pair);
                sums[row] += *weights * (lanes)(pairs){pair, pair, pair, pair};
            }
        }
#pragma GCC unroll 8
        for (size_t row = 0; row < height; row++)
            *(lanes *)(terms + row * padded + term) = sums[row];
    }
    for (size_t row = 0; row < height; row++, out += settings->n_mfcc) {
        memcpy(out, terms + row * padded, (size_t)settings->n_mfcc * sizeof *out);
        if (first_band)
            *out = frames[row * width];
    }
}

BFLY_CLONED static void transform_all(const bfly_chain_step *step, float *room, const float *frames,
                                      int64_t count, float *out)
{
    int64_t done = 0;
    for (; done + TILE_FRAMES <= count; done += TILE_FRAMES)
        transform(step, room, frames + done * step->width, TILE_FRAMES,
                  out + done * step->shape.width);
    for (; done < count; done++)
        transform(step, room, frames + done * step->width, 1, out + done * step->shape.width);
}

static void run(const bfly_chain_step *step, void *state, const bfly_stage_input *input,
                int64_t first, int64_t count, float *out)
{
    transform_all(step, state, bfly_stage_frame(step, input, first), count, out);
}

const bfly_stage bfly_dct_stage = {is_active, shape, .fill_table = fill_table, .run = run};
