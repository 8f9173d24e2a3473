/* The reply to a Push. Its chunks are done, so their streams' state is the loop's to read. */
#include <stdio.h>
#include <string.h>

#include "daemon/compute/wording.h"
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

/* `programs` are those of the origins so far. */
static uint32_t add_origin(bfly_v1_Pushed *pushed, const bfly_program *programs[MAX_ORIGINS],
                           const chunk *done)
{
    const bfly_program *program = done->job.work.program;
    for (pb_size_t i = 0; i < pushed->origins_count; i++)
        if (programs[i] == program)
            return i;
    if (pushed->origins_count == MAX_ORIGINS)
        return MAX_ORIGINS - 1;
    pb_size_t index = pushed->origins_count++;
    programs[index] = index == MAX_ORIGINS - 1 ? NULL : program;
    pushed->origins[index] = (bfly_v1_Origin){0};
    if (programs[index])
        features_origin(done->plan, program, &pushed->origins[index]);
    return index;
}

/* False if there is nothing to warn of. */
static bool find_warning(const chunk *done, char text[MESSAGE_SIZE])
{
    stream_state *state = &done->stream->state;
    const bfly_feed *feed = &state->feed;
    const bfly_intake *intake = &feed->intake;
    const bfly_pcm *pcm = &intake->conversion.pcm;
    bool close = done->job.close;

    if (done->has_moved)
        return features_explain_move(done->plan, &done->job.work, text, MESSAGE_SIZE);
    bool heard_enough = close || intake->next_input >= pcm->rate;
    if (heard_enough && !state->warned_of_mix && bfly_mix_cancels(pcm, &intake->energy)) {
        state->warned_of_mix = true;
        return snprintf(text, MESSAGE_SIZE, MIX_CANCELS_WARNING) > 0;
    }
    if (close && feed->next_frame == 0)
        return snprintf(text, MESSAGE_SIZE, NO_FRAMES_WARNING, intake->next_output) > 0;
    if (close && feed->settings.pad_to && intake->next_output > feed->settings.pad_to)
        return snprintf(text, MESSAGE_SIZE, CUT_WARNING, intake->next_output,
                        feed->settings.pad_to) > 0;
    return false;
}

static void fill_result(const chunk *done, bfly_v1_Pushed *pushed, bfly_v1_ChunkResult *result)
{
    const work *item = &done->job.work;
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
    result->first_frame = (uint64_t)(done->job.consumed ? done->job.first_frame : feed->next_frame);
    result->next_sample = (uint64_t)feed->intake.next_input;
    result->resume_sample = (uint64_t)bfly_feed_resume_sample(feed);
    if (item->error.status != BFLY_OK || done->abort)
        return;
    result->frame_count = (uint32_t)bfly_extent_frames(&item->extent);
    result->frames_size = (uint64_t)result->frame_count *
                          (uint64_t)bfly_settings_frame_floats(&feed->settings) * sizeof(float);
    result->shared = result->frames_size && done->output.region && !done->job.allocated;
    result->closing_size = (uint32_t)(done->job.closing_floats * sizeof(float));
    char warning[MESSAGE_SIZE];
    if (find_warning(done, warning))
        result->message = add_message(pushed, warning);
}

bfly_v1_Reply *push_reply(push *done, struct iovec *payload, size_t *part_count)
{
    bfly_v1_Reply *reply = request_reply(done->request, bfly_v1_Reply_pushed_tag);
    bfly_v1_Pushed *pushed = &reply->body.pushed;
    pushed->results_count = (pb_size_t)done->count;
    pushed->messages_count = pushed->origins_count = 0;
    pushed->bytes_read_back = 0;

    const bfly_program *programs[MAX_ORIGINS] = {0};
    uint64_t begun_ns = UINT64_MAX;
    uint64_t ended_ns = 0;
    for (size_t i = 0; i < done->count; i++) {
        const chunk *each = &done->chunks[i];
        const work *item = &each->job.work;
        bfly_v1_ChunkResult *result = &pushed->results[i];
        fill_result(each, pushed, result);
        if (each->plan)
            result->origin = add_origin(pushed, programs, each);
        pushed->bytes_read_back += item->bytes_read_back;
        if (result->frames_size && !result->shared)
            payload[(*part_count)++] = (struct iovec){item->frames, result->frames_size};
        if (result->closing_size)
            payload[(*part_count)++] = (struct iovec){each->job.closing, result->closing_size};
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
