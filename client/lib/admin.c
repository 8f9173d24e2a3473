/* Uploads, the model registry and the daemon itself. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/client.h"
#include "client/lib/request.h"
#include "core/stages/supplied.h"

static json_t *version_json(bfly_v1_ModelVersion *version)
{
    return json_pack("{so sI so sI sI sI so sb sb sb}", "name", bfly_text_json(version->name),
                     "version", (json_int_t)version->version, "hash", bfly_text_json(version->hash),
                     "n_fft", (json_int_t)version->n_fft, "size", (json_int_t)version->size,
                     "created", (json_int_t)version->created, "purpose",
                     bfly_text_json(version->purpose), "active", version->active, "pinned",
                     version->pinned, "disabled", version->disabled);
}

static bfly_status ask_version(bfly_client *client, bfly_v1_Request *request,
                               const void *checkpoint, size_t size, bfly_call **call,
                               bfly_error *error)
{
    BFLY_TRY(bfly_payload_check(size, BFLY_MAX_CHECKPOINT, error));
    return bfly_client_ask(client, request, bfly_v1_Reply_model_tag, checkpoint, size, call, error);
}

/* For every request whose body is a ModelName, which share their place in the union. */
static bfly_status ask_about(bfly_client *client, pb_size_t tag, const char *model,
                             pb_size_t expected, bfly_call **call, bfly_error *error)
{
    bfly_v1_Request request = {.which_body = tag};
    bfly_v1_ModelName *name = &request.body.show_model;
    BFLY_TRY(bfly_field_set(name->model, sizeof name->model, model, "model's name", error));
    return bfly_client_ask(client, &request, expected, NULL, 0, call, error);
}

static bfly_status ask_for_version(bfly_client *client, pb_size_t tag, const char *model,
                                   bfly_reply **reply, bfly_error *error)
{
    bfly_call *call = NULL;
    BFLY_TRY(ask_about(client, tag, model, bfly_v1_Reply_model_tag, &call, error));
    return bfly_reply_give_json(call, version_json(&call->header->body.model), reply, error);
}

bfly_status bfly_model_upload(bfly_client *client, const void *checkpoint, size_t size,
                              char model[BFLY_UPLOAD_NAME_SIZE], bfly_error *error)
{
    bfly_v1_Request request = {.which_body = bfly_v1_Request_upload_model_tag};
    bfly_call *call = NULL;
    BFLY_TRY(ask_version(client, &request, checkpoint, size, &call, error));
    snprintf(model, BFLY_UPLOAD_NAME_SIZE, "@%s", call->header->body.model.hash);
    bfly_call_free(call);
    return bfly_uploads_keep(client, model, checkpoint, size, error);
}

bfly_status bfly_model_pack_tables(const bfly_table_sources *sources, void **checkpoint,
                                   size_t *size, bfly_error *error)
{
    return bfly_tables_pack(sources, checkpoint, size, error);
}

bfly_status bfly_model_import(bfly_client *client, const char *name, const void *checkpoint,
                              size_t size, uint32_t flags, bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    if (flags & ~(uint32_t)(BFLY_IMPORT_INACTIVE | BFLY_IMPORT_FORCE))
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, "the import has an unknown flag");
    bfly_v1_Request request = {
        .which_body = bfly_v1_Request_import_model_tag,
        .body.import_model = {.no_activate = flags & BFLY_IMPORT_INACTIVE,
                              .force = flags & BFLY_IMPORT_FORCE},
    };
    bfly_v1_ImportModel *import = &request.body.import_model;
    BFLY_TRY(bfly_field_set(import->name, sizeof import->name, name, "model's name", error));
    bfly_call *call = NULL;
    BFLY_TRY(ask_version(client, &request, checkpoint, size, &call, error));
    return bfly_reply_give_json(call, version_json(&call->header->body.model), reply, error);
}

