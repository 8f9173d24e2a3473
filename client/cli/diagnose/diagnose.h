/* Finds the settings that make a user's features from their audio.
 *
 * The front end (framing, window, bands) is searched for first. Whatever follows it is monotonic,
 * so the right front end is the one that puts each band's frames in the features' own order, and
 * the logarithm, scale and floors need not be known. Those are then solved for. Last, the daemon
 * computes the whole clip with the result, and only that comparison can declare a match.
 *
 * Everything here belongs to the main thread. */
#ifndef BFLY_CLIENT_CLI_DIAGNOSE_DIAGNOSE_H
#define BFLY_CLIENT_CLI_DIAGNOSE_DIAGNOSE_H

#include "client/cli/diagnose/comparison.h"
#include "client/cli/diagnose/evidence.h"

typedef struct finding {
    candidate found; /* without a view, there is none */
    const char *preset;
    char overrides[BFLY_SETTINGS_TEXT_SIZE];
    int64_t frames; /* that were compared; the features' others are padding */
    double largest_error, mean_error;
    double highest; /* of the features */
    double misfit;  /* the mean error beyond rounding, as a natural logarithm of energy */
    double demerit; /* weighs the misfit against the overrides */
    bool matches;
} finding;

/* Gives a match, or else the closest that there is. */
bfly_status diagnose(evidence *given, finding *best, bfly_error *error);

/* ---- Presets: presets.c ---- */

/* False if that row of bfly_preset_table is not for mel. */
bool preset_settings(size_t row, bfly_settings *settings);

/* Derives what follows from a change. False if the settings are not valid. */
bool settle_settings(bfly_settings *settings);

/* Writes the fewest overrides that make `wanted` of a preset, and returns their demerit: about one
 * for each, and a little more for long numbers. */
double find_overrides(const char *preset, const bfly_settings *wanted,
                      char text[BFLY_SETTINGS_TEXT_SIZE]);

/* No more than that, and quicker. */
double least_overrides(const bfly_settings *preset, const bfly_settings *wanted);

/* ---- Trials: trial.c ---- */

/* The audio's length at a rate. */
int64_t length_at(const evidence *given, int32_t rate);

/* Leaves only the front end, and a natural logarithm that hides nothing. */
void strip_compression(bfly_settings *settings);

/* `*reply` is NULL if the daemon refuses these settings. */
bfly_status trial_compute(evidence *given, const candidate *tried, int64_t sample_count,
                          bfly_reply **reply, bfly_error *error);

/* Sets its disorder, which is infinite if it cannot be judged. */
bfly_status trial_disorder(evidence *given, candidate *tried, bfly_error *error);

/* ---- Changes to try: moves.c ---- */

enum {
    MOST_CANDIDATES = 512
};

typedef struct candidate_list {
    candidate items[MOST_CANDIDATES];
    size_t count;
} candidate_list;

typedef void move_lister(const evidence *given, const candidate *from, candidate_list *list);

/* These add to the list. */
void list_seeds(const evidence *given, const feature_view *view, candidate_list *list);
move_lister list_usual_values; /* one change, to a value that people choose */
move_lister list_nudges;       /* one number, a little up or down */
move_lister list_leaps;        /* changes that may pay only after others have followed */

/* ---- What follows the front end: compression.c and verdict.c ---- */

/* Fills in `found` and `preset`, or leaves `fitted` alone if the two have nothing in common. */
bfly_status fit_compression(const comparison *pair, finding *fitted, bfly_error *error);

/* Completes a front end in each way that gives the features' length, and keeps what beats `best`.
 */
bfly_status judge_front_end(evidence *given, const candidate *front, finding *best,
                            bfly_error *error);

/* The same for each preset as it is. */
bfly_status judge_presets(evidence *given, finding *best, bfly_error *error);

/* Drops the overrides that make no difference to this audio. */
bfly_status simplify(evidence *given, finding *best, bfly_error *error);

#endif
