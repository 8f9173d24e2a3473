/* Replacing a client's connection. The new one is made ready before the old one is given up, so a
 * failure changes nothing. Each call makes one attempt; retry.h repeats them. */
#ifndef BFLY_CLIENT_LIB_RECONNECT_H
#define BFLY_CLIENT_LIB_RECONNECT_H

#include "client/lib/client.h"

/* Makes the descriptor that outlives connections. From then on the client may reconnect. */
bfly_status bfly_reconnect_enable(bfly_client *client, bfly_error *error);

/* Whether the connection is lost, or is going away and has no open stream that needs it. */
bool bfly_reconnect_is_due(const bfly_client *client);

/* To be called before new work is sent. */
bfly_status bfly_reconnect_if_due(bfly_client *client, bfly_error *error);

/* Waits for what is unanswered, and reconnects. This breaks the streams that are open. */
bfly_status bfly_reconnect(bfly_client *client, bfly_error *error);

#endif
