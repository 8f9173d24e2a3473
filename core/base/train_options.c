/* From what a request says to concrete, valid training options. */
#include "core/base/train_options.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "core/base/settings_text.h"

bfly_status bfly_train_kind_find(const char *name, bfly_train_kind *kind, bfly_error *error)
{
    char names[128] = "";
    for (*kind = 0; *kind < BFLY_TRAIN_KIND_COUNT; (*kind)++) {
        const char *known = bfly_train_kind_table[*kind].name;
        if (name && strcasecmp(name, known) == 0)
            return BFLY_OK;
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s%s", length ? ", " : "", known);
    }
    return BFLY_FAIL(error, BFLY_INVALID, "there is no training \"%.64s\"; the kinds are %s",
                     name ? name : "", names);
}

static const bfly_train_option *option_of(const bfly_train_options *options, const void *field)
{
    const bfly_train_option *option = bfly_train_option_table;
    while ((const char *)options + option->offset != field)
        option++;
    return option;
}

bool bfly_train_option_given(const bfly_train_options *options, const void *field)
{
    return options->given >> (option_of(options, field) - bfly_train_option_table) & 1;
}

static bfly_status derive_start(bfly_train_options *options, bfly_error *error)
{
    static const char noisy[] = "noisy:";
    int word = bfly_word_index("random|exact|noisy", options->init);
    bool has_sigma = strncasecmp(options->init, noisy, strlen(noisy)) == 0;
    options->start = word >= 0   ? (enum bfly_train_start)word
                     : has_sigma ? BFLY_START_NOISY
                                 : BFLY_START_MODEL;
    if (options->start != BFLY_START_NOISY ||
        (has_sigma && bfly_parse_number(options->init + strlen(noisy), &options->start_sigma) &&
         options->start_sigma >= 0 && options->start_sigma <= 100))
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "a noisy start is written noisy:SIGMA, from 0 to 100 radians, not \"%.64s\"",
                     options->init);
}

/* The defaults depend on the start, which is itself an option: so the request is read twice. */
static bfly_status gather(const char *text, bfly_train_options *options, char *settings,
                          bfly_error *error)
{
    const bfly_train_kind_row *kind = &bfly_train_kind_table[options->kind];
    for (size_t row = 0; row < bfly_train_option_count; row++) {
        const bfly_train_option *option = &bfly_train_option_table[row];
        if (option->fallback[0])
            BFLY_TRY(bfly_train_option_parse(option, option->fallback, options, error));
    }
    BFLY_TRY(bfly_train_options_parse(kind->defaults, options, NULL, error));
    BFLY_TRY(bfly_train_options_parse(text, options, settings, error));
    BFLY_TRY(derive_start(options, error));
    if (options->start != BFLY_START_RANDOM || bfly_train_kind_takes_audio(options->kind))
        return BFLY_OK;

    options->steps = BFLY_TRAIN_AUTO;
    BFLY_TRY(bfly_train_options_parse(kind->from_random, options, NULL, error));
    BFLY_TRY(bfly_train_options_parse(text, options, settings, error));
    /* The recipe scales plain descent's rate to each stage, where 1 is about the best. */
    if (options->optimizer == BFLY_OPTIMIZER_SGD && !bfly_train_option_given(options, &options->lr))
        options->lr = 1;
    return BFLY_OK;
}

static bool is_power_of_two(int32_t value)
{
    return (value & (value - 1)) == 0;
}

/* Appends `value` to a list, unless it is there already. */
static void add_once(int32_t *list, int32_t *count, int32_t value)
{
    for (int32_t i = 0; i < *count; i++)
        if (list[i] == value)
            return;
    list[(*count)++] = value;
}