bfly_status bfly_model_export(bfly_client *client, const char *model, bfly_reply **reply,
                              bfly_error *error)
{
    bfly_reply_clear(reply);
    return ask_for_version(client, bfly_v1_Request_export_model_tag, model, reply, error);
}

bfly_status bfly_model_apply(bfly_client *client, bfly_model_change change, const char *model,
                             bfly_reply **reply, bfly_error *error)
{
    static const pb_size_t tags[] = {
        [BFLY_MODEL_ACTIVATE] = bfly_v1_Request_activate_model_tag,
        [BFLY_MODEL_ROLLBACK] = bfly_v1_Request_rollback_model_tag,
        [BFLY_MODEL_PIN] = bfly_v1_Request_pin_model_tag,
        [BFLY_MODEL_UNPIN] = bfly_v1_Request_unpin_model_tag,
        [BFLY_MODEL_DELETE] = bfly_v1_Request_delete_model_tag,
        [BFLY_MODEL_BYPASS] = bfly_v1_Request_bypass_model_tag,
    };
    bfly_reply_clear(reply);
    if ((size_t)change >= BFLY_COUNT(tags) || !tags[change])
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, "%d is not a change to a model", change);
    return ask_for_version(client, tags[change], model, reply, error);
}

bfly_status bfly_model_show(bfly_client *client, const char *model, bfly_reply **reply,
                            bfly_error *error)
{
    bfly_reply_clear(reply);
    bfly_call *call = NULL;
    BFLY_TRY(ask_about(client, bfly_v1_Request_show_model_tag, model,
                       bfly_v1_Reply_model_report_tag, &call, error));
    bfly_v1_ModelReport *report = &call->header->body.model_report;
    json_t *json = version_json(&report->version);
    json_t *details = json_pack(
        "{so so so? so sI sI so? so? so?}", "front_end", bfly_text_json(report->front_end),
        "tensors", bfly_text_json(report->tensors), "gate_threshold",
        json_real(report->gate_threshold), "kernel", bfly_text_json(report->kernel),
        "live_butterflies", (json_int_t)report->live_butterflies, "total_butterflies",
        (json_int_t)report->total_butterflies, "forward_error", json_real(report->forward_error),
        "inverse_error", json_real(report->inverse_error), "training",
        json_loadb(call->reply.payload, call->reply.payload_size, 0, NULL));
    if (json_object_update_new(json, details) != 0) {
        json_decref(json);
        json = NULL;
    }
    return bfly_reply_give_json(call, json, reply, error);
}

/* Leaves the last page in `*call`, whatever the result. */
static bfly_status list_pages(bfly_client *client, const char *name, json_t *versions,
                              bfly_call **call, bfly_error *error)
{
    bfly_v1_Request request = {.which_body = bfly_v1_Request_list_models_tag};
    bfly_v1_ListModels *query = &request.body.list_models;
    BFLY_TRY(bfly_field_set(query->name, sizeof query->name, name, "model's name", error));
    for (;;) {
        BFLY_TRY(
            bfly_client_ask(client, &request, bfly_v1_Reply_model_list_tag, NULL, 0, call, error));
        bfly_v1_ModelList *page = &(*call)->header->body.model_list;
        for (size_t i = 0; i < page->versions_count; i++) {
            bfly_text_copy(query->after_name, sizeof query->after_name, page->versions[i].name);
            query->after_version = page->versions[i].version;
            if (json_array_append_new(versions, version_json(&page->versions[i])) != 0)
                return BFLY_FAIL_MEMORY(error);
        }
        if (!page->more || page->versions_count == 0)
            return BFLY_OK;
        bfly_call_free(*call);
        *call = NULL;
    }
}

