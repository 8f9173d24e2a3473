/* The reply to a Push. Its chunks are done, so their streams' state is the loop's to read. */
#include <string.h>

#include "daemon/requests/features.h"
#include "daemon/requests/push.h"

enum {
    MAX_MESSAGES = pb_arraysize(bfly_v1_Pushed, messages),
    MAX_ORIGINS = pb_arraysize(bfly_v1_Pushed, origins),
    MESSAGE_SIZE = pb_membersize(bfly_v1_Pushed, messages[0]),
};

/* Returns 1 + its index. Once the list is full, its last entry stands for all the others. */
static uint32_t add_message(bfly_v1_Pushed *pushed, const char *message)
{
    char text[MESSAGE_SIZE];
    bfly_text_copy(text, sizeof text, message);
    bfly_text_clean(text);
    for (pb_size_t i = 0; i < pushed->messages_count; i++)
        if (strcmp(pushed->messages[i], text) == 0)
            return i + 1U;
    if (pushed->messages_count == MAX_MESSAGES)
        return MAX_MESSAGES;
    bool last = pushed->messages_count == MAX_MESSAGES - 1;
    bfly_text_copy(pushed->messages[pushed->messages_count++], MESSAGE_SIZE,
                   last ? "this reply has no room for the message; push fewer chunks at a time"
                        : text);
    return pushed->messages_count;
}

/* `extractors` are those of the origins so far. */
static uint32_t add_origin(bfly_v1_Pushed *pushed, const bfly_extractor *extractors[MAX_ORIGINS],
                           const chunk *done)
{
    const bfly_extractor *extractor = done->pass.base.extractor;
    for (pb_size_t i = 0; i < pushed->origins_count; i++)
        if (extractors[i] == extractor)
            return i;
    if (pushed->origins_count == MAX_ORIGINS)
        return MAX_ORIGINS - 1;
    pb_size_t index = pushed->origins_count++;
    extractors[index] = index == MAX_ORIGINS - 1 ? NULL : extractor;
    pushed->origins[index] = (bfly_v1_Origin){0};
    if (extractors[index])
        features_origin(done->plan, extractor, &pushed->origins[index]);
    return index;
}

/* As add_message(), or 0 if there is nothing to warn of. */
static uint32_t add_warning(bfly_v1_Pushed *pushed, const chunk *done)
{
    char moved[MESSAGE_SIZE];
    if (done->has_moved && features_explain_move(done->plan, &done->work, moved, sizeof moved))
        return add_message(pushed, moved);
    bfly_warnings warnings;
    warnings.count = 0;
    bfly_chunk_pass_warn(&done->pass, &warnings);
    return warnings.count ? add_message(pushed, warnings.texts[0]) : 0;
}

static void fill_result(const chunk *done, bfly_v1_Pushed *pushed, bfly_v1_ChunkResult *result)
{
    const work *item = &done->work;
    *result = (bfly_v1_ChunkResult){
        .stream = done->stream_id,
        .status = (bfly_v1_Status)item->error.status,
        .closed = !done->stream || !done->stream->open,
    };
    if (item->error.status != BFLY_OK)
        result->message = add_message(pushed, item->error.message);
    if (!done->stream)
        return;

    const bfly_feed *feed = &done->stream->state.feed;
    result->first_frame =
        (uint64_t)(done->pass.consumed ? done->pass.first_frame : feed->next_frame);
    result->next_sample = (uint64_t)feed->intake.next_input;
    result->resume_sample = (uint64_t)bfly_feed_resume_sample(feed);
    if (item->error.status != BFLY_OK || done->abort)
        return;
    result->frame_count = (uint32_t)bfly_extent_frames(&done->pass.base.extent);
    result->frames_size =
        (uint64_t)result->frame_count * (uint64_t)done->plan->cpu.frame_floats * sizeof(float);
    result->shared = result->frames_size && done->output.region && !done->pass.allocated;
    result->closing_size = (uint32_t)(done->pass.closing_floats * sizeof(float));
    result->message = add_warning(pushed, done);
}

bfly_v1_Reply *push_reply(push *done, struct iovec *payload, size_t *part_count)
{
    bfly_v1_Reply *reply = request_reply(done->request, bfly_v1_Reply_pushed_tag);
    bfly_v1_Pushed *pushed = &reply->body.pushed;
    pushed->results_count = (pb_size_t)done->count;
    pushed->messages_count = pushed->origins_count = 0;
    pushed->bytes_read_back = 0;

    const bfly_extractor *extractors[MAX_ORIGINS] = {0};
    uint64_t begun_ns = UINT64_MAX;
    uint64_t ended_ns = 0;
    for (size_t i = 0; i < done->count; i++) {
        const chunk *each = &done->chunks[i];
        const work *item = &each->work;
        bfly_v1_ChunkResult *result = &pushed->results[i];
        fill_result(each, pushed, result);
        if (each->plan)
            result->origin = add_origin(pushed, extractors, each);
        pushed->bytes_read_back += each->pass.base.bytes_read_back;
        if (result->frames_size && !result->shared)
            payload[(*part_count)++] = (struct iovec){each->pass.base.frames, result->frames_size};
        if (result->closing_size)
            payload[(*part_count)++] = (struct iovec){each->pass.closing, result->closing_size};
        if (item->begun_ns) {
            begun_ns = BFLY_MIN(begun_ns, item->begun_ns);
            ended_ns = BFLY_MAX(ended_ns, item->ended_ns);
        }
    }
    pushed->queue_us = pushed->compute_us = 0;
    if (ended_ns)
        features_time(done->request, begun_ns, ended_ns, &pushed->queue_us, &pushed->compute_us);
    return reply;
}
