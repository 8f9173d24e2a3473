/* A faster way through the two messages that live calls send all day: Push and Pushed.
 *
 * nanopb walks a message's description for every field, three times over when it encodes one that
 * is nested. With a hundred chunks in a message, that took longer than computing their frames. So
 * the chunks' numbers are read and written here, and everything else is still left to nanopb. The
 * bytes are the same. Private to wire.c. */
#ifndef BFLY_PROTO_PUSH_CODEC_H
#define BFLY_PROTO_PUSH_CODEC_H

#include <stddef.h>
#include <stdint.h>

#include "proto/bfly.pb.h"

/* Each writes a whole header, and returns its end. The reply has only an id and its body. */
uint8_t *bfly_push_write(const bfly_v1_Request *request, uint8_t *out);
uint8_t *bfly_pushed_write(const bfly_v1_Reply *reply, uint8_t *out);

/* Each reads a whole header, whatever its body. NULL, or else what is wrong. */
const char *bfly_request_read(const uint8_t *bytes, size_t size, bfly_v1_Request *request);
const char *bfly_reply_read(const uint8_t *bytes, size_t size, bfly_v1_Reply *reply);

#endif
