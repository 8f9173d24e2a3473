/* Every training option and every kind's defaults, once. A new option needs a field in
 * bfly_train_options and a row here. */
#include "core/base/train_options.h"

enum {
    PHASED = 1 << BFLY_TRAIN_PHASED,
    MULTI = 1 << BFLY_TRAIN_MULTI,
    PRUNE = 1 << BFLY_TRAIN_PRUNE,
    CALIBRATE = 1 << BFLY_TRAIN_CALIBRATE,
    EQUALIZE = 1 << BFLY_TRAIN_EQUALIZE,
    TABLE = BFLY_TRAIN_TABLE_KINDS,
    AUDIO = PRUNE | CALIBRATE,
    ROUND_TRIP = 1 << BFLY_TRAIN_ENCDEC | PHASED | MULTI,
    ANY = ((1 << BFLY_TRAIN_KIND_COUNT) - 1) & ~TABLE, /* that takes gradient steps */
    STOPS = ANY & ~PRUNE,
    MAX_STEPS = BFLY_MAX_TRAINING_STEPS,
};

#define FIELD(type, kinds, field) BFLY_OPTION_##type, kinds, offsetof(bfly_train_options, field)
#define INTEGER(kinds, field, minimum, maximum) FIELD(INTEGER, kinds, field), minimum, maximum, "N"
#define REAL(kinds, field, minimum, maximum) FIELD(REAL, kinds, field), minimum, maximum, "X"
#define CHOICE(kinds, field, words) FIELD(CHOICE, kinds, field), 0, 0, words
#define SWITCH(kinds, field) FIELD(SWITCH, kinds, field), 0, 0, "off|on"
#define TEXT(kinds, field, value) FIELD(TEXT, kinds, field), 0, 0, value

/* clang-format off */
const bfly_train_option bfly_train_option_table[] = {
    {"preset", TEXT(AUDIO | TABLE, preset, "NAME"), "",
     "the front end to train for; by default that of the model in init"},
    {"init", TEXT(ANY | TABLE, init, "START"), "random",
     "where to start: random, exact, noisy:SIGMA (radians), or a model"},
    {"n-fft", INTEGER((ANY & ~MULTI) | TABLE, n_fft, BFLY_MIN_N_FFT, BFLY_MAX_N_FFT), "64",
     "size of the transform, unless a preset or a model gives it"},
    {"sizes", TEXT(MULTI, sizes_text, "N,N"), "64,256",
     "sizes to train a model for"},
    {"schedules", TEXT(MULTI, schedules_text, "LIST"), "all",
     "how sizes share steps: any of single, round_robin, random and balanced"},
    {"steps", INTEGER(ANY, steps, 1, MAX_STEPS), "500",
     "gradient steps; from random twiddles, as many as the recipe needs"},
    {"encoder-steps", INTEGER(PHASED, encoder_steps, 0, MAX_STEPS), "",
     "steps for the encoder alone, in place of steps"},
    {"decoder-steps", INTEGER(PHASED, decoder_steps, 0, MAX_STEPS), "",
     "steps for the decoder alone, in place of steps"},
    {"joint-steps", INTEGER(PHASED, joint_steps, 0, MAX_STEPS), "",
     "steps for both together, in place of steps"},
    {"batch", INTEGER(ANY, batch, 1, BFLY_MAX_TRAINING_VALUES), "4",
     "signals or frames in one step"},
    {"seed", FIELD(LONG, ANY, seed), 0, 0x1p53 - 1, "N", "42",
     "seeds the starting twiddles and every batch"},
    {"log-every", INTEGER(ANY, log_every, 1, MAX_STEPS), "50",
     "steps between entries of the loss history"},
    {"swap-every", INTEGER(ANY, swap_every, 0, MAX_STEPS), "0",
     "also offer the model for promotion after every so many steps"},
    {"max-error", REAL(ANY | EQUALIZE, max_error, 0, 1e30), "0",
     "the most held-out error that may go live, in dB for audio; 0 is no limit"},

    {"optimizer", CHOICE(ANY, optimizer, "sgd|adam|diag"), "adam",
     "plain descent, Adam, or descent with an RMS preconditioner"},
    {"lr", REAL(ANY, lr, 1e-30, 1e30), "1e-3",
     "learning rate; where a recipe lowers it, the highest"},
    {"grad-clip", REAL(ANY, grad_clip, 0, 1e30), "1",
     "the most L2 norm of a step's whole gradient; 0 is off"},
    {"weight-decay", REAL(ANY, weight_decay, 0, 1e6), "0",
     "each step shrinks parameters by lr times this"},
    {"beta1", REAL(ANY, beta1, 0, 0.999999), "0.9",
     "decay of Adam's mean gradient"},
    {"beta2", REAL(ANY, beta2, 0, 0.999999), "0.999",
     "decay of the mean squared gradient"},
    {"eps", REAL(ANY, eps, 1e-30, 1e6), "1e-8",
     "added to the root of the mean squared gradient"},
    {"project", SWITCH(ANY, project), "off",
     "put twiddles back on the unit circle after each step"},

    {"until-converged", SWITCH(STOPS, until_converged), "off",
     "end a phase once its held-out loss stops falling"},
    {"min-steps", INTEGER(STOPS, min_steps, 0, MAX_STEPS), "300",
     "steps before the first such check"},
    {"eval-batches", INTEGER(ANY & ~AUDIO, eval_batches, 1, 1024), "8",
     "held-out batches in one check"},
    {"converge-every", INTEGER(STOPS, converge_every, 1, MAX_STEPS), "25",
     "steps between checks"},
    {"converge-patience", INTEGER(STOPS, converge_patience, 1, MAX_STEPS), "5",
     "checks in a row without improvement that end the phase"},
    {"converge-delta", REAL(STOPS, converge_delta, 0, 1), "1e-4",
     "the share of the best loss that counts as an improvement"},

    {"spectrum-weight", REAL(ROUND_TRIP, spectrum_weight, 0, 1e9), "1",
     "weight of the encoder's own error beside the round trip's; 0 is off"},
    {"fused", SWITCH(ROUND_TRIP, fused), "on",
     "take both errors in one pass through the encoder"},

    {"held-out", REAL(AUDIO | EQUALIZE, held_out, 0.01, 0.5), "0.2",
     "the share of the audio that is kept for measuring"},
    {"twiddles", SWITCH(AUDIO, twiddles), "off",
     "train the twiddles too"},
    {"max-gain", REAL(AUDIO | EQUALIZE, max_gain, 0, 120), "40",
     "the most that a bin or a band may be raised, in dB"},
    {"unpaired", SWITCH(CALIBRATE, unpaired), "off",
     "match the long-term spectra of two unrelated sets of audio"},
    {"max-delay", REAL(CALIBRATE, max_delay, 0, 60), "2",
     "the longest delay within a pair to look for, in seconds"},
    {"gates", CHOICE(PRUNE, gates, "soft|ternary"), "soft",
     "learn gates from 0 to 1, or modes of skip, butterfly and swap"},
    {"welch-weight", REAL(PRUNE, welch_weight, 0, 1e6), "0",
     "weight in the loss of the mean power spectrum's error"},
    {"peak-weight", REAL(PRUNE, peak_weight, 0, 1e6), "0",
     "weight in the loss of the error at that spectrum's peaks"},
};

