/* Copies of the models that a client has uploaded, kept to lend them to its next connection. Like
 * the daemon, it keeps those that were named most recently. They belong to the client's thread. */
#ifndef BFLY_CLIENT_LIB_UPLOADS_H
#define BFLY_CLIENT_LIB_UPLOADS_H

#include "client/lib/client.h"

/* Notes the model that a request names, which may be any or none. */
void bfly_uploads_touch(bfly_client *client, const char *model);

/* Uploads the client's models to `fresh`. One that it refuses for good is left out, so that only
 * the requests that name it fail. */
bfly_status bfly_uploads_lend(const bfly_client *client, bfly_client *fresh, bfly_error *error);

void bfly_uploads_free(bfly_client *client);

#endif
