/* Where a tuner's parameters start, and the bounds that they keep to. */
#include <math.h>
#include <string.h>

#include "core/train/audio/tuner.h"

static const double log_per_decibel = M_LN10 / 20; /* of an amplitude */
static const float least_log_gain = -14;           /* about -120 dB */
static const float least_log_bias = -60;
static const float most_scale = 2; /* the denoiser's, and 1 over its least */

/* A bias starts this far below the target's usual level, where it changes almost nothing. */
static const double bias_depth = 50; /* dB */

static float *values_of(bfly_tuner *tuner, bfly_tensor tensor)
{
    return tuner->trainee.parameters[tensor].values;
}

static float bounded(float value, float least, float most)
{
    return value < least ? least : value > most ? most : value;
}

/* Gives each bin the mean of the values of the bands that it feeds. Others get `elsewhere`. */
static void spread(const bfly_mel_bank *bank, const double *band_values, float elsewhere,
                   bfly_parameter *bins)
{
    float *weights = bins->change;
    for (size_t bin = 0; bin < bins->length; bin++)
        bins->values[bin] = weights[bin] = 0;
    for (int32_t band = 0; band < bank->row_count; band++) {
        const bfly_mel_row *row = &bank->rows[band];
        for (int32_t i = 0; i < row->bin_count; i++) {
            float weight = fabsf(bank->weights[row->first_weight + i]);
            bins->values[row->first_bin + i] += weight * (float)band_values[band];
            weights[row->first_bin + i] += weight;
        }
    }
    for (size_t bin = 0; bin < bins->length; bin++)
        bins->values[bin] = weights[bin] > 0 ? bins->values[bin] / weights[bin] : elsewhere;
}

/* The gains that match the mean levels. */
static void guess_gains(bfly_tuner *tuner)
{
    const bfly_corpus *corpus = &tuner->corpus;
    double logs[BFLY_MAX_MELS] = {0};
    for (int32_t band = 0; band < corpus->settings.n_mels; band++)
        logs[band] = log_per_decibel * corpus->decibels *
                     (bfly_mean_level(&corpus->sums[BFLY_ROLE_TARGET], band) -
                      bfly_mean_level(&corpus->sums[BFLY_ROLE_INPUT], band));
    spread(bfly_corpus_bank(corpus), logs, 0, &tuner->log_gains);
}

static void guess_biases(bfly_tuner *tuner)
{
    const bfly_corpus *corpus = &tuner->corpus;
    const bfly_mel_bank *bank = bfly_corpus_bank(corpus);
    double logs[BFLY_MAX_MELS] = {0};
    for (int32_t band = 0; band < bank->row_count; band++) {
        double weight = 1e-30;
        for (int32_t i = 0; i < bank->rows[band].bin_count; i++)
            weight += fabsf(bank->weights[bank->rows[band].first_weight + i]);
        double level = bfly_mean_level(&corpus->sums[BFLY_ROLE_TARGET], band);
        logs[band] =
            log_per_decibel * (corpus->decibels * (level - 10 * log10(weight)) - bias_depth);
    }
    spread(bank, logs, least_log_bias, &tuner->log_biases);
}

