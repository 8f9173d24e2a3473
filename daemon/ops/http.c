#include "daemon/ops/http.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <microhttpd.h>

#include "core/base/limits.h"
#include "daemon/ops/log.h"

struct http_server {
    struct MHD_Daemon *library;
    http_callbacks callbacks;
    uv_poll_t poll; /* on the library's epoll descriptor */
    uv_timer_t timer;
    int closed_handles;
};

/* ---- Pages ---- */

/* Takes `text`, which is NULL if it could not be allocated. */
static enum MHD_Result send_page(struct MHD_Connection *connection, unsigned code, char *text,
                                 size_t size)
{
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer_with_free_callback(size, text, free) : NULL;
    if (!response) {
        free(text);
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result send_line(struct MHD_Connection *connection, unsigned code, const char *line)
{
    char *text = NULL;
    int size = asprintf(&text, "%s\n", line);
    return size < 0 ? MHD_NO : send_page(connection, code, text, (size_t)size);
}

static enum MHD_Result send_verdict(struct MHD_Connection *connection, const char *reason)
{
    return reason ? send_line(connection, MHD_HTTP_SERVICE_UNAVAILABLE, reason)
                  : send_line(connection, MHD_HTTP_OK, "ok");
}

static enum MHD_Result send_metrics(struct MHD_Connection *connection, const http_callbacks *source)
{
    char *text = NULL;
    size_t size = 0;
    bfly_error error;
    if (source->metrics(source->context, &text, &size, &error) != BFLY_OK)
        return send_line(connection, MHD_HTTP_INTERNAL_SERVER_ERROR, error.message);
    return send_page(connection, MHD_HTTP_OK, text, size);
}

/* Answering as soon as the headers are in makes the library skip any body and close afterwards,
 * so no client keeps one of the few connections between requests. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **state)
{
    (void)version, (void)body, (void)body_size, (void)state;
    const http_callbacks *source = context;
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return send_line(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "only GET and HEAD are served");
    if (strcmp(url, "/metrics") == 0)
        return send_metrics(connection, source);
    if (strcmp(url, "/healthz") == 0)
        return send_verdict(connection, source->why_unhealthy(source->context));
    if (strcmp(url, "/readyz") == 0)
        return send_verdict(connection, source->why_not_ready(source->context));
    return send_line(connection, MHD_HTTP_NOT_FOUND,
                     "the pages are /metrics, /healthz and /readyz");
}

/* ---- Driving the library from the loop ---- */

static unsigned connection_count(const http_server *server)
{
    return MHD_get_daemon_info(server->library, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)
        ->num_connections;
}

static void on_timer(uv_timer_t *timer);

static void run(http_server *server)
{
    bool was_full = connection_count(server) >= BFLY_MAX_HTTP_CONNECTIONS;
    MHD_run(server->library);

    /* When full, the library stops watching its listener until the run after the one that made
     * room, and asks for no such run. */
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    if ((was_full && connection_count(server) < BFLY_MAX_HTTP_CONNECTIONS) ||
        MHD_get_timeout(server->library, &wait_ms) == MHD_YES)
        uv_timer_start(&server->timer, on_timer, BFLY_MAX(wait_ms, 1), 0);
    else
        uv_timer_stop(&server->timer);
}

static void on_timer(uv_timer_t *timer)
{
    run(timer->data);
}

static void on_events(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    run(poll->data);
}

/* ---- Starting and stopping ---- */

static void announce(const http_server *server, bfly_address address)
{
    address.port = MHD_get_daemon_info(server->library, MHD_DAEMON_INFO_BIND_PORT)->port;
    char name[BFLY_ADDRESS_TEXT_SIZE];
    bfly_address_format(&address, name);
    log_info("metrics on %s", name);
}

static bfly_status start_library(http_server *server, uv_loop_t *loop, int listener,
                                 bfly_error *error)
{
    /* The library owns the listener from here on. */
    server->library = MHD_start_daemon(
        MHD_USE_EPOLL, 0, NULL, NULL, on_request, &server->callbacks, MHD_OPTION_LISTEN_SOCKET,
        listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)BFLY_MAX_HTTP_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)BFLY_HTTP_TIMEOUT_S, MHD_OPTION_END);
    if (!server->library)
        return BFLY_FAIL(error, BFLY_SYSTEM, "libmicrohttpd could not start");

    int events = MHD_get_daemon_info(server->library, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int failure = uv_poll_init(loop, &server->poll, events);
    if (failure) {
        MHD_stop_daemon(server->library);
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot watch the metrics listener: %s",
                         uv_strerror(failure));
    }
    return BFLY_OK;
}

bfly_status http_server_start(uv_loop_t *loop, int listener, const bfly_address *address,
                              const http_callbacks *callbacks, http_server **server,
                              bfly_error *error)
{
    http_server *started = calloc(1, sizeof *started);
    if (!started) {
        close(listener);
        return BFLY_FAIL_MEMORY(error);
    }
    started->callbacks = *callbacks;
    bfly_status status = start_library(started, loop, listener, error);
    if (status != BFLY_OK) {
        free(started);
        return status;
    }
    uv_timer_init(loop, &started->timer);
    started->poll.data = started->timer.data = started;
    uv_poll_start(&started->poll, UV_READABLE, on_events);
    run(started);
    announce(started, *address);
    *server = started;
    return BFLY_OK;
}

void http_server_stop_listening(http_server *server)
{
    int listener = MHD_quiesce_daemon(server->library);
    if (listener >= 0)
        close(listener);
}

static void on_closed(uv_handle_t *handle)
{
    http_server *server = handle->data;
    if (++server->closed_handles == 2)
        free(server);
}

void http_server_stop(http_server *server)
{
    if (!server)
        return;
    uv_close((uv_handle_t *)&server->timer, on_closed);
    uv_close((uv_handle_t *)&server->poll, on_closed);
    MHD_stop_daemon(server->library);
}
