/* A pass takes clips, or one chunk of a stream, through an extractor in bounded steps:
 *
 *     prepare, until prepared  ->  slices of frames, in any batches  ->  fill  ->  finish
 *
 * The daemon spreads those over its workers, and bfly_passes_run() is a plain loop over them, so
 * both give the same bits. A pass belongs to one thread at a time, except that its slices may be
 * in the batches of several. Those of a pass with `power_sums` that `is_cut` must run one at a
 * time and in order, which keeps the sums' bits the same for any number of threads. */
#ifndef BFLY_CORE_ENGINE_PASS_H
#define BFLY_CORE_ENGINE_PASS_H

#include "core/engine/extractor.h"
#include "core/frontend/extent.h"
#include "core/stages/flow.h"

enum {
    BFLY_USUAL_N_FFT = 512, /* of the frames that other costs are counted in */
    /* Converting this many samples takes about as long as one frame. */
    BFLY_SAMPLES_PER_FRAME = 64,
    /* A step of `prepare` converts about this many, so that others get their turn. */
    BFLY_STEP_SAMPLES = 32768,
    /* Filling this many frames of padding takes about as long as computing one. */
    BFLY_FILLED_PER_FRAME = 16,
    BFLY_STEP_FLOATS = 1 << 18, /* of padding, in a step of `fill` */
    BFLY_STEP_COST = 1024,      /* of stages, in a step of `fill`, in frames' worth of time */
    BFLY_VECTOR_FRAMES = 16,    /* fill the widest vectors */
};

typedef struct bfly_pass bfly_pass;

/* What differs between clips and chunks. */
typedef struct bfly_pass_kind {
    /* One step. The last sets the outputs, and calls bfly_pass_set_extent(). */
    bfly_status (*prepare)(bfly_pass *pass, bfly_error *error);
    bfly_status (*finish)(bfly_pass *pass, bfly_error *error);
    /* For a pass that `converts_late`: writes some of its extent's samples. From any thread. */
    void (*convert)(const bfly_pass *pass, int64_t first, int64_t count, float *out,
                    bfly_mix_energy *energy);
} bfly_pass_kind;

struct bfly_pass {
    const bfly_pass_kind *kind;
    const bfly_extractor *extractor;
    bool leaves_padding; /* its caller repeats each clip's last computed frame itself */

    /* Once it is prepared. The outputs are those of bfly_task, for all the clips in turn. */
    bool prepared;
    bfly_extent extent;
    bool converts_late; /* the extent points to no samples, and each slice makes those it needs */
    float *frames, *psd, *peaks;
    double *power_sums;
    int64_t result_frames; /* of each clip */

    /* The kernels write to `bands`. That is `frames`, unless the stages change their shape. */
    float *bands;
    bfly_flow *flow;     /* a stream's, or that of the clip that `fill` has got to */
    int64_t stage_cost;  /* of each clip, in frames' worth of time */
    int64_t next_staged; /* the clip */
    int64_t staged_cost; /* of that one, so far */

    bfly_estimate *estimate; /* a stream's, until the chunk's bands have been equalised */
    float *gains;            /* NULL, or zeros that get the gains of each whole clip */

    /* The frames to compute, counted through all the clips. They stop at the first of each clip
     * that lies wholly in its padding, since the rest equal that one. */
    int32_t frame_span;  /* of those that one transform gives: 1, or where they are samples a hop */
    int64_t clip_frames; /* of each clip; the last may have fewer */
    int64_t frame_count;
    int64_t next_frame;  /* those before it have been handed out */
    bool is_cut;         /* clips go in parts, so their stages and padding wait for the last */
    int64_t next_filled; /* the same for what waits, in the frames of `bands` */

    bool not_finite; /* so there is no need for further slices */
    bool no_memory;  /* is why */
    uint64_t bytes_read_back;
    bfly_mix_energy energy; /* of what its slices have converted */
};

/* Some of those frames: whole clips, or part of one. */
typedef struct bfly_slice {
    bfly_pass *pass;
    int64_t first, count;
    bool is_part;

    /* The outcome of its batch */
    bool not_finite, no_memory;
    bool failed; /* with the batch's error, which is the device's */
    uint64_t bytes_read_back;
    bfly_mix_energy energy;
} bfly_slice;

static inline bfly_status bfly_pass_prepare(bfly_pass *pass, bfly_error *error)
{
    return pass->kind->prepare(pass, error);
}

/* So many of a pass's own frames as those of a transform, which costs and limits are counted in. */
static inline int64_t bfly_pass_transforms(const bfly_pass *pass, int64_t count)
{
    return pass->frame_span > 1 ? (count + pass->frame_span - 1) / pass->frame_span : count;
}

/* Of a prepared pass. */
static inline int64_t bfly_pass_frames_left(const bfly_pass *pass)
{
    return bfly_pass_transforms(pass, pass->frame_count - pass->next_frame);
}

/* What is left of a prepared pass, in frames' worth of time. */
int64_t bfly_pass_cost_left(const bfly_pass *pass);

/* Whether it needs no more slices. */
static inline bool bfly_pass_is_handed_out(const bfly_pass *pass)
{
    return pass->prepared && (pass->not_finite || bfly_pass_frames_left(pass) == 0);
}

/* Hands out up to `most` frames, which must be the same for all of a pass's slices. */
bfly_slice bfly_pass_slice(bfly_pass *pass, int64_t most);

/* Takes back a slice that has been in a batch, with its outcome. */
void bfly_pass_return(const bfly_slice *slice);

/* Once the slices are back: whether padding and stages leave so much that it should be done in
 * steps. */
bool bfly_pass_needs_fill(const bfly_pass *pass);

/* One step. */
void bfly_pass_fill(bfly_pass *pass);

bfly_status bfly_pass_finish(bfly_pass *pass, bfly_error *error);

/* After a slice has failed: goes on, or starts again, with the same work on another device. */
void bfly_pass_move(bfly_pass *pass, const bfly_extractor *extractor);

/* How many of the frames of a clip's result it has written. The others equal the last of those. */
int64_t bfly_pass_written_frames(const bfly_pass *pass, int64_t clip);

/* Of a prepared pass, through all its clips. */
static inline int64_t bfly_pass_result_frames(const bfly_pass *pass)
{
    return pass->extent.clip_count * pass->result_frames;
}

/* ---- For the kinds, and for batches ---- */

/* Input samples in one step of `prepare`, which are fewer when each becomes many. */
static inline int64_t bfly_step_samples(const bfly_conversion *conversion)
{
    int32_t from_rate = conversion->pcm.rate;
    return conversion->to_rate > from_rate
               ? (int64_t)BFLY_STEP_SAMPLES * from_rate / conversion->to_rate
               : BFLY_STEP_SAMPLES;
}

/* After the outputs and `result_frames`, and for a stream with a flow, that and `bands`. */
bfly_status bfly_pass_set_extent(bfly_pass *pass, const bfly_extent *extent, bfly_error *error);

/* The bytes that it allocates for the stages of whole clips. */
double bfly_pass_stage_memory(const bfly_chain *chain, double clip_count, double frame_count);

void bfly_pass_clear(bfly_pass *pass);

/* The task for the slice's frames from `offset` on, as far as their clip goes. `*converted` is
 * NULL, or samples that it points to, for the caller to free once it has run. */
bfly_status bfly_slice_task(bfly_slice *slice, int64_t offset, bfly_task *task, float **converted,
                            bfly_error *error);

/* Does what follows a task that the backend has run, and notes its outcome. */
void bfly_slice_complete(bfly_slice *slice, const bfly_task *task);

#endif
