/* What the GPU's kernels cannot do. Every build knows it, with or without CUDA. Pure. */
#ifndef BFLY_GPU_MISSING_STEP_H
#define BFLY_GPU_MISSING_STEP_H

#include "core/base/outputs.h"
#include "core/base/settings.h"

/* The output or setting that they have no step for; NULL if there is none. */
static inline const char *bfly_gpu_missing_step(const bfly_settings *settings)
{
    if (bfly_outputs_have(settings->outputs, BFLY_GIVES_AUDIO))
        return bfly_output_kind_of(settings->outputs)->noun;
    if (settings->dither > 0)
        return "dither";
    if (settings->detrend == BFLY_DETREND_LINEAR)
        return "detrend=linear";
    return settings->pad_with == BFLY_PAD_WITH_REPEATS ? "pad-with=repeats" : NULL;
}

#endif
