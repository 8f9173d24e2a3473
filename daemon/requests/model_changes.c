/* The requests that change the registry. */
#include "daemon/models/change.h"
#include "daemon/requests/model_reply.h"

typedef struct change_state {
    model_change change;
    request *request;
} change_state;

static bfly_status read_change(const bfly_v1_Request *header, model_change *change,
                               bfly_error *error)
{
    switch (header->which_body) {
    case bfly_v1_Request_import_model_tag: {
        const bfly_v1_ImportModel *import = &header->body.import_model;
        change->kind = CHANGE_IMPORT;
        change->flags =
            (import->no_activate ? 0 : STORE_ACTIVATE) | (import->force ? STORE_FORCE : 0);
        BFLY_TRY(bfly_model_name_check(import->name, error));
        return model_parse_stored(import->name, &change->name, error);
    }
    case bfly_v1_Request_rollback_model_tag:
        change->kind = CHANGE_ROLLBACK;
        BFLY_TRY(bfly_model_name_check(header->body.rollback_model.model, error));
        return model_parse_stored(header->body.rollback_model.model, &change->name, error);
    case bfly_v1_Request_bypass_model_tag:
        change->kind = CHANGE_BYPASS;
        BFLY_TRY(bfly_model_name_check(header->body.bypass_model.model, error));
        return model_parse_stored(header->body.bypass_model.model, &change->name, error);
    case bfly_v1_Request_activate_model_tag:
        change->kind = CHANGE_ACTIVATE;
        return model_parse_stored(header->body.activate_model.model, &change->name, error);
    case bfly_v1_Request_pin_model_tag:
        change->kind = CHANGE_PIN;
        return model_parse_stored(header->body.pin_model.model, &change->name, error);
    case bfly_v1_Request_unpin_model_tag:
        change->kind = CHANGE_UNPIN;
        return model_parse_stored(header->body.unpin_model.model, &change->name, error);
    default:
        change->kind = CHANGE_DELETE;
        return model_parse_stored(header->body.delete_model.model, &change->name, error);
    }
}

static bfly_status admit(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    model_change change = {0};
    BFLY_TRY(read_change(header, &change, error));
    BFLY_TRY(request_reserve(self, sizeof(change_state), checkpoint_scratch(self->payload_size),
                             false, error));
    *(change_state *)self->state = (change_state){change, self};
    return BFLY_OK;
}

static void changed(model_change *change)
{
    model_answer(CONTAINER_OF(change, change_state, change)->request, &change->error,
                 &change->version, NULL);
}

static bfly_status start(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    (void)error;
    model_change *change = &((change_state *)self->state)->change;
    change->bytes = self->payload;
    change->size = self->payload_size;
    change->done = changed;
    change_submit(&self->service->registry, change);
    return BFLY_OK;
}

enum {
    CHANGE = REQUEST_ADMIN | REQUEST_NEW_WORK | REQUEST_ON_SERVICE
};

#define CHANGE_KIND(kind_name, kind_flags)                                                         \
    {                                                                                              \
        .name = (kind_name), .flags = (kind_flags), .admit = admit, .start = start                 \
    }

const request_kind import_model_kind = CHANGE_KIND("import_model", CHANGE | REQUEST_CHECKPOINT);
const request_kind activate_model_kind = CHANGE_KIND("activate_model", CHANGE);
const request_kind rollback_model_kind = CHANGE_KIND("rollback_model", CHANGE);
const request_kind bypass_model_kind = CHANGE_KIND("bypass_model", CHANGE);
const request_kind pin_model_kind = CHANGE_KIND("pin_model", CHANGE);
const request_kind unpin_model_kind = CHANGE_KIND("unpin_model", CHANGE);
const request_kind delete_model_kind = CHANGE_KIND("delete_model", CHANGE);
