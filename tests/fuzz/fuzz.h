/* What the fuzz targets share. Each defines fuzz_one(), which libFuzzer calls under scripts/fuzz,
 * and which replay.c calls on the files of corpus/ in the ordinary tests. */
#ifndef BFLY_TESTS_FUZZ_FUZZ_H
#define BFLY_TESTS_FUZZ_FUZZ_H

#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"

typedef struct fuzz_bytes {
    const uint8_t *data;
    size_t size;
} fuzz_bytes;

/* The working directory is an empty scratch folder at the first call, and is never changed. */
void fuzz_one(fuzz_bytes input);

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void fuzz_fail(const char *file, int line, const char *claim);

#define REQUIRE(claim) ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim))

/* The error that calls under ACCEPTS are to fill. */
extern bfly_error fuzz_error;

/* Whether `call` succeeds. A refusal must blame the input, in one line of printable text. */
#define ACCEPTS(call) (fuzz_error = (bfly_error){0}, fuzz_accepted((call), __FILE__, __LINE__))
bool fuzz_accepted(bfly_status status, const char *file, int line);

bool fuzz_is_printable(const char *text);

/* These take from the front of `input`. Past its end they give zero, or nothing. */
uint8_t fuzz_take_byte(fuzz_bytes *input);
fuzz_bytes fuzz_take(fuzz_bytes *input, size_t size);
fuzz_bytes fuzz_take_until(fuzz_bytes *input, uint8_t separator);

/* Up to the separator, terminated, and no larger than that. The caller frees it. */
char *fuzz_take_text(fuzz_bytes *input, uint8_t separator);

void fuzz_write_file(const char *path, fuzz_bytes content);

/* Removes a file, or a folder with all that is in it, if there is one. */
void fuzz_remove(const char *path);

#endif