static bfly_status derive_sizes(bfly_train_options *options, bfly_error *error)
{
    char copy[BFLY_TRAIN_VALUE_SIZE];
    bfly_text_copy(copy, sizeof copy, options->sizes_text);
    options->n_fft = 0;
    for (char *rest = copy, *word = NULL; (word = strsep(&rest, ","));) {
        double size = 0;
        if (!bfly_parse_number(word, &size) ||
            !(size >= BFLY_MIN_N_FFT && size <= BFLY_MAX_N_FFT) || size != floor(size) ||
            !is_power_of_two((int32_t)size))
            return BFLY_FAIL(error, BFLY_INVALID,
                             "sizes must be powers of two from %d to %d, not \"%.64s\"",
                             BFLY_MIN_N_FFT, BFLY_MAX_N_FFT, word);
        if (options->size_count == BFLY_MAX_TRAINING_SIZES)
            return BFLY_FAIL(error, BFLY_TOO_LARGE, "one job takes at most %d sizes",
                             BFLY_MAX_TRAINING_SIZES);
        add_once(options->sizes, &options->size_count, (int32_t)size);
        options->n_fft = BFLY_MAX(options->n_fft, (int32_t)size);
    }
    return BFLY_OK;
}

static bfly_status derive_schedules(bfly_train_options *options, bfly_error *error)
{
    char copy[BFLY_TRAIN_VALUE_SIZE];
    bfly_text_copy(copy, sizeof copy, options->schedules_text);
    for (char *rest = copy, *word = NULL; (word = strsep(&rest, ","));) {
        const char *name = bfly_word_index("round-robin|rr", word) < 0 ? word : "round_robin";
        bool known = false;
        for (int32_t schedule = 0; schedule < BFLY_SCHEDULE_COUNT; schedule++) {
            if (strcasecmp(name, "all") != 0 &&
                strcasecmp(name, bfly_train_schedule_names[schedule]) != 0)
                continue;
            add_once(options->schedules, &options->schedule_count, schedule);
            known = true;
        }
        if (!known)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "there is no schedule \"%.64s\"; the schedules are single, "
                             "round_robin, random and balanced",
                             word);
    }
    return BFLY_OK;
}

static bfly_status derive_multi(bfly_train_options *options, int32_t start_n_fft, bfly_error *error)
{
    if (start_n_fft && !bfly_train_option_given(options, options->sizes_text))
        snprintf(options->sizes_text, sizeof options->sizes_text, "%d", start_n_fft);
    BFLY_TRY(derive_sizes(options, error));
    if (start_n_fft && options->size_count > 1)
        return BFLY_FAIL(error, BFLY_INVALID, "a model has one size, so it cannot start %d sizes",
                         options->size_count);
    return derive_schedules(options, error);
}

static bfly_status derive_phases(bfly_train_options *options, bfly_error *error)
{
    int32_t *const phases[] = {&options->encoder_steps, &options->decoder_steps,
                               &options->joint_steps};
    for (size_t i = 0; i < BFLY_COUNT(phases); i++)
        if (!bfly_train_option_given(options, phases[i]))
            *phases[i] = options->steps;
    if (!options->encoder_steps && !options->decoder_steps && !options->joint_steps)
        return BFLY_FAIL(error, BFLY_INVALID, "at least one phase needs some steps");
    return BFLY_OK;
}

static bfly_status derive_front_end(const bfly_train_request *request, char *settings,
                                    bfly_train_options *options, bfly_error *error)
{
    size_t length = strlen(settings);
    if (bfly_train_option_given(options, &options->n_fft))
        snprintf(settings + length, BFLY_TRAIN_TEXT_SIZE - length, " n-fft=%d", options->n_fft);
    bfly_settings_request front_end = {
        .outputs = BFLY_MEL,
        .preset = options->preset,
        .overrides = settings,
        .model_front_end = request->start_front_end,
        .model_n_fft = request->start_n_fft,
        .model_tables = request->start_tables,
    };
    bool gathers = options->kind == BFLY_TRAIN_CMVN;
    if (gathers && strcasestr(settings, "statistics=supplied"))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "cmvn gathers statistics, and takes none; to store a file of them, use "
                         "bfly model create");
    if (gathers) /* Any that the start has are replaced, so they need not fit. */
        front_end.model_tables.statistics = 0;
    bool equalizes = options->kind == BFLY_TRAIN_EQUALIZE;
    if (equalizes)
        front_end.model_tables.equalizer = 0;
    BFLY_TRY(bfly_settings_resolve(&front_end, &options->front_end, error));
    if (equalizes && options->front_end.log == BFLY_LOG_NONE)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "an equaliser needs a front end with a log, and this one has none");
    options->front_end.equalize |= equalizes;
    if (gathers)
        options->front_end.statistics = BFLY_STATISTICS_SUPPLIED;
    options->n_fft = options->front_end.n_fft;
    return BFLY_OK;
}

