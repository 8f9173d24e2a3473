#include "client/cli/daemon.h"
#include "client/cli/print.h"

static bfly_status run_reload(invocation *run, bfly_error *error)
{
    bfly_reply *reply = NULL;
    BFLY_TRY(daemon_connect(run, DAEMON_RUNNING, error));
    BFLY_TRY(bfly_reload(run->client, &reply, error));
    print_reply_warnings(NULL, reply);
    bfly_reply_free(reply);
    const char *address = bfly_server_of(run->client)->address;
    if (run->texts[FLAG_JSON])
        return print_json(json_pack("{so}", "reloaded", json_from_text(address)), error);
    printf("The daemon at %s has read its configuration again.\n", address);
    return BFLY_OK;
}

const command_definition reload_command = {
    .name = "reload",
    .synopsis = "",
    .summary = "Make a running daemon read its configuration and keys again",
    .example = "sudo bfly reload",
    .run = run_reload,
};
