/* The kinds of request, by the file that handles them. */
#ifndef BFLY_DAEMON_REQUESTS_KINDS_H
#define BFLY_DAEMON_REQUESTS_KINDS_H

#include "daemon/requests/request.h"

/* By the tag of a request's body. That of no body, or of one from a later version, is 0. */
extern const request_kind *const request_kinds[METRICS_MAX_REQUEST_KINDS];
extern const request_kind unknown_kind;

/* control.c */
extern const request_kind hello_kind, ping_kind, cancel_kind, status_kind, reload_kind;

/* compute.c, describe.c, stream.c and push.c */
extern const request_kind compute_kind, describe_kind, open_stream_kind, push_kind;

/* regions.c and uploads.c */
extern const request_kind share_kind, unshare_kind, upload_model_kind;

/* model_queries.c */
extern const request_kind list_models_kind, show_model_kind, export_model_kind;

/* model_changes.c */
extern const request_kind import_model_kind, activate_model_kind, rollback_model_kind,
    pin_model_kind, unpin_model_kind, delete_model_kind;

/* job_draft.c and job_submit.c */
extern const request_kind draft_job_kind, add_job_audio_kind, submit_job_kind;

/* job_queries.c and job_waits.c */
extern const request_kind list_jobs_kind, show_job_kind, fetch_job_file_kind, watch_job_kind,
    cancel_job_kind;

#endif
