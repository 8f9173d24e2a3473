/* A thread's view of its team; see arguments.h. */
#ifndef BFLY_GPU_TRAIN_TEAM_CUH
#define BFLY_GPU_TRAIN_TEAM_CUH

#include <cooperative_groups.h>

#include "gpu/kernels/steps.cuh"
#include "gpu/train/arguments.h"

#define TEAM_KERNEL(name)                                                                          \
    extern "C" __global__ void __launch_bounds__(BFLY_TEAM_THREADS, 1)                             \
        name(const __grid_constant__ bfly_team_arguments arguments)

constexpr int LANES = BFLY_TEAM_LANES;

struct team {
    const bfly_team_arguments &arguments;
    int blocks, index;
    int thread, thread_count;
    int lane;
    float2 *buffers;

    int first_signal;  /* of the group in hand */
    bool slabs_in_use; /* by an earlier group or launch */

    INLINE team(const bfly_team_arguments &given, int block_count, float2 *own_buffers)
        : arguments(given), blocks(block_count), buffers(own_buffers)
    {
        index = blockIdx.x / blocks;
        thread = blockIdx.x % blocks * blockDim.x + threadIdx.x;
        thread_count = blocks * blockDim.x;
        lane = threadIdx.x % LANES;
    }

    /* With its buffers in global memory. */
    INLINE explicit team(const bfly_team_arguments &given)
        : team(given, given.team_blocks, given.buffers)
    {
        buffers = buffer(index * given.buffer_count);
    }

    INLINE int buffer_length() const
    {
        return arguments.n_fft * LANES;
    }

    INLINE float2 *buffer(int number) const
    {
        return buffers + number * buffer_length();
    }

    /* Signals of the group that are in the batch. The others are zeros, and so add no gradient. */
    INLINE int lanes_in_use() const
    {
        return max(min(arguments.batch - first_signal, LANES), 0);
    }

    INLINE int reversed(int position) const
    {
        return __brev(position) >> (32 - arguments.stage_count);
    }

    INLINE float *slab(bfly_tensor tensor) const
    {
        return arguments.slabs[tensor] + index * arguments.lengths[tensor];
    }

    /* Only one thread ever adds to a float. The atomic is for not having to wait for the memory. */
    INLINE void add_to_slab(float *total, float value) const
    {
        if (slabs_in_use)
            atomicAdd(total, value);
        else
            *total = value;
    }

    /* Shares out body(0) to body(count - 1), and waits for the whole team. */
    template <typename Body> INLINE void share(int count, Body body) const
    {
        for (int item = thread; item < count; item += thread_count)
            body(item);
        if (blocks == 1)
            __syncthreads();
        else
            cooperative_groups::this_grid().sync();
    }

    /* The same, where each of a group's lanes calls body(i). */
    template <typename Body> INLINE void share_by_lane(int count, Body body) const
    {
        share(count * LANES, [&](unsigned item) { body(int(item / LANES)); });
    }

    /* Every team takes as many groups, empty if need be, since they may all share one barrier. */
    template <typename Body> INLINE void for_each_group(Body body)
    {
        for (int start = 0; start < arguments.batch; start += arguments.team_count * LANES) {
            first_signal = start + index * LANES;
            slabs_in_use = arguments.slabs_in_use || start > 0;
            body();
        }
    }

    /* This lane's value at a position of a buffer. */
    INLINE float2 &at(float2 *values, int position) const
    {
        return values[position * LANES + lane];
    }
};

/* Lane i gets the sum of values[i] over its group. Each exchange halves what a lane carries, so it
 * takes 7 shuffles in place of 24. `mask` is the warp's threads that call. */
INLINE float sum_over_lanes(float (&values)[LANES], int lane, unsigned mask)
{
    unrolled<1, log2_of(LANES) + 1>([&](auto exchange) {
        constexpr int HALF = LANES >> exchange;
        bool upper = lane & HALF;
        unrolled<0, HALF>([&](auto i) {
            float kept = upper ? values[i + HALF] : values[i];
            float sent = upper ? values[i] : values[i + HALF];
            values[i] = kept + __shfl_xor_sync(mask, sent, HALF);
        });
    });
    return values[0];
}

#endif
