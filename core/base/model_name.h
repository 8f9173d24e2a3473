/* How a request names a model: NAME, NAME@VERSION, NAME@HASH, or @HASH for an uploaded one. */
#ifndef BFLY_CORE_BASE_MODEL_NAME_H
#define BFLY_CORE_BASE_MODEL_NAME_H

#include <stdint.h>

#include "core/base/hash.h"
#include "core/base/limits.h"
#include "core/base/status.h"

enum {
    BFLY_MIN_HASH_PREFIX = 12 /* longer than any version number, so the two cannot be confused */
};

/* With neither a version nor a hash, it follows the active version. */
typedef struct bfly_model_name {
    char name[BFLY_MAX_MODEL_NAME + 1]; /* empty only with a whole hash */
    uint32_t version;                   /* from 1; 0 if not given */
    char hash[BFLY_HASH_TEXT_SIZE];     /* all of it or a prefix; empty if not given */
} bfly_model_name;

/* A name is ASCII letters, digits, '.', '_' and '-', and starts with a letter or digit. */
bfly_status bfly_model_name_check(const char *name, bfly_error *error);

/* Zeroes all of `parsed` first, so memcmp compares the results. */
bfly_status bfly_model_name_parse(const char *text, bfly_model_name *parsed, bfly_error *error);

#endif
