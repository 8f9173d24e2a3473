/* What the tuned kernels share. A block takes a tile of consecutive frames from samples to outputs,
 * and sees each frame as a matrix of ROWS x COLUMNS samples. Loads and stores bound these kernels
 * sooner than arithmetic does, so the plan is to pass as little as possible through the L1 cache.
 *
 *  1. A warp takes a frame, and each lane one column. Loads are coalesced, and a lane always meets
 *     the same window values. It transforms its column in registers.
 *  2. The tile changes hands, once, through shared memory.
 *  3. A thread takes one row of one frame, and transforms it in registers. Neighbouring lanes now
 *     hold the same row of different frames, so they do the same thing and never meet.
 *  4. Powers go to shared memory as [bin][frame], where one mel weight serves four frames a load.
 *
 * A block takes several tiles in turn. It finds them all and copies its tables once, and asks for
 * each tile's samples while it works on the one before. */
#ifndef BFLY_GPU_KERNELS_TILE_CUH
#define BFLY_GPU_KERNELS_TILE_CUH

#include "gpu/kernels/steps.cuh"

extern __shared__ float4 shared_tile[];

/* A real transform keeps only half of the rows for step 3; the others are their conjugates. */
template <int SIZE_, int COLUMNS_, int FRAMES_, int USUAL_HOP_, bool REAL_> struct tile_shape {
    static constexpr int SIZE = SIZE_, COLUMNS = COLUMNS_, FRAMES = FRAMES_;
    static constexpr int USUAL_HOP = USUAL_HOP_; /* that has code of its own; 0 if none has */
    static constexpr bool REAL = REAL_;
    static constexpr int ROWS = SIZE / COLUMNS;
    static constexpr int KEPT_ROWS = REAL ? ROWS / 2 : ROWS;
    static constexpr int BINS = SIZE / 2 + 1;
    static constexpr int THREADS = KEPT_ROWS * FRAMES;
    static constexpr int WARPS = THREADS / WARP;
    static constexpr int TURNS = (FRAMES + WARPS - 1) / WARPS; /* a warp's frames in step 1 */
    static constexpr bool ALL_WARPS_READ = WARPS <= FRAMES;
    static constexpr int FRAME_STRIDE = BFLY_GPU_FRAME_STRIDE(KEPT_ROWS, COLUMNS);
    static constexpr int ROW_STRIDE = (COLUMNS + 1) / 2 * 2;
    static constexpr int TWIDDLE_PAIRS = /* in shared memory */
        REAL ? (shifted_twiddle_count(COLUMNS) + 1) / 2 * KEPT_ROWS : 0;
};

/* Twiddles are loaded two at a time. This is the one with that index. */
INLINE float2 of_pair(float4 pair, int index)
{
    return index % 2 ? float2{pair.z, pair.w} : float2{pair.x, pair.y};
}

/* What a block works out about each of its tiles before it starts. */
struct alignas(16) tile_note {
    const char *samples; /* the first that is held under its frames */
    int first_frame;     /* within the slice */
    int16_t frame_count;
    bool s16;
    bool plain;    /* it is full, wholly held, and needs nothing but the window */
    float *frames; /* the first one's output */
    int slice_index;
    int prefetch_bytes; /* from `samples` */
};

/* A block's tile, as one of its threads sees it. A tile that its slice does not fill repeats the
 * last frame, so that no later step has to tell the difference. */
