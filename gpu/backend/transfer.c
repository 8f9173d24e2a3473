#include "gpu/backend/transfer.h"

#include <assert.h>
#include <string.h>

#include "core/base/limits.h"

enum {
    /* Below this, memcpy takes less time than asking the driver for another copy. */
    MIN_DIRECT_BYTES = 32 * 1024,
    SMALL_ALIGNMENT = sizeof(double),
};

bfly_status bfly_transfer_create(bfly_transfer *transfer, bfly_cuda_device *device, CUstream stream,
                                 bfly_error *error)
{
    bfly_gpu *gpu = &device->gpu;
    transfer->device = device;
    BFLY_TRY(bfly_gpu_allocate(gpu, stream, BFLY_GPU_BUFFER_BYTES, &transfer->buffer, error));
    return BFLY_GPU_CALL(gpu, error, cuMemAllocHost, (void **)&transfer->twin,
                         BFLY_GPU_BUFFER_BYTES);
}

void bfly_transfer_destroy(bfly_transfer *transfer, CUstream stream)
{
    if (transfer->buffer)
        bfly_gpu_free(&transfer->device->gpu, stream, transfer->buffer);
    if (transfer->twin)
        transfer->device->gpu.driver.cuMemFreeHost(transfer->twin);
}

void bfly_transfer_reset(bfly_transfer *transfer)
{
    transfer->used = transfer->span_count = 0;
}

CUdeviceptr bfly_transfer_add(bfly_transfer *transfer, const void *host, size_t size)
{
    if (size == 0)
        return transfer->buffer;
    bfly_transfer_span *span = transfer->spans + transfer->span_count;
    bool touches = host && transfer->span_count > 0 && span[-1].host &&
                   (uintptr_t)host - (uintptr_t)span[-1].host <= span[-1].size;
    if (touches) {
        span--;
    } else {
        /* Aligned as on the host, which suits both its type and the copy engine. */
        size_t alignment = size < MIN_DIRECT_BYTES ? SMALL_ALIGNMENT : BFLY_SPAN_PADDING;
        size_t padding = ((uintptr_t)host - transfer->used) % alignment;
        *span = (bfly_transfer_span){.host = (char *)host, .offset = transfer->used + padding};
        transfer->span_count++;
    }
    size_t within = (uintptr_t)host - (uintptr_t)span->host;
    span->size = BFLY_MAX(span->size, within + size);
    transfer->used = span->offset + span->size;
    assert(transfer->used <= BFLY_GPU_BUFFER_BYTES);
    return transfer->buffer + span->offset + within;
}

static bfly_status copy(const bfly_transfer *transfer, bool upwards, char *host, size_t offset,
                        size_t size, CUstream stream, bfly_error *error)
{
    bfly_gpu *gpu = &transfer->device->gpu;
    CUdeviceptr address = transfer->buffer + offset;
    return upwards ? BFLY_GPU_CALL(gpu, error, cuMemcpyHtoDAsync, address, host, size, stream)
                   : BFLY_GPU_CALL(gpu, error, cuMemcpyDtoHAsync, host, address, size, stream);
}

static bfly_status copy_spans(bfly_transfer *transfer, bool upwards, CUstream stream,
                              bfly_error *error)
{
    bfly_transfer_span *end = transfer->spans + transfer->span_count;
    for (bfly_transfer_span *span = transfer->spans; span < end; span++) {
        span->direct = span->host && span->size >= MIN_DIRECT_BYTES &&
                       bfly_pinned_holds(&transfer->device->pinned, span->host, span->size);
        if (upwards && span->host && !span->direct)
            memcpy(transfer->twin + span->offset, span->host, span->size);
    }
    for (const bfly_transfer_span *span = transfer->spans; span < end; span++) {
        size_t offset = span->offset;
        char *host = span->direct ? span->host : transfer->twin + offset;
        while (!span->direct && span + 1 < end && !span[1].direct)
            span++;
        size_t size = span->offset + span->size - offset;
        BFLY_TRY(copy(transfer, upwards, host, offset, size, stream, error));
    }
    return BFLY_OK;
}

bfly_status bfly_transfer_upload(bfly_transfer *transfer, CUstream stream, bfly_error *error)
{
    return copy_spans(transfer, true, stream, error);
}

bfly_status bfly_transfer_download(bfly_transfer *transfer, CUstream stream, bfly_error *error)
{
    return copy_spans(transfer, false, stream, error);
}

void bfly_transfer_deliver(const bfly_transfer *transfer)
{
    for (size_t i = 0; i < transfer->span_count; i++) {
        const bfly_transfer_span *span = &transfer->spans[i];
        if (span->host && !span->direct)
            memcpy(span->host, transfer->twin + span->offset, span->size);
    }
}
