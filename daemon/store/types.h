/* The types of store.h, which the parts under it need too. */
#ifndef BFLY_DAEMON_STORE_TYPES_H
#define BFLY_DAEMON_STORE_TYPES_H

#include <stdbool.h>
#include <stdint.h>

#include "core/base/checkpoint.h"
#include "core/base/model_name.h"

typedef struct store store;

/* Any number of processes may read a directory, but only the holder of its lock changes it. */
typedef enum store_mode {
    /* Creates the directory and takes the lock at once. BFLY_CONFLICT names another holder. */
    STORE_OWNER,
    /* For private daemons. Creates nothing, reads a missing directory as empty, and sees what
     * others change. Its first change takes the lock, which it then keeps: it waits a few seconds
     * for another private daemon, and otherwise fails with BFLY_CONFLICT, naming the holder. */
    STORE_SHARED,
} store_mode;

/* A copy of one row of the catalog. */
typedef struct store_version {
    char name[BFLY_MAX_MODEL_NAME + 1];
    char hash[BFLY_HASH_TEXT_SIZE]; /* of the packed encoding */
    uint32_t version;               /* from 1, and never reused for this name */
    int32_t n_fft;
    uint64_t size;   /* bytes */
    int64_t created; /* seconds since 1970 */
    char purpose[32];
    bool active;
    bool pinned;
    bool disabled; /* its file failed its hash when last read */
} store_version;

#endif
