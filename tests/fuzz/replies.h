/* What must hold for any header, and for any reply of the daemon's. For messages.c. */
#ifndef BFLY_TESTS_FUZZ_REPLIES_H
#define BFLY_TESTS_FUZZ_REPLIES_H

#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"

/* Our codec and nanopb must read these bytes alike, as a request and as a reply. */
void check_codecs_agree(fuzz_bytes header);

/* Returns its id. */
uint64_t check_reply(fuzz_bytes header, fuzz_bytes payload);

#endif
