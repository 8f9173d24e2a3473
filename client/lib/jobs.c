/* Training jobs. */
#include <string.h>

#include "client/lib/client.h"
#include "client/lib/request.h"

static const char *state_word(bfly_v1_JobState state)
{
    static const char *const words[] = {
        [bfly_v1_JOB_STATE_UNSPECIFIED] = "unknown", [bfly_v1_JOB_STATE_QUEUED] = "queued",
        [bfly_v1_JOB_STATE_RUNNING] = "running",     [bfly_v1_JOB_STATE_DONE] = "done",
        [bfly_v1_JOB_STATE_FAILED] = "failed",       [bfly_v1_JOB_STATE_CANCELLED] = "cancelled",
    };
    return words[(size_t)state < BFLY_COUNT(words) ? state : 0];
}

static json_t *job_json(bfly_v1_Job *job)
{
    return json_pack("{sI so so ss so sI sI sI sI sI so so sI sI so? so?}", "id",
                     (json_int_t)job->id, "kind", bfly_text_json(job->kind), "name",
                     bfly_text_json(job->name), "state", state_word(job->state), "message",
                     bfly_text_json(job->message), "created", (json_int_t)job->created, "started",
                     (json_int_t)job->started, "ended", (json_int_t)job->ended, "resumes",
                     (json_int_t)job->resumes, "process_id", (json_int_t)job->process_id, "device",
                     bfly_text_json(job->device), "phase", bfly_text_json(job->phase), "step",
                     (json_int_t)job->step, "total_steps", (json_int_t)job->total_steps, "loss",
                     job->has_loss ? json_real(job->loss) : NULL, "seconds_left",
                     job->has_seconds_left ? json_real(job->seconds_left) : NULL);
}

/* The reply's JSON is the members of its Job, if it has one, and those of its payload. */
static bfly_status ask(bfly_client *client, bfly_v1_Request *request, pb_size_t expected,
                       bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    bfly_call *call = NULL;
    BFLY_TRY(bfly_client_ask(client, request, expected, NULL, 0, &call, error));
    json_t *json = expected ? job_json(&call->header->body.job) : json_object();
    const bfly_reply *answer = &call->reply;
    if (json && answer->payload_size &&
        json_object_update_new(json, json_loadb(answer->payload, answer->payload_size, 0, NULL))) {
        json_decref(json);
        bfly_call_free(call);
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon's payload is not a JSON object");
    }
    return bfly_reply_give_json(call, json, reply, error);
}

/* For every request whose body is a JobId, which share their place in the union. */
static bfly_status ask_about(bfly_client *client, pb_size_t tag, uint64_t id, bfly_reply **reply,
                             bfly_error *error)
{
    bfly_v1_Request request = {.which_body = tag, .body.show_job.id = id};
    return ask(client, &request, bfly_v1_Reply_job_tag, reply, error);
}

bfly_status bfly_job_draft(bfly_client *client, const bfly_job_request *request, bfly_error *error)
{
    bfly_job_request given;
    BFLY_TRY(BFLY_SIZED_COPY(&given, request, flags, error));
    if (given.flags & ~(uint64_t)(BFLY_JOB_INACTIVE | BFLY_JOB_FORCE | BFLY_JOB_KEEP_FILES))
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, "the job has an unknown flag");
    bfly_v1_Request message = {
        .which_body = bfly_v1_Request_draft_job_tag,
        .body.draft_job = {.no_activate = given.flags & BFLY_JOB_INACTIVE,
                           .force = given.flags & BFLY_JOB_FORCE,
                           .keep_files = given.flags & BFLY_JOB_KEEP_FILES},
    };
    bfly_v1_DraftJob *draft = &message.body.draft_job;
    BFLY_TRY(bfly_field_set(draft->kind, sizeof draft->kind, given.kind, "kind of job", error));
    BFLY_TRY(bfly_field_set(draft->name, sizeof draft->name, given.name, "model's name", error));
    BFLY_TRY(bfly_field_set(draft->model, sizeof draft->model, given.model, "model's name", error));
    BFLY_TRY(bfly_field_set(draft->options, sizeof draft->options, given.options, "list of options",
                            error));
    BFLY_TRY(
        bfly_field_set(draft->device, sizeof draft->device, given.device, "device's name", error));
    client->draft_is_evaluation = strcmp(draft->kind, "eval") == 0;
    BFLY_TRY(bfly_client_ask(client, &message, 0, NULL, 0, NULL, error));
    client->draft_connection = client->connection.number;
    return BFLY_OK;
}