static bfly_status check_audio_kind(const bfly_train_options *options, bfly_error *error)
{
    if (options->kind == BFLY_TRAIN_PRUNE && options->max_error == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "prune needs a budget: a max-error above 0 dB");
    bool disturbs = options->start == BFLY_START_RANDOM || options->start == BFLY_START_NOISY;
    if (disturbs && bfly_train_kind_makes_table(options->kind))
        return BFLY_FAIL(error, BFLY_INVALID, "%s starts from exact or a model, not init=%s",
                         bfly_train_kind_table[options->kind].name, options->init);
    if (disturbs)
        return options->twiddles ? BFLY_OK
                                 : BFLY_FAIL(error, BFLY_INVALID,
                                             "init=%s disturbs the twiddles, but they are not "
                                             "trained; add --twiddles, or start from exact",
                                             options->init);
    return BFLY_OK;
}

static bfly_status check_size(const bfly_train_options *options, int32_t start_n_fft,
                              bfly_error *error)
{
    if (start_n_fft && start_n_fft != options->n_fft)
        return BFLY_FAIL(error, BFLY_INVALID, "the model %s is for n-fft=%d, but the job has %d",
                         options->init, start_n_fft, options->n_fft);
    if (bfly_train_kind_makes_table(options->kind))
        return BFLY_OK;
    if ((options->kind != BFLY_TRAIN_CALIBRATE || options->twiddles) &&
        !is_power_of_two(options->n_fft))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "twiddles and gates need n-fft to be a power of two, not %d",
                         options->n_fft);
    if ((int64_t)options->batch * options->n_fft > BFLY_MAX_TRAINING_VALUES)
        return BFLY_FAIL(
            error, BFLY_TOO_LARGE, "batch x n-fft is limited to %d, so at n-fft=%d the batch to %d",
            BFLY_MAX_TRAINING_VALUES, options->n_fft, BFLY_MAX_TRAINING_VALUES / options->n_fft);
    return BFLY_OK;
}

bfly_status bfly_train_options_resolve(const bfly_train_request *request,
                                       bfly_train_options *options, bfly_error *error)
{
    char settings[BFLY_TRAIN_TEXT_SIZE] = "";
    memset(options, 0, sizeof *options);
    BFLY_TRY(bfly_train_kind_find(request->kind, &options->kind, error));
    BFLY_TRY(gather(request->options, options, settings, error));
    if (request->start_n_fft && !bfly_train_option_given(options, &options->n_fft))
        options->n_fft = request->start_n_fft;

    bool has_tables = bfly_has_tables(&request->start_tables);
    if (has_tables && !bfly_train_kind_takes_audio(options->kind))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the model %s has tables, which %s has no use for; start from one without",
                         options->init, bfly_train_kind_table[options->kind].name);
    if (options->kind == BFLY_TRAIN_PHASED)
        BFLY_TRY(derive_phases(options, error));
    if (bfly_train_kind_takes_audio(options->kind)) {
        BFLY_TRY(check_audio_kind(options, error));
        bool unseen = options->start == BFLY_START_MODEL && !request->start_n_fft && !has_tables;
        if (unseen && (!options->preset[0] || strcasestr(settings, "=supplied")))
            return BFLY_OK; /* The front end depends on the model. */
        BFLY_TRY(derive_front_end(request, settings, options, error));
    }
    if (options->kind == BFLY_TRAIN_MULTI)
        BFLY_TRY(derive_multi(options, request->start_n_fft, error));
    else
        add_once(options->sizes, &options->size_count, options->n_fft);
    return check_size(options, request->start_n_fft, error);
}
