/* The table of the kinds of request. */
#ifndef BFLY_DAEMON_REQUESTS_KINDS_H
#define BFLY_DAEMON_REQUESTS_KINDS_H

#include "daemon/requests/request.h"

/* By the tag of a request's body. That of no body, or of one from a later version, is 0. */
extern const request_kind *const request_kinds[METRICS_MAX_REQUEST_KINDS];
extern const request_kind unknown_kind;

#endif
