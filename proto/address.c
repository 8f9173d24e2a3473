#include "proto/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bfly_status parse_path(const char *path, bfly_address *address, bfly_error *error)
{
    size_t length = strlen(path);
    if (length == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "the address \"unix:\" needs a path");
    if (length >= sizeof address->path)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a socket's path may have at most %zu bytes, and this one has %zu: %s",
                         sizeof address->path - 1, length, path);
    *address = (bfly_address){0};
    memcpy(address->path, path, length);
    return BFLY_OK;
}

static bool parse_port(const char *text, uint16_t *port)
{
    unsigned long number = strtoul(text, NULL, 10);
    *port = (uint16_t)number;
    return text[0] != '\0' && text[strspn(text, "0123456789")] == '\0' && number <= UINT16_MAX;
}

static bfly_status parse_tcp(const char *host, bfly_address *address, bfly_error *error)
{
    const char *text = host;
    bool bracketed = host[0] == '[';
    host += bracketed;
    size_t length = strcspn(host, bracketed ? "]" : ":");
    const char *rest = host + length + (host[length] == ']');
    if (!bracketed && rest[0] == ':' && strchr(rest + 1, ':'))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "\"tcp:%s\": put an IPv6 host in brackets, as in tcp:[::1]:7400", text);
    if (length == 0 || rest[0] != ':' || strcspn(host, " /") < length)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "\"tcp:%s\" needs a host and a port, as in tcp:127.0.0.1:7400", text);

    bfly_address parsed = {.is_tcp = true};
    if (length >= sizeof parsed.host)
        return BFLY_FAIL(error, BFLY_INVALID, "a host's name may have at most %zu bytes",
                         sizeof parsed.host - 1);
    if (!parse_port(rest + 1, &parsed.port))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "\"tcp:%s\": the port must be a number from 0 to 65535", text);
    memcpy(parsed.host, host, length);
    *address = parsed;
    return BFLY_OK;
}

bfly_status bfly_address_parse(const char *text, bfly_address *address, bfly_error *error)
{
    if (text[0] == '/' || text[0] == '.')
        return parse_path(text, address, error);
    if (strncmp(text, "unix:", strlen("unix:")) == 0)
        return parse_path(text + strlen("unix:"), address, error);
    if (strncmp(text, "tcp:", strlen("tcp:")) == 0)
        return parse_tcp(text + strlen("tcp:"), address, error);
    return BFLY_FAIL(error, BFLY_INVALID,
                     "\"%s\" is not an address: write unix:PATH or tcp:HOST:PORT", text);
}

void bfly_address_format(const bfly_address *address, char text[BFLY_ADDRESS_TEXT_SIZE])
{
    if (!address->is_tcp)
        snprintf(text, BFLY_ADDRESS_TEXT_SIZE, "unix:%s", address->path);
    else if (strchr(address->host, ':'))
        snprintf(text, BFLY_ADDRESS_TEXT_SIZE, "tcp:[%s]:%u", address->host, address->port);
    else
        snprintf(text, BFLY_ADDRESS_TEXT_SIZE, "tcp:%s:%u", address->host, address->port);
}

bool bfly_address_of_user(bfly_address *address)
{
    const char *folder = getenv("XDG_RUNTIME_DIR");
    if (!folder || folder[0] != '/')
        return false;
    *address = (bfly_address){0};
    int length = snprintf(address->path, sizeof address->path, "%s/bfly/bfly.sock", folder);
    return (size_t)length < sizeof address->path;
}