template <typename Shape> struct tile {
    const bfly_gpu_arguments &arguments;
    const tile_note &note;
    const bfly_gpu_tables &tables = arguments.tables;

    INLINE tile_place place() const
    {
        return {arguments.slices + note.slice_index, arguments.not_finite + note.slice_index,
                note.first_frame};
    }

    /* The frame that fills this place in the tile. */
    INLINE int filled(int frame) const
    {
        return min(frame, note.frame_count - 1);
    }

    /* Shared memory holds the frames' areas, then twiddles, and then the mel rows and weights. */
    static INLINE float2 *frame_area(int frame)
    {
        return reinterpret_cast<float2 *>(shared_tile) + frame * Shape::FRAME_STRIDE;
    }

    static INLINE float4 *twiddles()
    {
        return reinterpret_cast<float4 *>(frame_area(Shape::FRAMES));
    }

    static INLINE float4 *mel_bank()
    {
        return twiddles() + Shape::TWIDDLE_PAIRS;
    }

    /* In step 1. Spare lanes shadow the last column, and store nothing. */
    static INLINE int column()
    {
        return min(threadIdx.x % WARP, Shape::COLUMNS - 1);
    }

    static INLINE bool has_column()
    {
        return threadIdx.x % WARP < Shape::COLUMNS;
    }

    /* In step 3. */
    static INLINE int own_frame()
    {
        return threadIdx.x % Shape::FRAMES;
    }

    static INLINE int own_row()
    {
        return threadIdx.x / Shape::FRAMES;
    }

    /* Step 2. */
    static INLINE void take_row(float2 (&values)[Shape::COLUMNS])
    {
        const float2 *row = frame_area(own_frame()) + own_row() * Shape::ROW_STRIDE;
        __syncthreads();
        unrolled<0, Shape::COLUMNS / 2>([&](auto i) {
            float4 pair = reinterpret_cast<const float4 *>(row)[i];
            values[2 * i] = {pair.x, pair.y};
            values[2 * i + 1] = {pair.z, pair.w};
        });
        if (Shape::COLUMNS % 2)
            values[Shape::COLUMNS - 1] = row[Shape::COLUMNS - 1];
    }

    /* Step 4 overwrites the rows, so this comes first. It costs least at the end of step 3. */
    static INLINE void release_rows()
    {
        __syncthreads();
    }
};

template <typename Shape>
INLINE tile_note describe_tile(const bfly_gpu_arguments &arguments, int index)
{
    const tile_place place = find_tile(arguments, index, Shape::FRAMES);
    const bfly_gpu_slice &slice = *place.slice;
    const bfly_gpu_tables &tables = arguments.tables;
    const int64_t hop = tables.settings.hop;
    const int frame_count = min(Shape::FRAMES, slice.frame_count - place.first_frame);
    const int width = slice.format == BFLY_S16 ? sizeof(int16_t) : sizeof(float);
    const int64_t start = slice.start + place.first_frame * hop;
    const int64_t end = start + (frame_count - 1) * hop + tables.settings.win;
    const int64_t first_held = max(start, slice.first), end_held = min(end, slice.end);
    const int64_t held_count = max(end_held - first_held, int64_t(0));

    tile_note note;
    note.samples = (const char *)slice.samples + (first_held - slice.first) * width;
    note.first_frame = place.first_frame;
    note.frame_count = frame_count;
    note.s16 = slice.format == BFLY_S16;
    note.plain = tables.plain && frame_count == Shape::FRAMES && held_count == end - start;
    note.frames =
        slice.frames ? slice.frames + (int64_t)place.first_frame * tables.frame_floats : NULL;
    note.slice_index = place.slice - arguments.slices;
    note.prefetch_bytes = min(held_count, int64_t(Shape::FRAMES * Shape::SIZE)) * width;
    return note;
}

template <typename Shape> INLINE void copy_table(float4 *target, const void *source, int count)
{
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += Shape::THREADS)
        target[i] = __ldg((const float4 *)source + i);
}

/* One warp asks for a tile's samples to be brought into the L2 cache. */
INLINE void prefetch(const tile_note &note)
{
    constexpr int LINE_BYTES = 128;
#pragma unroll 1
    for (int offset = threadIdx.x % WARP * LINE_BYTES; offset < note.prefetch_bytes;
         offset += WARP * LINE_BYTES)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(note.samples + offset));
}

/* Calls compute(tile) for each tile of this block. The blocks take the batch's tiles in turn. */
template <typename Shape, typename Compute>
INLINE void for_each_tile(const bfly_gpu_arguments &arguments, Compute compute)
{
    __shared__ tile_note notes[BFLY_GPU_MAX_BLOCK_TILES];
    const bfly_gpu_tables &tables = arguments.tables;
    const int count = (arguments.end_tile - 1 - blockIdx.x) / gridDim.x + 1;
    if (threadIdx.x < count)
        notes[threadIdx.x] = describe_tile<Shape>(arguments, blockIdx.x + threadIdx.x * gridDim.x);
    copy_table<Shape>(tile<Shape>::twiddles(), tables.twiddles, Shape::TWIDDLE_PAIRS);
    copy_table<Shape>(tile<Shape>::mel_bank(), tables.mel_rows, tables.mel_bytes / sizeof(float4));
    __syncthreads();

#pragma unroll 1
    for (int i = 0; i < count; i++) {
        if (threadIdx.x / WARP == Shape::WARPS - 1 && i + 1 < count)
            prefetch(notes[i + 1]);
        compute(tile<Shape>{arguments, notes[i]});
    }
}

#endif
