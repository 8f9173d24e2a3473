#include "client/cli/commands/model.h"

#include <stdlib.h>

#include "core/base/limits.h"
#include "core/base/model_name.h"

bfly_status model_fetch(invocation *run, const char *model, bfly_checkpoint *checkpoint,
                        bfly_error *error)
{
    if (!checkpoint_is_path(model))
        BFLY_TRY(daemon_connect(run, DAEMON_ANY, error));
    return checkpoint_fetch(run->client, model, checkpoint, error);
}

bfly_status model_check_name(invocation *run, const char *name, bfly_error *error)
{
    if (bfly_model_name_check(name, error) != BFLY_OK)
        return FAIL_USAGE(run, error, "%s", error->message);
    if (checkpoint_is_path(name))
        return FAIL_USAGE(run, error, "--model would take the name '%s' for a file", name);
    return BFLY_OK;
}

bfly_status model_store(invocation *run, const bfly_checkpoint *checkpoint, bfly_error *error)
{
    const char *name = run->texts[FLAG_NAME];
    BFLY_TRY(model_check_name(run, name, error));
    BFLY_TRY(daemon_connect(run, DAEMON_TO_CHANGE, error));

    void *bytes = NULL;
    size_t size = 0;
    BFLY_TRY(bfly_checkpoint_encode(checkpoint, BFLY_LAYOUT_PACKED, &bytes, &size, error));
    bool inactive = run->texts[FLAG_NO_ACTIVATE];
    uint32_t flags =
        (inactive ? BFLY_IMPORT_INACTIVE : 0) | (run->texts[FLAG_FORCE] ? BFLY_IMPORT_FORCE : 0);
    bfly_reply *reply = NULL;
    bfly_status status = bfly_model_import(run->client, name, bytes, size, flags, &reply, error);
    free(bytes);
    if (status != BFLY_OK)
        return status;
    return model_print_change(run, inactive ? "Stored" : "Stored and activated", reply, error);
}

bfly_status model_save(invocation *run, const bfly_checkpoint *checkpoint, bfly_error *error)
{
    const char *path = run->texts[FLAG_OUTPUT];
    BFLY_TRY(checkpoint_write(path, checkpoint, (bfly_layout)run->numbers[FLAG_LAYOUT], error));
    if (!run->texts[FLAG_JSON] || run->texts[FLAG_NAME])
        return BFLY_OK;
    return print_json(
        json_pack("{so si}", "output", json_from_text(path), "n_fft", checkpoint->n_fft), error);
}

static void print_version(const json_t *version)
{
    if (number_at(version, "version") == 0)
        printf("%s.\n", text_at(version, "name"));
    else
        printf("%s@%.0f (%.*s).\n", text_at(version, "name"), number_at(version, "version"),
               BFLY_MIN_HASH_PREFIX, text_at(version, "hash"));
}

bfly_status model_print_change(invocation *run, const char *done, bfly_reply *reply,
                               bfly_error *error)
{
    daemon_print_changed(run);
    if (!run->texts[FLAG_JSON])
        printf("%s ", done);
    return model_print_reply(run, reply, print_version, error);
}

bfly_status model_print_reply(const invocation *run, bfly_reply *reply,
                              void (*print)(const json_t *json), bfly_error *error)
{
    json_t *json = NULL;
    print_reply_warnings(NULL, reply);
    bfly_status status = json_from_reply(reply, &json, error);
    bfly_reply_free(reply);
    if (status != BFLY_OK)
        return status;
    if (run->texts[FLAG_JSON])
        return print_json(json, error);
    print(json);
    json_decref(json);
    return BFLY_OK;
}
