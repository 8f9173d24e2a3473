#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/cli/commands/model.h"
#include "client/cli/jobs/jobs.h"
#include "core/base/limits.h"

enum {
    LABEL_SIZE = 128
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Users have this machine's names only if the daemon is on it. */
static bool is_local(const invocation *run)
{
    return starts_with(bfly_server_of(run->client)->address, "unix:");
}

static bool read_number(const char *text, uint64_t *number)
{
    char *end = NULL;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && !*end && errno == 0;
}

/* What follows "user:"; NULL for another kind of tenant. */
static const char *user_of(const char *tenant)
{
    return starts_with(tenant, "user:") ? tenant + strlen("user:") : NULL;
}

/* ---- List ---- */

static void name_users(json_t *clients)
{
    json_t *names = json_object(); /* by tenant, since a lookup may go over a network */
    for (size_t i = 0; i < json_array_size(clients); i++) {
        json_t *client = json_array_get(clients, i);
        const char *tenant = text_at(client, "tenant"), *user = user_of(tenant);
        uint64_t id = 0;
        if (user && !json_object_get(names, tenant) && read_number(user, &id)) {
            const struct passwd *entry = getpwuid((uid_t)id);
            json_object_set_new(names, tenant,
                                entry ? json_from_text(entry->pw_name) : json_null());
        }
        if (json_is_string(json_object_get(names, tenant)))
            json_object_set(client, "user", json_object_get(names, tenant));
    }
    json_decref(names);
}

static const char *tenant_label(const json_t *client, char text[LABEL_SIZE])
{
    if (!*text_at(client, "user"))
        return text_at(client, "tenant");
    snprintf(text, LABEL_SIZE, "%s (%s)", text_at(client, "tenant"), text_at(client, "user"));
    return text;
}

static void print_list(const json_t *clients)
{
    char label[LABEL_SIZE];
    int tenant_width = (int)strlen("tenant"), peer_width = (int)strlen("peer");
    for (size_t i = 0; i < json_array_size(clients); i++) {
        const json_t *client = json_array_get(clients, i);
        tenant_width = BFLY_MAX(tenant_width, (int)strlen(tenant_label(client, label)));
        peer_width = BFLY_MAX(peer_width, (int)strlen(text_at(client, "peer")));
    }
    printf("%10s  %-*s  %-*s  %8s  %7s  %10s  %9s\n", "connection", tenant_width, "tenant",
           peer_width, "peer", "age", "streams", "memory", "requests");
    for (size_t i = 0; i < json_array_size(clients); i++) {
        const json_t *client = json_array_get(clients, i);
        char age[DURATION_TEXT_SIZE];
        double seconds = (double)time(NULL) - number_at(client, "connected");
        printf("%10.0f  %-*s  %-*s  %8s  %7.0f  %6.1f MiB  %9.0f\n",
               number_at(client, "connection"), tenant_width, tenant_label(client, label),
               peer_width, text_at(client, "peer"), duration_text(BFLY_MAX(seconds, 0), age),
               number_at(client, "streams"), number_at(client, "memory") / BFLY_MIB,
               number_at(client, "requests"));
    }
}

static bfly_status run_list(invocation *run, bfly_error *error)
{
    bfly_reply *reply = NULL;
    json_t *clients = NULL;
    BFLY_TRY(daemon_connect(run, DAEMON_RUNNING, error));
    BFLY_TRY(bfly_client_list(run->client, &reply, error));
    bfly_status status = json_from_reply(reply, &clients, error);
    bfly_reply_free(reply);
    if (status != BFLY_OK)
        return status;
    if (is_local(run))
        name_users(clients);
    if (run->texts[FLAG_JSON])
        return print_json(clients, error);
    print_list(clients);
    json_decref(clients);
    return BFLY_OK;
}

const command_definition client_list_command = {
    .name = "client list",
    .synopsis = "",
    .summary = "List a running daemon's connections, with their tenants and what they hold",
    .example = "sudo bfly client list",
    .run = run_list,
};

/* ---- Disconnect ---- */

/* The daemon knows users only by number. `*tenant` may come to point at `room`. */
static bfly_status resolve_user(invocation *run, const char **tenant, char room[LABEL_SIZE],
                                bfly_error *error)
{
    const char *user = user_of(*tenant);
    uint64_t id = 0;
    if (!user || read_number(user, &id))
        return BFLY_OK;
    if (!is_local(run))
        return FAIL_USAGE(run, error,
                          "over TCP a user is given by number, as user:UID; see bfly client list");
    const struct passwd *entry = getpwnam(user);
    if (!entry)
        return BFLY_FAIL(error, BFLY_NOT_FOUND, "there is no user '%s'", user);
    snprintf(room, LABEL_SIZE, "user:%lu", (unsigned long)entry->pw_uid);
    *tenant = room;
    return BFLY_OK;
}

static void print_count(const json_t *result)
{
    double count = number_at(result, "disconnected");
    printf("Closed %.0f connection%s.\n", count, count == 1 ? "" : "s");
}

static bfly_status run_disconnect(invocation *run, bfly_error *error)
{
    const char *whom = run->operands[0];
    uint64_t connection = 0;
    bool is_tenant = user_of(whom) || starts_with(whom, "key:") || strcmp(whom, "tcp") == 0;
    if (!is_tenant && (!read_number(whom, &connection) || connection == 0))
        return FAIL_USAGE(run, error,
                          "'%s' is neither a connection's number nor a tenant (key:NAME, "
                          "user:NAME, user:UID or tcp); see bfly client list",
                          whom);
    char resolved[LABEL_SIZE];
    bfly_reply *reply = NULL;
    BFLY_TRY(daemon_connect(run, DAEMON_RUNNING, error));
    BFLY_TRY(resolve_user(run, &whom, resolved, error));
    BFLY_TRY(
        bfly_client_disconnect(run->client, connection, is_tenant ? whom : NULL, &reply, error));
    return model_print_reply(run, reply, print_count, error);
}

const command_definition client_disconnect_command = {
    .name = "client disconnect",
    .synopsis = "NUMBER | TENANT",
    .summary = "Close one of a running daemon's connections, or all those of a tenant",
    .example = "sudo bfly client disconnect user:alice",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_disconnect,
};