bfly_status bfly_model_list(bfly_client *client, const char *name, bfly_reply **reply,
                            bfly_error *error)
{
    bfly_reply_clear(reply);
    json_t *versions = json_array();
    bfly_call *call = NULL;
    bfly_status status = list_pages(client, name, versions, &call, error);
    if (status == BFLY_OK)
        return bfly_reply_give_json(call, versions, reply, error);
    bfly_call_free(call);
    json_decref(versions);
    return status;
}

static json_t *devices_json(bfly_v1_Report *report)
{
    json_t *devices = json_array();
    for (size_t i = 0; i < report->devices_count; i++) {
        bfly_v1_DeviceReport *device = &report->devices[i];
        json_array_append_new(
            devices, json_pack("{so so sI sb sI sI sI sI}", "name", bfly_text_json(device->name),
                               "detail", bfly_text_json(device->detail), "workers",
                               (json_int_t)device->workers, "healthy", device->healthy, "frames",
                               (json_int_t)device->frames, "batches", (json_int_t)device->batches,
                               "shared_batches", (json_int_t)device->shared_batches,
                               "bytes_read_back", (json_int_t)device->bytes_read_back));
    }
    return devices;
}

static json_t *requests_json(const bfly_v1_Report *report)
{
    json_t *requests = json_object();
    for (int status = 0; status < BFLY_MIN(report->requests_count, BFLY_STATUS_COUNT); status++)
        json_object_set_new(requests, bfly_status_word((bfly_status)status),
                            json_integer((json_int_t)report->requests[status]));
    return requests;
}

bfly_status bfly_report(bfly_client *client, bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    bfly_v1_Request request = {.which_body = bfly_v1_Request_status_tag};
    bfly_call *call = NULL;
    BFLY_TRY(bfly_client_ask(client, &request, bfly_v1_Reply_report_tag, NULL, 0, &call, error));
    bfly_v1_Report *report = &call->header->body.report;
    json_t *json = json_pack(
        "{so sI sI sb so sI sI sI sI sI sI sI so sI sI sI so so sI}", "version",
        bfly_text_json(report->version), "process_id", (json_int_t)report->process_id, "uptime_s",
        (json_int_t)report->uptime_s, "ready", report->ready, "devices", devices_json(report),
        "connections", (json_int_t)report->connections, "streams", (json_int_t)report->streams,
        "requests_in_flight", (json_int_t)report->requests_in_flight, "plans",
        (json_int_t)report->plans, "memory_used", (json_int_t)report->memory_used, "memory_peak",
        (json_int_t)report->memory_peak, "memory_limit", (json_int_t)report->memory_limit,
        "requests", requests_json(report), "jobs_queued", (json_int_t)report->jobs_queued,
        "jobs_running", (json_int_t)report->jobs_running, "pid", (json_int_t)report->process_id,
        "not_ready", bfly_text_json(report->not_ready), "gpu_trouble",
        bfly_text_json(report->gpu_trouble), "predecessors", (json_int_t)report->predecessors);
    return bfly_reply_give_json(call, json, reply, error);
}

bfly_status bfly_reload(bfly_client *client, bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    bfly_v1_Request request = {.which_body = bfly_v1_Request_reload_tag};
    bfly_call *call = NULL;
    BFLY_TRY(bfly_client_ask(client, &request, 0, NULL, 0, &call, error));
    bfly_call_give(call, reply);
    return BFLY_OK;
}

/* For a request that 0.1.0 lacks, whose own refusal names neither the request nor the remedy. */
static bfly_status ask_newer(bfly_client *client, bfly_v1_Request *request, pb_size_t expected,
                             const char *action, bfly_call **call, bfly_error *error)
{
    bfly_error cause;
    bfly_status status = bfly_client_ask(client, request, expected, NULL, 0, call, &cause);
    if (status == BFLY_UNSUPPORTED && strstr(cause.message, "has no body"))
        return BFLY_FAIL(error, status,
                         "the running bflyd %s is too old to %s; restart it, so that the installed "
                         "one runs",
                         bfly_server_of(client)->version, action);
    return status == BFLY_OK ? BFLY_OK : BFLY_FAIL(error, status, "%s", cause.message);
}

