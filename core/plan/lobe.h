/* The main lobe of a window's transform, from which a steady tone's place between bins and its
 * power follow. Pure: any thread may call it. */
#ifndef BFLY_CORE_PLAN_LOBE_H
#define BFLY_CORE_PLAN_LOBE_H

#include <stdint.h>

#include "core/base/status.h"

enum {
    BFLY_LOBE_STEPS = 32, /* in half a bin */
    BFLY_LOBE_MOST_GAIN = 4,
};

/* For a tone that lies each number of steps above a bin. */
typedef struct bfly_lobe {
    double tilts[BFLY_LOBE_STEPS + 1]; /* how much larger the bin above is than the one below */
    double gains[BFLY_LOBE_STEPS + 1]; /* the tone's power over the bin's */
} bfly_lobe;

typedef struct bfly_tone {
    double offset; /* bins, from -1/2 to 1/2 */
    double gain;
} bfly_tone;

/* It refuses a window whose transform has no peak at 0. */
bfly_status bfly_lobe_measure(const float *window, int32_t length, int32_t n_fft, bfly_lobe *lobe,
                              bfly_error *error);

/* From the powers of a local maximum and of its two neighbours. */
bfly_tone bfly_lobe_locate(const bfly_lobe *lobe, const double powers[3]);

#endif
