/* Finds the known word that a mistyped one was most likely meant to be. */
#ifndef BFLY_CORE_BASE_SUGGEST_H
#define BFLY_CORE_BASE_SUGGEST_H

#include <stddef.h>

typedef struct bfly_suggestion {
    const char *typed;
    const char *prefix; /* put before the word, such as "--" */
    size_t distance;
    char text[96]; /* "; did you mean WORD?", or empty while nothing is close */
} bfly_suggestion;

void bfly_suggestion_consider(bfly_suggestion *best, const char *known);

#endif
