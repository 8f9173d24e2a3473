/* Getting a socket to a daemon: by its address, or by starting a private one. Sockets are
 * non-blocking, and are closed on exec. Any thread may call these. */
#ifndef BFLY_CLIENT_LIB_DIAL_H
#define BFLY_CLIENT_LIB_DIAL_H

#include <sys/types.h>

#include "proto/address.h"

/* BFLY_NOT_FOUND if nothing listens at a Unix socket, BFLY_DENIED if it is not ours to use, and
 * otherwise BFLY_UNAVAILABLE. */
bfly_status bfly_dial(const bfly_address *address, int64_t deadline, int *descriptor,
                      bfly_error *error);

/* `program` and `state_directory` may be NULL. */
bfly_status bfly_private_start(const char *program, const char *state_directory, int *descriptor,
                               pid_t *process, bfly_error *error);

/* Waits for a private daemon whose socket has been shut, and kills one that does not end. */
void bfly_private_reap(pid_t process);

#endif
