/* The requests that read the registry: list, show and export. Each is one errand at the store. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/plan/accuracy.h"
#include "daemon/requests/kinds.h"
#include "daemon/requests/model_reply.h"

enum {
    PAGE_VERSIONS = pb_arraysize(bfly_v1_ModelList, versions)
};

typedef struct query {
    errand errand;
    request *request;
    store *store;
    bfly_error error;

    bfly_model_name name;
    bfly_v1_ListModels page;
    store_version versions[PAGE_VERSIONS]; /* show and export have one */
    size_t version_count;
    bool more;
    bfly_v1_ModelReport report;
    struct iovec payload; /* from malloc */
} query;

static query *query_of(errand *job)
{
    return CONTAINER_OF(job, query, errand);
}

static bfly_status admit(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    return request_reserve(self, sizeof(query), 0, false, error);
}

static bfly_status submit(request *self, void (*run)(errand *), void (*end)(errand *))
{
    query *state = self->state;
    state->request = self;
    state->store = self->server->registry.store;
    state->errand = (errand){.run = run, .end = end};
    errands_add(&self->server->registry.errands, &state->errand);
    return BFLY_OK;
}

static void release(request *self)
{
    free(((query *)self->state)->payload.iov_base);
}

/* ---- List ---- */

static void run_list(errand *job)
{
    query *state = query_of(job);
    store_list(state->store, state->page.name, state->page.after_name, state->page.after_version,
               state->versions, PAGE_VERSIONS, &state->version_count, &state->more, &state->error);
}

static void end_list(errand *job)
{
    query *state = query_of(job);
    if (state->error.status != BFLY_OK) {
        request_fail(state->request, &state->error);
        return;
    }
    bfly_v1_Reply *reply = request_reply(state->request, bfly_v1_Reply_model_list_tag);
    bfly_v1_ModelList *page = &reply->body.model_list;
    page->more = state->more;
    page->versions_count = (pb_size_t)state->version_count;
    for (size_t i = 0; i < state->version_count; i++)
        model_version_fill(&state->versions[i], &page->versions[i]);
    request_send(state->request, reply, NULL, 0);
}

static bfly_status start_list(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    query *state = self->state;
    state->page = header->body.list_models;
    if (state->page.name[0])
        BFLY_TRY(bfly_model_name_check(state->page.name, error));
    return submit(self, run_list, end_list);
}

const request_kind list_models_kind = {.name = "list_models", .admit = admit, .start = start_list};

/* ---- Export ---- */

static void run_export(errand *job)
{
    query *state = query_of(job);
    if (store_find(state->store, &state->name, state->versions, &state->error) == BFLY_OK)
        model_read_bytes(state->store, state->versions, &state->payload.iov_base,
                         &state->payload.iov_len, &state->error);
}

static void end_export(errand *job)
{
    query *state = query_of(job);
    request_reserve_payload(state->request, &state->payload, &state->error);
    model_answer(state->request, &state->error, state->versions, &state->payload);
}

static bfly_status start_export(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    BFLY_TRY(
        model_parse_stored(header->body.export_model.model, &((query *)self->state)->name, error));
    return submit(self, run_export, end_export);
}

const request_kind export_model_kind = {
    .name = "export_model", .admit = admit, .start = start_export, .release = release};

/* ---- Show ---- */

static bfly_status report_kernel(bfly_device *cpu, const bfly_checkpoint *checkpoint,
                                 bfly_v1_ModelReport *report, bfly_error *error)
{
    bfly_settings settings;
    bfly_plan *plan = NULL;
    bfly_program *program = NULL;
    BFLY_TRY(model_own_settings(checkpoint, &settings, error));
    BFLY_TRY(bfly_plan_compile(&settings, checkpoint, &plan, error));
    bfly_status status = cpu->backend->compile(cpu, plan, &program, error);
    if (status == BFLY_OK) {
        bfly_text_copy(report->kernel, sizeof report->kernel, program->kernel);
        cpu->backend->destroy_program(program);
    }
    uint64_t n_fft = (uint64_t)checkpoint->n_fft;
    if ((n_fft & (n_fft - 1)) == 0)
        report->total_butterflies = n_fft / 2 * (uint64_t)__builtin_ctzll(n_fft);
    report->live_butterflies = (uint64_t)plan->live_butterflies;
    bfly_plan_destroy(plan);
    return status;
}

static bfly_status report_model(bfly_device *cpu, const bfly_checkpoint *checkpoint,
                                bfly_v1_ModelReport *report, bfly_error *error)
{
    size_t length = 0;
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (checkpoint->tensors[tensor])
            length += (size_t)snprintf(report->tensors + length, sizeof report->tensors - length,
                                       "%s%s", length ? " " : "", bfly_tensor_name(tensor));
    bfly_text_copy(report->front_end, sizeof report->front_end, checkpoint->front_end);
    bfly_text_clean(report->front_end);
    report->gate_threshold = checkpoint->gate_threshold;
    BFLY_TRY(report_kernel(cpu, checkpoint, report, error));
    BFLY_TRY(bfly_model_error(cpu, checkpoint, BFLY_FFT, &report->forward_error, error));
    return bfly_model_error(cpu, checkpoint, BFLY_INVERSE_FFT, &report->inverse_error, error);
}

static void run_show(errand *job)
{
    query *state = query_of(job);
    bfly_device *cpu = pool_device(state->request->server->devices.pools[DEVICE_CPU]);
    bfly_checkpoint checkpoint = {0};
    if (store_find(state->store, &state->name, state->versions, &state->error) == BFLY_OK &&
        model_read(state->store, state->versions, &checkpoint, &state->error) == BFLY_OK &&
        report_model(cpu, &checkpoint, &state->report, &state->error) == BFLY_OK &&
        checkpoint.training) {
        state->payload = (struct iovec){checkpoint.training, strlen(checkpoint.training)};
        checkpoint.training = NULL;
    }
    bfly_checkpoint_clear(&checkpoint);
}

static void end_show(errand *job)
{
    query *state = query_of(job);
    request_reserve_payload(state->request, &state->payload, &state->error);
    if (state->error.status != BFLY_OK) {
        request_fail(state->request, &state->error);
        return;
    }
    bfly_v1_Reply *reply = request_reply(state->request, bfly_v1_Reply_model_report_tag);
    reply->body.model_report = state->report;
    reply->body.model_report.has_version = true;
    model_version_fill(state->versions, &reply->body.model_report.version);
    request_send(state->request, reply, &state->payload, 1);
}

static bfly_status start_show(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    BFLY_TRY(
        model_parse_stored(header->body.show_model.model, &((query *)self->state)->name, error));
    return submit(self, run_show, end_show);
}

const request_kind show_model_kind = {
    .name = "show_model", .admit = admit, .start = start_show, .release = release};
