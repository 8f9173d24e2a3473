#include "core/engine/valid_frames.h"

#include "core/stages/chain.h"

bool bfly_has_valid_frames(const bfly_settings *settings)
{
    return bfly_outputs_have(settings->outputs, BFLY_BY_FRAME) &&
           !bfly_outputs_have(settings->outputs, BFLY_TAKES_ROWS | BFLY_GIVES_AUDIO);
}

static int64_t of_clip(const bfly_settings *settings, int64_t length)
{
    int64_t clip_length = bfly_settings_clip_length(settings);
    int64_t frame_count = bfly_frame_count(settings, clip_length ? clip_length : length);
    return bfly_chain_valid_frames(settings, frame_count, bfly_valid_frames(settings, length));
}

bfly_valid_counts bfly_valid_counts_of(const bfly_settings *settings, int64_t length)
{
    if (!bfly_has_valid_frames(settings) || (length == 0 && !settings->min_samples))
        return (bfly_valid_counts){0};
    if (settings->segment == 0) {
        int64_t count = of_clip(settings, length);
        return (bfly_valid_counts){count, count};
    }
    int64_t segment = bfly_settings_clip_length(settings);
    return (bfly_valid_counts){of_clip(settings, segment),
                               of_clip(settings, (length - 1) % segment + 1)};
}
