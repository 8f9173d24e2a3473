#include "client/lib/uploads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/request.h"

struct bfly_upload {
    char name[BFLY_UPLOAD_NAME_SIZE];
    size_t size;
    uint8_t checkpoint[];
};

static struct bfly_upload *take_out(bfly_client *client, size_t index)
{
    struct bfly_upload *taken = client->uploads[index];
    for (client->upload_count--; index < client->upload_count; index++)
        client->uploads[index] = client->uploads[index + 1];
    return taken;
}

/* Moves the model to the end, if it is there. A name may be the start of a hash. */
static bool promote(bfly_client *client, const char *model)
{
    for (size_t i = 0; model[0] == '@' && i < client->upload_count; i++) {
        if (strncmp(client->uploads[i]->name, model, strlen(model)) == 0) {
            struct bfly_upload *named = take_out(client, i);
            client->uploads[client->upload_count++] = named;
            return true;
        }
    }
    return false;
}

void bfly_uploads_touch(bfly_client *client, const char *model)
{
    promote(client, model);
}

static bfly_status keep(bfly_client *client, const char *model, const void *checkpoint, size_t size,
                        bfly_error *error)
{
    if (client->watcher < 0 || promote(client, model))
        return BFLY_OK;
    struct bfly_upload *copy = malloc(sizeof *copy + size);
    if (!copy)
        return BFLY_FAIL_MEMORY(error);
    bfly_text_copy(copy->name, sizeof copy->name, model);
    copy->size = size;
    memcpy(copy->checkpoint, checkpoint, size);
    if (client->upload_count == BFLY_COUNT(client->uploads))
        free(take_out(client, 0));
    client->uploads[client->upload_count++] = copy;
    return BFLY_OK;
}

bfly_status bfly_model_upload(bfly_client *client, const void *checkpoint, size_t size,
                              char model[BFLY_UPLOAD_NAME_SIZE], bfly_error *error)
{
    BFLY_TRY(bfly_payload_check(size, BFLY_MAX_CHECKPOINT, error));
    bfly_v1_Request request = {.which_body = bfly_v1_Request_upload_model_tag};
    bfly_call *call = NULL;
    BFLY_TRY(
        bfly_client_ask(client, &request, bfly_v1_Reply_model_tag, checkpoint, size, &call, error));
    snprintf(model, BFLY_UPLOAD_NAME_SIZE, "@%s", call->header->body.model.hash);
    bfly_call_free(call);
    return keep(client, model, checkpoint, size, error);
}

bfly_status bfly_uploads_lend(const bfly_client *client, bfly_client *fresh, bfly_error *error)
{
    for (size_t i = 0; i < client->upload_count; i++) {
        const struct bfly_upload *upload = client->uploads[i];
        char model[BFLY_UPLOAD_NAME_SIZE];
        bfly_status status =
            bfly_model_upload(fresh, upload->checkpoint, upload->size, model, error);
        if (status == BFLY_OVERLOADED || status == BFLY_UNAVAILABLE)
            return status;
    }
    return BFLY_OK;
}

void bfly_uploads_free(bfly_client *client)
{
    while (client->upload_count > 0)
        free(client->uploads[--client->upload_count]);
}