/* With Adam's usual betas, training stage by stage does not converge. */
#define RECIPE "optimizer=adam lr=0.3 beta1=0.7 beta2=0.99 eps=1e-20 batch=16 project=on " \
               "until-converged=off"

const bfly_train_kind_row bfly_train_kind_table[BFLY_TRAIN_KIND_COUNT] = {
    [BFLY_TRAIN_FFT] = {"fft", "Twiddles that give the FFT", "relative", "", RECIPE},
    [BFLY_TRAIN_IFFT] = {"ifft", "Twiddles that give the inverse FFT", "relative", "", RECIPE},
    [BFLY_TRAIN_ENCDEC] = {"encdec", "An encoder, and a decoder that undoes it", "relative",
        "project=on", RECIPE},
    [BFLY_TRAIN_PHASED] = {"phased", "The encoder, the decoder, then both, with a checkpoint each",
        "relative", "steps=300 lr=5e-4 project=on", RECIPE},
    [BFLY_TRAIN_MULTI] = {"multi", "An encdec for several sizes, under several schedules",
        "relative", "steps=10000 batch=8 lr=5e-4 optimizer=sgd project=on until-converged=on",
        RECIPE},
    [BFLY_TRAIN_PRUNE] = {"prune", "Closes butterflies, within an error budget on your audio", "dB",
        "init=exact steps=6000 batch=32 lr=0.03 max-error=1 twiddles=on", ""},
    [BFLY_TRAIN_CALIBRATE] = {"calibrate", "Makes one channel's audio give another's features",
        "dB", "init=exact steps=1500 batch=64 lr=0.03", ""},
    [BFLY_TRAIN_CMVN] = {"cmvn", "Statistics that give a corpus's features mean 0 and deviation 1",
        "relative", "init=exact", ""},
    [BFLY_TRAIN_EQUALIZE] = {"equalize", "Learns what clean audio is like, to correct any microphone",
        "dB", "init=exact max-gain=60", ""},
};
/* clang-format on */

const size_t bfly_train_option_count = BFLY_COUNT(bfly_train_option_table);

const char *const bfly_train_schedule_names[BFLY_SCHEDULE_COUNT] = {
    [BFLY_SCHEDULE_SINGLE] = "single",
    [BFLY_SCHEDULE_ROUND_ROBIN] = "round_robin",
    [BFLY_SCHEDULE_RANDOM] = "random",
    [BFLY_SCHEDULE_BALANCED] = "balanced",
};
