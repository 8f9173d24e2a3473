/* Finds the known word that a mistyped one was most likely meant to be. */
#ifndef BFLY_CLIENT_CLI_SUGGEST_H
#define BFLY_CLIENT_CLI_SUGGEST_H

#include <stddef.h>

typedef struct suggestion {
    const char *typed;
    const char *prefix; /* put before the word, such as "--" */
    size_t distance;
    char text[96]; /* "; did you mean WORD?", or empty while nothing is close */
} suggestion;

void suggestion_consider(suggestion *best, const char *known);

#endif
