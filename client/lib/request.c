#include "client/lib/request.h"

#include <inttypes.h>
#include <string.h>

bfly_status bfly_field_set(char *field, size_t capacity, const char *text, const char *what,
                           bfly_error *error)
{
    if (text && strlen(text) >= capacity)
        return BFLY_FAIL(error, BFLY_INVALID, "a %s may have at most %zu bytes", what,
                         capacity - 1);
    bfly_text_copy(field, capacity, text);
    return BFLY_OK;
}

static bfly_status convert_features(const bfly_request *request, bfly_v1_Features *features,
                                    bfly_error *error)
{
    *features = (bfly_v1_Features){.float16 = request->flags & BFLY_REQUEST_FLOAT16,
                                   .gains = request->flags & BFLY_REQUEST_GAINS};
    for (uint32_t bit = 1; bit != 0 && bit <= request->outputs; bit <<= 1) {
        if (!(request->outputs & bit))
            continue;
        if (features->outputs_count == BFLY_COUNT(features->outputs))
            return BFLY_FAIL(error, BFLY_INVALID, "these outputs cannot be asked for together");
        features->outputs[features->outputs_count++] = (bfly_v1_Output)bit;
    }
    BFLY_TRY(bfly_field_set(features->preset, sizeof features->preset, request->preset,
                            "preset's name", error));
    BFLY_TRY(bfly_field_set(features->settings, sizeof features->settings, request->settings,
                            "list of settings", error));
    BFLY_TRY(bfly_field_set(features->model, sizeof features->model, request->model, "model's name",
                            error));
    return bfly_field_set(features->device, sizeof features->device, request->device,
                          "device's name", error);
}

bfly_status bfly_request_convert(const bfly_request *request, bfly_wire_request *converted,
                                 bfly_error *error)
{
    bfly_request *fields = &converted->fields;
    BFLY_TRY(BFLY_SIZED_COPY(fields, request, start_frame, error));
    if (fields->flags &
        ~(uint64_t)(BFLY_REQUEST_FLOAT16 | BFLY_REQUEST_EACH_CHANNEL | BFLY_REQUEST_GAINS))
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "libbfly " BFLY_VERSION " lacks a flag in %#" PRIx64, fields->flags);
    if (fields->outputs == BFLY_INVERSE_STFT) { /* Its channel was chosen when it was made. */
        bool each = fields->flags & BFLY_REQUEST_EACH_CHANNEL;
        if (each && fields->channels > 1)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "a spectrum has one channel; give those of several as clips, with "
                             "clip_count");
        fields->channels = fields->channel = 0;
    }
    converted->audio = (bfly_v1_Audio){
        .format = (bfly_v1_Format)fields->format,
        .rate = fields->rate,
        .channels = fields->channels,
        .channel = fields->channel,
    };
    return convert_features(fields, &converted->features, error);
}

bfly_status bfly_payload_check(size_t size, uint64_t limit, bfly_error *error)
{
    if (size > limit)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "%zu bytes are past the limit of %" PRIu64 " for one request", size,
                         limit);
    return BFLY_OK;
}
