/* The one error convention: a function that can fail returns a bfly_status and takes a
 * bfly_error last. Everything here may be called from any thread. */
#ifndef BFLY_CORE_BASE_STATUS_H
#define BFLY_CORE_BASE_STATUS_H

#include <stddef.h>

#include <bfly/types.h>

#define BFLY_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BFLY_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BFLY_MAX(a, b) ((a) > (b) ? (a) : (b))
#define BFLY_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

static inline size_t bfly_round_up(size_t value, size_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

enum {
    BFLY_STATUS_COUNT = BFLY_SYSTEM + 1
};

/* Fills `error` (which may be NULL) and evaluates to `status`. A macro, so that static analysis
 * sees that a failure is never BFLY_OK. Arguments may point into `error` itself, to add context:
 *     return BFLY_FAIL(error, error->status, "%s: %s", path, error->message); */
#define BFLY_FAIL(error, status, ...) (bfly_error_set(error, status, __VA_ARGS__), (status))

/* BFLY_SYSTEM, with the text of errno after the message. */
#define BFLY_FAIL_ERRNO(error, ...) (bfly_error_set_errno(error, __VA_ARGS__), BFLY_SYSTEM)

#define BFLY_FAIL_MEMORY(error) BFLY_FAIL(error, BFLY_SYSTEM, "out of memory")

/* Returns the status of `call` if it failed. For functions that have nothing to clean up. */
#define BFLY_TRY(call)                                                                             \
    do {                                                                                           \
        bfly_status try_status = (call);                                                           \
        if (try_status != BFLY_OK)                                                                 \
            return try_status;                                                                     \
    } while (0)

void bfly_error_set(bfly_error *error, bfly_status status, const char *format, ...) BFLY_PRINTF(3);
void bfly_error_set_errno(bfly_error *error, const char *format, ...) BFLY_PRINTF(2);

/* A lower-case word for logs and metrics, such as "too_large". */
const char *bfly_status_word(bfly_status status);

/* Replaces control characters and bytes that are not UTF-8 with '?', so that a peer's text cannot
 * forge a log line, drive a terminal or break a protobuf string. */
void bfly_text_clean(char *text);

/* Copies as much of `text` as fits, always terminated. NULL copies as empty. */
void bfly_text_copy(char *target, size_t capacity, const char *text);

#endif
