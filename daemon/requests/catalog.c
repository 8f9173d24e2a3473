/* The request that lists the presets and the settings. */
#include "core/base/catalog.h"

#include <string.h>

#include "daemon/requests/request.h"

static bfly_status admit(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    return request_reserve(self, 0, 0, false, error);
}

static bfly_status start(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    static char *text; /* written once, under the service's lock, and kept */
    if (!text)
        BFLY_TRY(bfly_catalog_write(&text, error));
    struct iovec payload = {text, strlen(text)};
    request_send(self, request_reply(self, 0), &payload, 1);
    return BFLY_OK;
}

const request_kind catalog_kind = {
    .name = "catalog", .flags = REQUEST_ON_SERVICE, .admit = admit, .start = start};
