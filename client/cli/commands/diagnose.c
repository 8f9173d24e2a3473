#include "client/cli/diagnose/diagnose.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/daemon.h"
#include "client/cli/print.h"

static const double near_misfit = 0.25; /* about 1 dB */

static void put_quoted(FILE *target, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+,-./:=@_";
    bool is_plain = word[strspn(word, plain)] == '\0';
    fputs(is_plain ? " " : " '", target);
    fputs(word[0] == '-' && word[1] ? "./" : "", target);
    for (; *word; word++)
        fprintf(target, *word == '\'' ? "'\\%c'" : "%c", *word);
    fputs(is_plain ? "" : "'", target);
}

static void put_override(FILE *target, const char *name, const char *value)
{
    if (strcmp(value, "on") == 0 || strcmp(value, "off") == 0)
        fprintf(target, " --%s%s", strcmp(value, "on") == 0 ? "" : "no-", name);
    else
        fprintf(target, " --%s %s", name, value);
}

/* The caller frees it. NULL if there is no memory. */
static char *command_line(const invocation *run, const finding *best, json_t *overrides)
{
    static const flag_id repeated[] = {FLAG_RAW, FLAG_RATE, FLAG_CHANNELS};
    char *text = NULL;
    size_t size = 0;
    FILE *line = open_memstream(&text, &size);
    if (!line)
        return NULL;
    fputs("bfly mel", line);
    put_quoted(line, run->operands[0]);
    for (size_t i = 0; i < BFLY_COUNT(repeated); i++)
        if (run->texts[repeated[i]])
            put_override(line, flag_table[repeated[i]].name, run->texts[repeated[i]]);
    if (best->found.channel)
        fprintf(line, " --channel %" PRIu32, best->found.channel - 1);
    put_override(line, "preset", best->preset->name);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (overrides, name, value) {
        put_override(line, name, json_string_value(value));
    }
    fprintf(line, "%s -o bfly.npy", best->found.view->matrix->transposed ? " --transpose" : "");
    fclose(line);
    return text;
}

static json_t *notes_on(const evidence *given, const finding *best)
{
    const bfly_settings *settings = &best->found.settings;
    int64_t padding = best->found.view->matrix->rows - best->rows;
    json_t *notes = json_array();
    if (given->batch > 1)
        json_array_append_new(notes, json_sprintf("Only the first of the batch's %" PRIu64
                                                  " items was compared.",
                                                  given->batch));
    if (padding > 0)
        json_array_append_new(
            notes, json_sprintf("The features end in %" PRId64
                                " constant frame%s of padding, which this command does not add.",
                                padding, padding > 1 ? "s" : ""));
    int64_t length = length_at(given, settings->rate);
    if ((settings->pad_to && settings->pad_to < length) ||
        (settings->frames_to && settings->frames_to < bfly_frame_count(settings, length)))
        json_array_append_new(notes,
                              json_string("The features cover only the start of the audio."));
    if (best->highest == 0)
        json_array_append_new(notes,
                              json_string("The features peak at 0, as after librosa's ref=np.max, "
                                          "so this level holds for this clip alone."));
    if (best->matches || best->misfit > near_misfit)
        return notes;
    if (settings->rate != (int32_t)given->audio.rate)
        json_array_append_new(
            notes,
            json_sprintf("Resamplers differ: try audio that is already at %d Hz.", settings->rate));
    json_array_append_new(
        notes, json_string("Dither or augmentation would leave such an error: try with them off."));
    return notes;
}

static json_t *finding_json(const evidence *given, const finding *best, json_t *rivals)
{
    json_t *overrides = json_from_settings(best->overrides);
    char *command = command_line(given->run, best, overrides);
    json_t *json = json_pack("{sb sb sO ss so sb so sf sf sI so}", "match", best->matches,
                             "certain", best->matches && json_array_size(rivals) == 0, "rivals",
                             rivals, "preset", best->preset->name, "overrides", overrides,
                             "transpose", best->found.view->matrix->transposed, "command",
                             command ? json_from_text(command) : NULL, "largest_error",
                             best->largest_error, "mean_error", best->mean_error, "frames",
                             (json_int_t)best->rows, "notes", notes_on(given, best));
    free(command);
    return json;
}

static void print_finding(const finding *best, const json_t *json)
{
    const json_t *rivals = json_object_get(json, "rivals");
    const char *verdict = json_array_size(rivals)      ? "Fits, but this audio cannot confirm it:"
                          : best->matches              ? "Match:"
                          : best->misfit < near_misfit ? "No match. This comes close:"
                                                       : "No match. The closest is far off:";
    printf("%s %s%s%s\n\n    %s\n\n", verdict, best->preset->name, *best->overrides ? " with " : "",
           best->overrides, text_at(json, "command"));
    printf("Over %" PRId64 " frames of %d values, the error is %.2g on average and %.2g at most.\n",
           best->rows, best->found.view->matrix->columns, best->mean_error, best->largest_error);
    for (size_t i = 0; i < json_array_size(rivals); i++) {
        const json_t *rival = json_array_get(rivals, i);
        printf("It cannot tell %s from %s. That needs %s.\n", text_at(rival, "found"),
               text_at(rival, "rival"), text_at(rival, "needs"));
    }
    const json_t *notes = json_object_get(json, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        puts(json_string_value(json_array_get(notes, i)));
}

static bfly_status report(const evidence *given, const finding *best, json_t *rivals,
                          bfly_error *error)
{
    const invocation *run = given->run;
    json_t *json =
        best->found.view ? finding_json(given, best, rivals) : json_pack("{sb}", "match", false);
    if (run->texts[FLAG_JSON] || !json) {
        BFLY_TRY(print_json(json, error));
    } else {
        if (best->found.view)
            print_finding(best, json);
        json_decref(json);
    }
    fflush(stdout);
    if (best->matches)
        return BFLY_OK;
    bool is_near = best->found.view && best->misfit < near_misfit;
    return BFLY_FAIL(error, BFLY_NOT_FOUND, "nothing matches %s%s", run->operands[1],
                     is_near ? "" : "; are these mel features of this very audio?");
}

static bfly_status run_diagnose(invocation *run, bfly_error *error)
{
    /* Thousands of plans would push those in use out of a shared daemon's cache. */
    const char *variable = getenv("BFLY_CONNECT");
    if (!run->texts[FLAG_CONNECT] && !(variable && *variable))
        run->texts[FLAG_PRIVATE] = "";
    evidence given;
    finding best;
    bfly_status status = evidence_load(&given, run, error);
    if (status == BFLY_OK)
        status = daemon_connect(run, DAEMON_ANY, error);
    if (status == BFLY_OK)
        status = diagnose(&given, &best, error);
    json_t *rivals = json_array();
    if (status == BFLY_OK && best.matches)
        status = list_rivals(&given, &best, rivals, error);
    if (status == BFLY_OK)
        status = report(&given, &best, rivals, error);
    json_decref(rivals);
    evidence_clear(&given);
    return status;
}

const command_definition diagnose_command = {
    .name = "diagnose",
    .synopsis = "AUDIO FEATURES.npy",
    .summary = "Find the preset and overrides that reproduce another pipeline's features",
    .example = "bfly diagnose speech.wav theirs.npy",
    .least_operands = 2,
    .most_operands = 2,
    .flags = FLAG_BIT(RAW) | FLAG_BIT(RATE) | FLAG_BIT(CHANNELS),
    .run = run_diagnose,
};