void bfly_tuner_settle(bfly_tuner *tuner)
{
    size_t n = (size_t)tuner->trainee.shape.n_fft;
    double most_log_gain = log_per_decibel * tuner->trainee.run->options->max_gain;
    float most_gain = (float)exp(most_log_gain);
    bfly_complex *mask = (bfly_complex *)values_of(tuner, BFLY_TENSOR_FREQ_MASK);
    bfly_complex *scale = (bfly_complex *)values_of(tuner, BFLY_TENSOR_DENOISE_SCALE);
    bfly_complex *bias = (bfly_complex *)values_of(tuner, BFLY_TENSOR_DENOISE_BIAS);
    for (size_t bin = 0; bin <= n / 2; bin++) {
        float *log_gain = &tuner->log_gains.values[bin];
        *log_gain = bounded(*log_gain, least_log_gain, (float)most_log_gain);
        float gain = fminf(expf(*log_gain), most_gain);

        /* The upper half mirrors the lower, so that the FFT of real audio stays symmetric. */
        size_t mirror = (n - bin) % n;
        mask[bin] = mask[mirror] = (bfly_complex){gain, gain};
        bias[bin] = bias[mirror] = (bfly_complex){expf(tuner->log_biases.values[bin]), 0};
        scale[bin].re = bounded(scale[bin].re, 1 / most_scale, most_scale);
        scale[bin].im = bounded(scale[bin].im, 1 / most_scale, most_scale);
        scale[mirror] = scale[bin];
    }
    bfly_parameter *gates = &tuner->trainee.parameters[BFLY_TENSOR_GATES];
    for (size_t i = 0; i < gates->length; i++)
        gates->values[i] = bounded(gates->values[i], 0, 1);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        bfly_trainee_touch(&tuner->trainee, tensor, 0, tuner->trainee.parameters[tensor].length);
}

/* Gates are hardened, and a swap becomes a negated twiddle. */
static void adopt_network(bfly_tuner *tuner, const bfly_checkpoint *model)
{
    bfly_parameter *twiddles = &tuner->trainee.parameters[BFLY_TENSOR_ENCODER_TWIDDLES];
    const float *given = model->tensors[BFLY_TENSOR_ENCODER_TWIDDLES];
    if (given)
        memcpy(twiddles->values, given, twiddles->length * sizeof *given);
    const float *gates = model->tensors[BFLY_TENSOR_GATES];
    const float *modes = model->tensors[BFLY_TENSOR_GATE_MODES];
    for (size_t i = 0; i < tuner->trainee.parameters[BFLY_TENSOR_GATES].length; i++) {
        bool open =
            (!gates || gates[i] >= (float)model->gate_threshold) && (!modes || modes[i] != 0);
        values_of(tuner, BFLY_TENSOR_GATES)[i] = open ? 1 : 0;
        for (size_t part = 0; modes && modes[i] < 0 && part < 2; part++)
            twiddles->values[2 * i + part] *= -1;
    }
}

static bfly_complex pair_at(const bfly_checkpoint *model, bfly_tensor tensor, size_t bin,
                            float absent)
{
    const bfly_complex *pairs = (const bfly_complex *)model->tensors[tensor];
    return pairs ? pairs[bin] : (bfly_complex){absent, absent};
}

void bfly_tuner_adopt(bfly_tuner *tuner, const bfly_checkpoint *model)
{
    adopt_network(tuner, model);
    guess_biases(tuner);
    bfly_complex *scales = (bfly_complex *)values_of(tuner, BFLY_TENSOR_DENOISE_SCALE);
    for (size_t bin = 0; bin < tuner->log_gains.length; bin++) {
        bfly_complex mask = pair_at(model, BFLY_TENSOR_FREQ_MASK, bin, 1);
        bfly_complex scale = pair_at(model, BFLY_TENSOR_DENOISE_SCALE, bin, 1);
        bfly_complex bias = pair_at(model, BFLY_TENSOR_DENOISE_BIAS, bin, 0);
        bfly_complex parts = {fabsf(mask.re * scale.re), fabsf(mask.im * scale.im)};
        float gain = (parts.re + parts.im) / 2;
        tuner->log_gains.values[bin] = logf(gain);
        scales[bin] = gain > 0 ? (bfly_complex){parts.re / gain, parts.im / gain} : scale;
        if (bias.re != 0 || bias.im != 0)
            tuner->log_biases.values[bin] = logf(hypotf(bias.re, bias.im));
    }
    tuner->update_count = 0;
    bfly_tuner_settle(tuner);
}

void bfly_tuner_begin(bfly_tuner *tuner)
{
    const bfly_checkpoint *start = tuner->trainee.run->start;
    bfly_trainee_start(&tuner->trainee);
    bfly_tuner_adopt(tuner, start ? start : &(bfly_checkpoint){0});
    if (!start || !start->n_fft)
        guess_gains(tuner);
    bfly_tuner_settle(tuner);
    tuner->begun = true;
}
