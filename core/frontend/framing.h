/* Where frames lie in a clip, and what lies beyond its ends. Pure: any thread may call it.
 *
 * Frame t is the `win` samples from bfly_frame_start(t). They are detrended, pre-emphasised and
 * windowed, and put at bfly_window_offset() among n_fft zeros. */
#ifndef BFLY_CORE_FRONTEND_FRAMING_H
#define BFLY_CORE_FRONTEND_FRAMING_H

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "core/base/outputs.h"
#include "core/base/settings.h"
#include "core/frontend/dither.h"

#define BFLY_S16_SCALE 0x1p-15F

/* A view of one channel at the settings' rate: a whole clip, or the part that a stream holds. */
typedef struct bfly_signal {
    const void *samples; /* aligned for its format */
    bfly_format format;  /* S16 or F32; C64 for FFT rows */
    int64_t first;       /* the index in the clip of samples[0] */
    int64_t count;       /* samples held; the clip goes on with any repeats, then zeros */
    int64_t length;      /* of the clip; for an open stream, so far */
} bfly_signal;

int32_t bfly_window_offset(const bfly_settings *settings);

/* Negative for frames that reach into the padding. */
int64_t bfly_frame_start(const bfly_settings *settings, int64_t frame);

/* Frames that are final once `length` samples have arrived, however the clip goes on. */
int64_t bfly_frames_complete(const bfly_settings *settings, int64_t length);

/* The first sample that `frame` and later ones can read, in a clip at least `length` long. */
int64_t bfly_first_sample_needed(const bfly_settings *settings, int64_t frame, int64_t length);

/* Writes samples [start, start + count) of the padded clip, scaled to +-1, with dither and
 * clip-wide pre-emphasis. Each value depends on its index alone, never on how reads are split.
 * Not for C64. */
void bfly_signal_read(const bfly_settings *settings, const bfly_signal *signal, int64_t start,
                      int64_t count, float *out);

static inline float bfly_clip_preemphasis(const bfly_settings *settings)
{
    return settings->preemphasis_span == BFLY_SPAN_CLIP ? (float)settings->preemphasis : 0;
}

static inline float bfly_frame_preemphasis(const bfly_settings *settings)
{
    return settings->preemphasis_span == BFLY_SPAN_FRAME ? (float)settings->preemphasis : 0;
}

static inline bool bfly_signal_holds(const bfly_signal *signal, int64_t start, int64_t count)
{
    return start >= signal->first &&
           start + count <= BFLY_MIN(signal->first + signal->count, signal->length);
}

static inline void bfly_signal_read_plain(const bfly_signal *signal, float emphasis, int64_t start,
                                          int64_t count, float *restrict out)
{
    assert(start >= signal->first + (emphasis != 0));
    if (signal->format == BFLY_S16) {
        const int16_t *in = (const int16_t *)signal->samples + (start - signal->first);
        if (emphasis == 0)
            for (int64_t i = 0; i < count; i++)
                out[i] = (float)in[i] * BFLY_S16_SCALE;
        else
            for (int64_t i = 0; i < count; i++)
                out[i] =
                    (float)in[i] * BFLY_S16_SCALE - emphasis * ((float)in[i - 1] * BFLY_S16_SCALE);
        return;
    }
    const float *in = (const float *)signal->samples + (start - signal->first);
    if (emphasis == 0)
        memcpy(out, in, (size_t)count * sizeof *out);
    else
        for (int64_t i = 0; i < count; i++)
            out[i] = in[i] - emphasis * in[i - 1];
}

/* As bfly_signal_read(), for samples that are held, as is the one before if there is `emphasis`.
 * It is here so that each kernel vectorises it for its own instruction set. */
static inline void bfly_signal_read_held(const bfly_signal *signal, bfly_dither dither,
                                         float emphasis, int64_t start, int64_t count,
                                         float *restrict out)
{
    if (dither.deviation == 0) {
        bfly_signal_read_plain(signal, emphasis, start, count, out);
        return;
    }
    float block[BFLY_DITHER_BLOCK];
    int64_t before = emphasis != 0;
    for (int64_t done = 0, run; done < count; done += run) {
        run = BFLY_MIN(count - done, BFLY_DITHER_BLOCK - before);
        bfly_signal_read_plain(signal, 0, start + done - before, run + before, block);
        bfly_dither_add(dither, start + done - before, run + before, block);
        bfly_signal noisy = {block, BFLY_F32, -before, run + before, run};
        bfly_signal_read_plain(&noisy, emphasis, 0, run, out + done);
    }
}

#endif
