#include "core/base/suggest.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "core/base/status.h"

enum {
    LONGEST = 32
};

/* Insertions, deletions, changes and swaps of neighbours, ignoring case. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[LONGEST + 1][LONGEST + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t change = cost[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != b[j - 1]);
            cost[i][j] = BFLY_MIN(change, 1 + BFLY_MIN(cost[i - 1][j], cost[i][j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = BFLY_MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_length][b_length];
}

void bfly_suggestion_consider(bfly_suggestion *best, const char *known)
{
    size_t typed_length = strlen(best->typed);
    size_t known_length = strlen(known);
    if (typed_length > LONGEST || known_length > LONGEST)
        return;
    size_t allowed = 1 + typed_length / 5;
    size_t distance = edit_distance(best->typed, typed_length, known, known_length);
    if (typed_length >= 3 && strstr(known, best->typed))
        distance = BFLY_MIN(distance, allowed);
    if (distance <= allowed && (!*best->text || distance < best->distance)) {
        best->distance = distance;
        snprintf(best->text, sizeof best->text, "; did you mean %s%s?", best->prefix, known);
    }
}