bfly_status bfly_job_add_audio(bfly_client *client, const bfly_recording *recording,
                               const void *samples, size_t size, bfly_error *error)
{
    bfly_recording given;
    BFLY_TRY(BFLY_SIZED_COPY(&given, recording, name, error));
    bfly_v1_Request message = {
        .which_body = bfly_v1_Request_add_job_audio_tag,
        .body.add_job_audio = {.target = given.is_target,
                               .continues = given.continues,
                               .has_audio = true,
                               .audio = {(bfly_v1_Format)given.format, given.rate, given.channels,
                                         given.channel}},
    };
    bfly_v1_JobAudio *piece = &message.body.add_job_audio;
    BFLY_TRY(
        bfly_field_set(piece->name, sizeof piece->name, given.name, "recording's name", error));
    bfly_text_clean(piece->name);

    /* The widest format's sample is a whole number of any other's. */
    size_t widest = sizeof(float) * BFLY_MIN(BFLY_MAX(given.channels, 1), BFLY_MAX_CHANNELS);
    size_t most =
        BFLY_MIN(client->connection.welcome.max_bytes_in_flight,
                 BFLY_MIN(client->connection.welcome.max_payload, (uint64_t)BFLY_MAX_JOB_PIECE));
    most = BFLY_MAX(most / widest, 1) * widest;
    for (; size > most; size -= most, samples = (const char *)samples + most) {
        BFLY_TRY(bfly_client_ask(client, &message, 0, samples, most, NULL, error));
        piece->continues = true;
    }
    return bfly_client_ask(client, &message, 0, samples, size, NULL, error);
}

bfly_status bfly_job_submit(bfly_client *client, bfly_reply **reply, bfly_error *error)
{
    bfly_v1_Request request = {.which_body = bfly_v1_Request_submit_job_tag};
    return ask(client, &request, client->draft_is_evaluation ? 0 : bfly_v1_Reply_job_tag, reply,
               error);
}

bfly_status bfly_job_show(bfly_client *client, uint64_t id, bfly_reply **reply, bfly_error *error)
{
    return ask_about(client, bfly_v1_Request_show_job_tag, id, reply, error);
}

bfly_status bfly_job_watch(bfly_client *client, uint64_t id, bfly_reply **reply, bfly_error *error)
{
    return ask_about(client, bfly_v1_Request_watch_job_tag, id, reply, error);
}

bfly_status bfly_job_cancel(bfly_client *client, uint64_t id, bfly_reply **reply, bfly_error *error)
{
    return ask_about(client, bfly_v1_Request_cancel_job_tag, id, reply, error);
}

bfly_status bfly_job_fetch(bfly_client *client, uint64_t id, uint32_t index, bfly_reply **reply,
                           bfly_error *error)
{
    bfly_reply_clear(reply);
    bfly_v1_Request request = {.which_body = bfly_v1_Request_fetch_job_file_tag,
                               .body.fetch_job_file = {id, index}};
    bfly_call *call = NULL;
    BFLY_TRY(bfly_client_ask(client, &request, 0, NULL, 0, &call, error));
    bfly_call_give(call, reply);
    return BFLY_OK;
}

/* Leaves the last page in `*call`, whatever the result. */
static bfly_status list_pages(bfly_client *client, json_t *jobs, bfly_call **call,
                              bfly_error *error)
{
    bfly_v1_Request request = {.which_body = bfly_v1_Request_list_jobs_tag};
    for (bool more = true; more;) {
        bfly_call_free(*call);
        *call = NULL;
        BFLY_TRY(
            bfly_client_ask(client, &request, bfly_v1_Reply_job_list_tag, NULL, 0, call, error));
        bfly_v1_JobList *page = &(*call)->header->body.job_list;
        for (bfly_v1_Job *job = page->jobs; job < page->jobs + page->jobs_count; job++) {
            request.body.list_jobs.after_id = job->id;
            if (json_array_append_new(jobs, job_json(job)) != 0)
                return BFLY_FAIL_MEMORY(error);
        }
        more = page->more && page->jobs_count > 0;
    }
    return BFLY_OK;
}

bfly_status bfly_job_list(bfly_client *client, bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    json_t *jobs = json_array();
    bfly_call *call = NULL;
    bfly_status status = list_pages(client, jobs, &call, error);
    if (status == BFLY_OK)
        return bfly_reply_give_json(call, jobs, reply, error);
    bfly_call_free(call);
    json_decref(jobs);
    return status;
}
