/* Where a daemon listens: "unix:PATH" or "tcp:HOST:PORT", with an IPv6 host in brackets. */
#ifndef BFLY_PROTO_ADDRESS_H
#define BFLY_PROTO_ADDRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"

#define BFLY_SYSTEM_SOCKET "/run/bfly/bfly.sock"

enum {
    BFLY_ADDRESS_TEXT_SIZE = 272
};

typedef struct bfly_address {
    bool is_tcp;
    char path[108]; /* unix */
    char host[256]; /* tcp, without brackets */
    uint16_t port;  /* 0 lets a listener pick one */
} bfly_address;

/* A text that starts with '/' or '.' is a path too. A path too long for a socket is refused. */
bfly_status bfly_address_parse(const char *text, bfly_address *address, bfly_error *error);

void bfly_address_format(const bfly_address *address, char text[BFLY_ADDRESS_TEXT_SIZE]);

/* The user's socket, $XDG_RUNTIME_DIR/bfly/bfly.sock. False if that variable is not usable. */
bool bfly_address_of_user(bfly_address *address);

#endif
