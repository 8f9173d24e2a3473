/* A job's report, and a model's training record. A record is part of its model's bytes, so it says
 * nothing of times, devices or interruptions. */
#include <math.h>

#include "core/train/run.h"

json_t *bfly_json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* Enough digits for any option that a person typed, and few enough to print it as typed. */
static char *dump(json_t *object)
{
    char *text = json_dumps(object, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(object);
    return text;
}

bfly_status bfly_json_finish(json_t *object, char **json, bfly_error *error)
{
    *json = dump(object);
    return *json ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

/* Consumes both, and gives NULL if either is. */
static json_t *join(json_t *object, json_t *more)
{
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *bfly_train_describe(const bfly_train_run *run)
{
    const bfly_train_options *options = run->options;
    bool audio = bfly_train_kind_takes_audio(options->kind);
    char front_end[BFLY_SETTINGS_TEXT_SIZE];
    if (audio)
        bfly_settings_format(&options->front_end, front_end);
    return json_pack("{ss so ss*}", "kind", bfly_train_kind_table[options->kind].name, "options",
                     bfly_train_options_to_json(options), "front_end", audio ? front_end : NULL);
}

static json_t *summarise(const bfly_train_run *run, double held_out_error)
{
    json_t *outcome = json_pack("{sI so so ss}", "steps", (json_int_t)run->progress.step, "loss",
                                bfly_json_number(run->progress.loss), "held_out_error",
                                bfly_json_number(held_out_error), "error_unit",
                                bfly_train_kind_table[run->options->kind].error_unit);
    return join(join(bfly_train_describe(run), outcome), run->recipe->results(run->work));
}

char *bfly_train_record(const bfly_train_run *run, double held_out_error)
{
    return dump(summarise(run, held_out_error));
}

json_t *bfly_run_report(const bfly_train_run *run)
{
    double worst = NAN;
    for (int32_t i = 0; i < run->options->size_count; i++)
        worst = fmax(worst, run->final_errors[i]);
    json_t *device =
        json_pack("{ss ss}", "device", run->device->name, "device_detail", run->device->detail);
    json_t *report = join(summarise(run, worst), device);
    return run->recipe->findings ? join(report, run->recipe->findings(run->work)) : report;
}
