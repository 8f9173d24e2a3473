/* What the tuned kernels share. A block takes a tile of consecutive frames from samples to outputs,
 * and sees each frame as a matrix of ROWS x COLUMNS samples.
 *
 *  1. A warp takes a frame, and each lane one column. Loads are coalesced, and a lane always meets
 *     the same window values and twiddles. It transforms its column in registers.
 *  2. The tile changes hands, once, through shared memory.
 *  3. A thread takes one row of one frame, and transforms it in registers. Neighbouring lanes now
 *     hold the same row of different frames, so they do the same thing and never meet.
 *  4. Powers go to shared memory as [bin][frame], where one mel weight serves four frames a load.
 */
#ifndef BFLY_GPU_KERNELS_TILE_CUH
#define BFLY_GPU_KERNELS_TILE_CUH

#include "gpu/kernels/steps.cuh"

extern __shared__ float4 shared_tile[];

/* A real transform keeps only half of the rows for step 3; the others are their conjugates. */
template <int SIZE_, int COLUMNS_, int FRAMES_, bool REAL> struct tile_shape {
    static constexpr int SIZE = SIZE_, COLUMNS = COLUMNS_, FRAMES = FRAMES_;
    static constexpr int ROWS = SIZE / COLUMNS;
    static constexpr int KEPT_ROWS = REAL ? ROWS / 2 : ROWS;
    static constexpr int BINS = SIZE / 2 + 1;
    static constexpr int THREADS = KEPT_ROWS * FRAMES;
    static constexpr int WARPS = THREADS / WARP;
    static constexpr int TURNS = (FRAMES + WARPS - 1) / WARPS; /* a warp's frames in step 1 */
    static constexpr int FRAME_STRIDE = BFLY_GPU_FRAME_STRIDE(KEPT_ROWS, COLUMNS);
    static constexpr int ROW_STRIDE = (COLUMNS + 1) / 2 * 2;
};

/* A block's tile, as one of its threads sees it. A tile that its slice does not fill repeats the
 * last frame, so that no later step has to tell the difference. */
template <typename Shape> struct tile {
    const bfly_gpu_tables &tables;
    const tile_place place;
    const int frame_count;

    INLINE explicit tile(const bfly_gpu_arguments &arguments)
        : tables(arguments.tables), place(find_tile(arguments, blockIdx.x, Shape::FRAMES)),
          frame_count(min(Shape::FRAMES, __ldg(&place.slice->frame_count) - place.first_frame))
    {
    }

    /* Which of the slice's frames one of the tile's is. */
    INLINE int in_slice(int frame) const
    {
        return place.first_frame + min(frame, frame_count - 1);
    }

    static INLINE float2 *frame_area(int frame)
    {
        return reinterpret_cast<float2 *>(shared_tile) + frame * Shape::FRAME_STRIDE;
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

    /* Step 2. Afterwards shared memory is free again. */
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
        __syncthreads();
    }
};

#endif
