/* The library's reports, in words and tables. */
#include <math.h>
#include <string.h>

#include "client/cli/jobs/jobs.h"
#include "core/base/model_name.h"

static bool has_number(const json_t *object, const char *key)
{
    return json_is_number(json_object_get(object, key));
}

static void print_transform_errors(const json_t *row)
{
    static const char *const keys[] = {"forward_error", "inverse_error", "round_trip_error"};
    for (size_t i = 0; i < BFLY_COUNT(keys); i++) {
        if (has_number(row, keys[i]))
            printf("  %10.3g", number_at(row, keys[i]));
        else
            printf("  %10s", "-");
    }
}

static void print_delays(const json_t *delays)
{
    size_t count = 0;
    double least = INFINITY;
    double most = -INFINITY;
    for (size_t i = 0; i < json_array_size(delays); i++) {
        const json_t *pair = json_array_get(delays, i);
        if (!is_true_at(pair, "found"))
            continue;
        count += number_at(pair, "samples") != 0;
        least = fmin(least, 1000 * number_at(pair, "seconds"));
        most = fmax(most, 1000 * number_at(pair, "seconds"));
    }
    if (count && least == most)
        printf("Removed a delay of %.4g ms within pairs.\n", most);
    else if (count)
        printf("Removed delays of %.4g to %.4g ms within pairs.\n", least, most);
}

/* `which` goes before "audio". */
static void print_audio_errors(const json_t *report, const char *which)
{
    print_delays(json_object_get(report, "delays"));
    printf("Mean log-mel error on %.1f s of %saudio", number_at(report, "held_out_seconds"), which);
    size_t microphone_count = json_array_size(json_object_get(report, "microphones"));
    if (microphone_count)
        printf(" through %zu simulated microphones", microphone_count);
    printf(": ");
    if (has_number(report, "held_out_error"))
        printf("%.3g dB", number_at(report, "held_out_error"));
    else
        printf("not finite");
    if (has_number(report, "no_model_error"))
        printf(", against %.3g dB with no model", number_at(report, "no_model_error"));
    double cut = number_at(report, "error_cut");
    if (cut != 0)
        printf(": %.1f%% %s", 100 * fabs(cut), cut > 0 ? "less" : "more");
    puts(".");
    if (has_number(report, "explained_error"))
        printf("With no model, %.1f dB is from a fixed filter, which can be corrected, and %.1f dB "
               "is not.\n",
               number_at(report, "explained_error"), number_at(report, "unexplained_error"));
    if (has_number(report, "clean_change"))
        printf("It moves the clean audio by %.2g dB.\n", number_at(report, "clean_change"));
}

/* The phases of one model, or the sizes and schedules that `multi` compares. */
static void print_table(const json_t *rows, const char *label)
{
    bool has_sizes = has_number(json_array_get(rows, 0), "n_fft");
    printf("%s%-11s  %9s  %10s  %10s  %10s\n", has_sizes ? " n-fft  " : "", label, "steps",
           "forward", "inverse", "round trip");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (has_sizes)
            printf("%6.0f  ", number_at(row, "n_fft"));
        printf("%-11s  %9.0f", text_at(row, label), number_at(row, "steps"));
        print_transform_errors(row);
        printf("%s%s\n", is_true_at(row, "converged") ? "  converged" : "",
               is_true_at(row, "best") ? "  best" : "");
    }
}

static void print_result(const json_t *result, bool held_out, bool in_decibels)
{
    bool activated = is_true_at(result, "activated");
    printf("Stored %s%s@%.0f (%.*s)", activated ? "and activated " : "", text_at(result, "name"),
           number_at(result, "version"), BFLY_MIN_HASH_PREFIX, text_at(result, "hash"));
    if (!is_true_at(result, "final"))
        printf(" at step %.0f", number_at(result, "step"));
    if (held_out && has_number(result, "error"))
        printf(", with a held-out error of %.3g%s", number_at(result, "error"),
               in_decibels ? " dB" : "");
    puts(".");
    if (!activated)
        printf("It was not activated: %s. To serve it: bfly model activate %s@%.0f\n",
               text_at(result, "reason"), text_at(result, "name"), number_at(result, "version"));
}

void job_print_outcome(const json_t *job)
{
    const json_t *report = json_object_get(job, "report");
    const json_t *notes = json_object_get(job, "notes");
    const json_t *results = json_object_get(job, "results");
    const json_t *phases = json_object_get(report, "phases");
    const json_t *comparison = json_object_get(report, "comparison");
    for (size_t i = 0; i < json_array_size(notes); i++) {
        char note[sizeof(bfly_error)];
        bfly_text_copy(note, sizeof note, json_string_value(json_array_get(notes, i)));
        bfly_text_clean(note);
        printf("Note: %s\n", note);
    }
    if (has_number(report, "held_out_seconds") && has_number(report, "held_out_error"))
        print_audio_errors(report, "held-out ");
    if (has_number(report, "columns") && has_number(report, "held_out_error"))
        printf("Gathered %.0f columns over %.0f frames of %.0f recordings.\n",
               number_at(report, "columns"), number_at(report, "frames"),
               number_at(report, "recordings"));
    if (has_number(report, "butterflies"))
        printf("Closed %.0f of %.0f butterflies.\n", number_at(report, "closed"),
               number_at(report, "butterflies"));
    if (json_array_size(phases) > 1)
        print_table(phases, "phase");
    if (json_array_size(comparison) > 0)
        print_table(comparison, "schedule");
    for (size_t i = 0; i < json_array_size(results); i++)
        print_result(json_array_get(results, i), !has_number(report, "columns"),
                     strcmp(text_at(job, "error_unit"), "dB") == 0);
}

void evaluation_print(const json_t *measurements)
{
    if (has_number(measurements, "held_out_seconds")) {
        print_audio_errors(measurements, "");
        const json_t *bands = json_object_get(measurements, "unrecovered_bands");
        for (size_t i = 0; i < json_array_size(bands); i++) {
            const json_t *run = json_array_get(bands, i);
            printf("Not recovered: %.0f to %.0f Hz, with an error of %.3g dB.\n",
                   number_at(run, "low_hz"), number_at(run, "high_hz"), number_at(run, "error"));
        }
        return;
    }
    printf("Relative errors, against FFTW:\n  %10s  %10s  %10s\n", "forward", "inverse",
           "round trip");
    print_transform_errors(measurements);
    putchar('\n');
}
