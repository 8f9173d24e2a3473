/* A fresh state directory for each test, and short ways to use the store on it. */
#ifndef BFLY_TESTS_UNIT_STORE_FIXTURE_H
#define BFLY_TESTS_UNIT_STORE_FIXTURE_H

#include "daemon/store/store.h"
#include "tests/unit/runner.h"

extern char state_directory[256]; /* not yet created when a test starts */
extern store *models;             /* NULL until reopen() */

void use_state_directory(TCase *tests);
void reopen(store_mode mode);

/* The path of something in the state directory, until the next call. */
const char *state_path(const char *relative);
const char *checkpoint_path(const store_version *version);
int count_checkpoint_files(void);
void write_file(const char *path, const char *text);

/* A small model, different for each `tag`, valid until the next call. */
bfly_checkpoint tagged_checkpoint(int tag);

store_version add(const char *name, int tag, unsigned flags);
bfly_status try_find(const char *text, store_version *found);
store_version find(const char *text);
bfly_status try_delete(const char *text);

/* Reads a version, giving the tag that it was made with. */
bfly_status try_read(const store_version *version, int *tag);
int tag_of(const char *text);

/* Such as "1p 2! 4*", for versions that are pinned, disabled and active. */
const char *summary(const char *name);

#endif