bfly_status bfly_catalog(bfly_client *client, bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    bfly_v1_Request request = {.which_body = bfly_v1_Request_catalog_tag};
    bfly_call *call = NULL;
    BFLY_TRY(ask_newer(client, &request, 0, "list its presets", &call, error));
    json_t *json = json_loadb(call->reply.payload, call->reply.payload_size, 0, NULL);
    if (!json) {
        bfly_call_free(call);
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon's catalog is not JSON");
    }
    return bfly_reply_give_json(call, json, reply, error);
}

bfly_status bfly_upgrade(bfly_client *client, bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    bfly_v1_Request request = {.which_body = bfly_v1_Request_upgrade_tag};
    bfly_call *call = NULL;
    BFLY_TRY(
        ask_newer(client, &request, bfly_v1_Reply_successor_tag, "upgrade itself", &call, error));
    bfly_v1_Successor *successor = &call->header->body.successor;
    json_t *json = json_pack("{so sI}", "version", bfly_text_json(successor->version), "pid",
                             (json_int_t)successor->process_id);
    return bfly_reply_give_json(call, json, reply, error);
}

static json_t *client_json(bfly_v1_Client *client)
{
    return json_pack("{sI so so sI sI sI sI}", "connection", (json_int_t)client->connection,
                     "tenant", bfly_text_json(client->tenant), "peer", bfly_text_json(client->peer),
                     "connected", (json_int_t)client->connected, "streams",
                     (json_int_t)client->streams, "memory", (json_int_t)client->memory, "requests",
                     (json_int_t)client->requests);
}

/* Leaves the last page in `*call`, whatever the result. */
static bfly_status list_client_pages(bfly_client *client, json_t *clients, bfly_call **call,
                                     bfly_error *error)
{
    bfly_v1_Request request = {.which_body = bfly_v1_Request_list_clients_tag};
    for (bool more = true; more;) {
        bfly_call_free(*call);
        *call = NULL;
        BFLY_TRY(ask_newer(client, &request, bfly_v1_Reply_client_list_tag, "list its clients",
                           call, error));
        bfly_v1_ClientList *page = &(*call)->header->body.client_list;
        for (size_t i = 0; i < page->clients_count; i++) {
            request.body.list_clients.after_connection = page->clients[i].connection;
            if (json_array_append_new(clients, client_json(&page->clients[i])) != 0)
                return BFLY_FAIL_MEMORY(error);
        }
        more = page->more && page->clients_count > 0;
    }
    return BFLY_OK;
}

bfly_status bfly_client_list(bfly_client *client, bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    json_t *clients = json_array();
    bfly_call *call = NULL;
    bfly_status status = list_client_pages(client, clients, &call, error);
    if (status == BFLY_OK)
        return bfly_reply_give_json(call, clients, reply, error);
    bfly_call_free(call);
    json_decref(clients);
    return status;
}

bfly_status bfly_client_disconnect(bfly_client *client, uint64_t connection, const char *tenant,
                                   bfly_reply **reply, bfly_error *error)
{
    bfly_reply_clear(reply);
    bfly_v1_Request request = {.which_body = bfly_v1_Request_disconnect_clients_tag,
                               .body.disconnect_clients.connection = connection};
    bfly_v1_DisconnectClients *whom = &request.body.disconnect_clients;
    BFLY_TRY(bfly_field_set(whom->tenant, sizeof whom->tenant, tenant, "tenant's name", error));
    bfly_call *call = NULL;
    BFLY_TRY(ask_newer(client, &request, bfly_v1_Reply_disconnected_tag, "disconnect clients",
                       &call, error));
    json_t *json =
        json_pack("{sI}", "disconnected", (json_int_t)call->header->body.disconnected.count);
    return bfly_reply_give_json(call, json, reply, error);
}
