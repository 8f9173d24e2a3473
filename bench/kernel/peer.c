/* Compiled with -ffast-math, which lets the compiler vectorise the sums and call libmvec's logf. */
#include "bench/kernel/peer.h"

#include <math.h>
#include <string.h>

/* Kaldi's steps: the frame's mean is removed, and it is pre-emphasised. */
static void condition_frame(const bfly_plan *plan, const int16_t *samples, float *restrict frame)
{
    int size = plan->settings.win;
    int32_t sum = 0;
    for (int i = 0; i < size; i++)
        sum += samples[i];
    float emphasis = (float)plan->settings.preemphasis;
    float offset = (1 - emphasis) * (float)sum / (float)size;
    const float *window = plan->window;
    frame[0] = ((1 - emphasis) * (float)samples[0] - offset) * 0x1p-15F * window[0];
    for (int i = 1; i < size; i++)
        frame[i] =
            ((float)samples[i] - emphasis * (float)samples[i - 1] - offset) * 0x1p-15F * window[i];
}

static void window_frame(const bfly_plan *plan, const void *samples, bfly_format format,
                         int64_t start, float *restrict frame)
{
    const float *window = plan->window;
    int size = plan->settings.n_fft;
    if (format == BFLY_S16 && plan->settings.detrend == BFLY_DETREND_MEAN) {
        condition_frame(plan, (const int16_t *)samples + start, frame);
    } else if (format == BFLY_S16) {
        for (int i = 0; i < size; i++)
            frame[i] = (float)((const int16_t *)samples)[start + i] * 0x1p-15F * window[i];
    } else {
        for (int i = 0; i < size; i++)
            frame[i] = ((const float *)samples)[start + i] * window[i];
    }
}

static void sum_mels(const bfly_plan *plan, const float *spectrum, float *restrict powers,
                     float *restrict mels)
{
    for (size_t bin = 0; bin < (size_t)plan->bin_count; bin++)
        powers[bin] =
            spectrum[2 * bin] * spectrum[2 * bin] + spectrum[2 * bin + 1] * spectrum[2 * bin + 1];
    for (int index = 0; index < plan->mel.row_count; index++) {
        const bfly_mel_row *row = &plan->mel.rows[index];
        const float *weights = plan->mel.weights + row->first_weight;
        const float *bins = powers + row->first_bin;
        float sum = 0;
        for (int i = 0; i < row->bin_count; i++)
            sum += weights[i] * bins[i];
        mels[index] = sum;
    }
}

void PEER_LOOP(const peer *self, const void *samples, bfly_format format, int64_t frame_count,
               float *output)
{
    const bfly_plan *plan = self->plan;
    const bfly_settings *settings = &plan->settings;
    int64_t width = bfly_settings_frame_floats(settings);
    bool mel = settings->outputs == BFLY_MEL;
    float floor = (float)settings->log_floor;

    for (int64_t first = 0; first < frame_count; first += self->batch) {
        float *rows = output + first * width;
        for (int64_t i = 0; i < self->batch; i++)
            window_frame(plan, samples, format, (first + i) * settings->hop,
                         self->frames + i * settings->n_fft);
        fftwf_execute(self->transform);
        for (int64_t i = 0; i < self->batch; i++) {
            const float *spectrum = self->spectra[i * self->bin_stride];
            if (mel)
                sum_mels(plan, spectrum, self->powers, rows + i * width);
            else
                memcpy(rows + i * width, spectrum, (size_t)width * sizeof *rows);
        }
        for (int64_t i = 0; mel && i < self->batch * width; i++)
            rows[i] = logf(fmaxf(rows[i], floor));
    }
}
