#include "client/lib/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PIECE_SIZE = 2 << 20, /* a signal undoes all that one call of fallocate() has done */
};

struct bfly_buffer {
    bfly_connection *connection; /* NULL once its client is disconnected */
    LIST_ENTRY(bfly_buffer) link;
    int descriptor; /* the memfd */
    uint32_t region;
    bool shared; /* the daemon has accepted it */
    uint8_t *bytes;
    size_t size;
};

static bfly_status map(bfly_buffer *buffer, size_t size, bfly_error *error)
{
    if (size == 0 || size > PTRDIFF_MAX)
        return BFLY_FAIL(error, BFLY_INVALID, "a buffer cannot have %zu bytes", size);
    buffer->descriptor = memfd_create("bfly", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (buffer->descriptor < 0 || ftruncate(buffer->descriptor, (off_t)size) != 0 ||
        fcntl(buffer->descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot make %zu bytes of shared memory", size);
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, buffer->descriptor, 0);
    if (bytes == MAP_FAILED)
        return BFLY_FAIL_ERRNO(error, "cannot map %zu bytes of shared memory", size);
    buffer->bytes = bytes;
    buffer->size = size;
    return BFLY_OK;
}

/* A page is charged to the cgroup that touches it first, which should not be the daemon's. */
static bfly_status allocate(const bfly_buffer *buffer, bfly_error *error)
{
    for (size_t done = 0; done < buffer->size;) {
        size_t piece = BFLY_MIN(buffer->size - done, PIECE_SIZE);
        if (fallocate(buffer->descriptor, 0, (off_t)done, (off_t)piece) == 0)
            done += piece;
        else if (errno != EINTR)
            return BFLY_FAIL_ERRNO(error, "cannot allocate %zu bytes of shared memory",
                                   buffer->size);
    }
    return BFLY_OK;
}

/* A buffer that the daemon does not take is still memory, whose bytes go over the socket. */
static bfly_status share(bfly_buffer *buffer, bfly_error *error)
{
    bfly_connection *connection = buffer->connection;
    int family = AF_UNSPEC;
    socklen_t size = sizeof family;
    getsockopt(connection->transport.descriptor, SOL_SOCKET, SO_DOMAIN, &family, &size);
    if (family != AF_UNIX)
        return BFLY_OK;
    /* One that may well be refused stays sparse until it is taken. No request names it before. */
    bool is_vast = buffer->size > connection->welcome.max_bytes_in_flight;
    if (!is_vast)
        BFLY_TRY(allocate(buffer, error));
    bfly_v1_Request request = {.which_body = bfly_v1_Request_share_tag,
                               .body.share.region = buffer->region};
    connection->transport.passing = &buffer->descriptor;
    buffer->shared =
        bfly_connection_exchange(connection, &request, 0, NULL, 0, NULL, NULL) == BFLY_OK;
    connection->transport.passing = NULL;
    return is_vast && buffer->shared ? allocate(buffer, error) : BFLY_OK;
}

bfly_status bfly_buffers_add(bfly_buffers *buffers, size_t size, bfly_buffer **buffer,
                             bfly_error *error)
{
    *buffer = NULL;
    bfly_buffer *made = malloc(sizeof *made);
    if (!made)
        return BFLY_FAIL_MEMORY(error);
    *made = (bfly_buffer){.descriptor = -1};
    bfly_status status = map(made, size, error);
    if (status == BFLY_OK) {
        made->connection = buffers->connection;
        made->region = ++buffers->last_region;
        LIST_INSERT_HEAD(&buffers->list, made, link);
        status = share(made, error);
    }
    if (status != BFLY_OK) {
        bfly_buffer_free(made);
        return status;
    }
    *buffer = made;
    return BFLY_OK;
}

void *bfly_buffer_bytes(const bfly_buffer *buffer)
{
    return buffer->bytes;
}

bool bfly_buffer_is_shared(const bfly_buffer *buffer)
{
    return buffer->shared;
}

void bfly_buffer_free(bfly_buffer *buffer)
{
    if (!buffer)
        return;
    if (buffer->connection)
        LIST_REMOVE(buffer, link);
    if (buffer->connection && buffer->shared) {
        bfly_v1_Request request = {.which_body = bfly_v1_Request_unshare_tag,
                                   .body.unshare.region = buffer->region};
        bfly_connection_tell(buffer->connection, &request, NULL);
    }
    if (buffer->bytes)
        munmap(buffer->bytes, buffer->size);
    if (buffer->descriptor >= 0)
        close(buffer->descriptor);
    free(buffer);
}

bool bfly_buffers_locate(const bfly_buffers *buffers, const void *bytes, size_t size,
                         size_t alignment, bfly_v1_Span *span)
{
    for (bfly_buffer *each = LIST_FIRST(&buffers->list); each; each = LIST_NEXT(each, link)) {
        uintptr_t offset = (uintptr_t)bytes - (uintptr_t)each->bytes;
        if (each->shared && offset < each->size && size <= each->size - offset) {
            *span = (bfly_v1_Span){each->region, offset, size};
            return offset % alignment == 0;
        }
    }
    return false;
}

void bfly_buffers_share(bfly_buffers *buffers)
{
    for (bfly_buffer *each = LIST_FIRST(&buffers->list); each; each = LIST_NEXT(each, link)) {
        each->shared = false;
        share(each, NULL);
    }
}

void bfly_buffers_orphan(bfly_buffers *buffers)
{
    for (bfly_buffer *each = LIST_FIRST(&buffers->list); each; each = LIST_NEXT(each, link)) {
        each->connection = NULL;
        each->shared = false;
    }
}
