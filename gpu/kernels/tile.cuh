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
    static constexpr int FRAME_STRIDE = BFLY_GPU_FRAME_STRIDE(KEPT_ROWS, COLUMNS);
    static constexpr int ROW_STRIDE = (COLUMNS + 1) / 2 * 2;
};

template <typename Shape> struct tile : Shape {
    using Shape::BINS, Shape::COLUMNS, Shape::FRAMES, Shape::ROWS, Shape::THREADS, Shape::WARPS;

    const bfly_gpu_tables &tables;
    const tile_place place;
    const int frame_count;
    const int lane = threadIdx.x % WARP;
    const int column = min(lane, COLUMNS - 1); /* spare lanes shadow the last, and store nothing */
    witness seen;

    INLINE explicit tile(const bfly_gpu_arguments &arguments)
        : tables(arguments.tables), place(find_tile(arguments, blockIdx.x, FRAMES)),
          frame_count(min(FRAMES, __ldg(&place.slice->frame_count) - place.first_frame))
    {
    }

    static INLINE float2 *frame_area(int frame)
    {
        return reinterpret_cast<float2 *>(shared_tile) + frame * Shape::FRAME_STRIDE;
    }

    /* The position in the window of this lane's sample in `row`. */
    INLINE unsigned window_index(int row) const
    {
        return row * COLUMNS + column - tables.window_offset;
    }

    INLINE bool in_window(int row) const
    {
        return window_index(row) < (unsigned)tables.settings.win;
    }

    /* `first` is the first sample under the window. */
    template <typename Sample> INLINE void read_inside(const Sample *first, float (&x)[ROWS]) const
    {
        const Sample *own = first + (int)window_index(0);
        if (tables.settings.win == Shape::SIZE) {
            unrolled<0, ROWS>([&](auto row) { x[row] = load_sample(own + row * COLUMNS); });
        } else {
            unrolled<0, ROWS>(
                [&](auto row) { x[row] = in_window(row) ? load_sample(own + row * COLUMNS) : 0; });
        }
        if (tables.clip_emphasis != 0) {
            unrolled<0, ROWS>([&](auto row) {
                float before = in_window(row) ? load_sample(own + row * COLUMNS - 1) : 0;
                x[row] = fmaf(-tables.clip_emphasis, before, x[row]);
            });
        }
    }

    /* By way of the frame's shared memory, since a loop cannot index registers. */
    INLINE void read_edge(int frame, int64_t start, float (&x)[ROWS]) const
    {
        float *staged = reinterpret_cast<float *>(frame_area(frame)) + column;
#pragma unroll 1
        for (int row = 0; row < ROWS && lane < COLUMNS; row++)
            staged[row * COLUMNS] =
                in_window(row) ? padded_sample(tables, *place.slice, start + window_index(row)) : 0;
        __syncwarp();
        unrolled<0, ROWS>([&](auto row) { x[row] = staged[row * COLUMNS]; });
        __syncwarp();
    }

    INLINE void detrend(float (&x)[ROWS]) const
    {
        float sum = 0;
        unrolled<0, ROWS>([&](auto row) { sum += x[row]; });
        double total = across_lanes(lane < COLUMNS ? (double)sum : 0.0, WARP, add());
        float mean = (float)(total * tables.mean_scale);
        unrolled<0, ROWS>([&](auto row) { x[row] -= mean; });
    }

    /* A sample's predecessor is in the lane before, or at the end of the row before. */
    INLINE void emphasise(float (&x)[ROWS]) const
    {
        int source = (column + COLUMNS - 1) % COLUMNS;
#pragma unroll
        for (int row = ROWS - 1; row >= 0; row--) {
            float offered = column == COLUMNS - 1 ? x[max(row - 1, 0)] : x[row];
            float before = __shfl_sync(ALL_LANES, offered, source);
            x[row] = fmaf(-tables.frame_emphasis, window_index(row) == 0 ? x[row] : before, x[row]);
        }
    }

    /* Step 1. Calls transform(column's windowed samples, frame's area) for this warp's frames. */
    template <typename Transform> INLINE void for_each_column(Transform transform)
    {
        const bfly_gpu_slice &slice = *place.slice;
        const bfly_settings &settings = tables.settings;
        int64_t held_first = __ldg(&slice.first);
        int64_t last_inside = __ldg(&slice.end) - held_first - settings.win;
        int64_t first_inside = tables.clip_emphasis != 0;
        int64_t origin =
            __ldg(&slice.start) + (int64_t)place.first_frame * settings.hop - held_first;
        const void *samples = slice.samples;
        bool s16 = __ldg(&slice.format) == BFLY_S16;

        constexpr int SHARE = FRAMES > WARPS ? FRAMES / WARPS : 1;
        int frame = threadIdx.x / WARP;
        if (frame >= frame_count)
            return;
#pragma unroll 1
        do {
            int64_t position = origin + (int64_t)frame * settings.hop;
            float x[ROWS];
            if (position < first_inside || position > last_inside)
                read_edge(frame, held_first + position, x);
            else if (s16)
                read_inside((const int16_t *)samples + position, x);
            else
                read_inside((const float *)samples + position, x);
            if (settings.detrend == BFLY_DETREND_MEAN)
                detrend(x);
            if (tables.frame_emphasis != 0)
                emphasise(x);
            const float *window = tables.window + column;
            unrolled<0, ROWS>([&](auto row) { x[row] *= __ldg(window + row * COLUMNS); });
            transform(x, frame_area(frame));
            frame += WARPS;
        } while (SHARE > 1 && frame < frame_count);
    }

    static INLINE int own_frame()
    {
        return threadIdx.x % FRAMES;
    }

    static INLINE int own_row()
    {
        return threadIdx.x / FRAMES;
    }

    /* Step 2. Afterwards shared memory is free again. */
    static INLINE void take_row(float2 (&values)[COLUMNS])
    {
        const float2 *row = frame_area(own_frame()) + own_row() * Shape::ROW_STRIDE;
        __syncthreads();
        unrolled<0, COLUMNS / 2>([&](auto i) {
            float4 pair = reinterpret_cast<const float4 *>(row)[i];
            values[2 * i] = {pair.x, pair.y};
            values[2 * i + 1] = {pair.z, pair.w};
        });
        if (COLUMNS % 2)
            values[COLUMNS - 1] = row[COLUMNS - 1];
        __syncthreads();
    }

    /* Step 4. each_bin(put) is to call put(bin, value) for the bins that this thread holds. */
    template <typename EachBin> INLINE void finish(EachBin each_bin)
    {
        if (tables.settings.outputs == BFLY_MEL) {
            float *powers = reinterpret_cast<float *>(shared_tile) + own_frame();
            if (tables.corrections)
                each_bin([&](int bin, float2 value) {
                    powers[bin * FRAMES] = power_of(corrected(tables, bin, value));
                });
            else
                each_bin([&](int bin, float2 value) { powers[bin * FRAMES] = power_of(value); });
            __syncthreads();
            store_mels();
        } else {
            float2 *bins = frame_area(own_frame());
            each_bin([&](int bin, float2 value) { bins[bin] = value; });
            __syncthreads();
            store_spectra();
        }
        seen.report(place);
    }

    INLINE void store_spectra()
    {
        float *frames = place.slice->frames;
        float *powers = place.slice->powers;
        for (int frame = threadIdx.x / WARP; frame < frame_count; frame += WARPS)
            for (int bin = lane; bin < BINS; bin += WARP)
                store_bin(tables, frames, powers, place.first_frame + frame, bin,
                          frame_area(frame)[bin], seen);
    }

    static constexpr int QUAD = 4; /* frames that one thread filters together */
    static constexpr int QUADS = FRAMES / QUAD;

    INLINE void take_magnitudes() const
    {
        float *powers = reinterpret_cast<float *>(shared_tile);
        for (int i = threadIdx.x; i < BINS * FRAMES; i += THREADS)
            powers[i] = magnitude_of(tables, powers[i]);
        __syncthreads();
    }

    INLINE void filter(int mel, int quad, float (&sums)[QUAD]) const
    {
        bfly_gpu_mel_row row = load_mel_row(tables, mel);
        const float4 *steps = reinterpret_cast<const float4 *>(tables.mel_weights) + row.first_step;
        const float4 *powers = shared_tile + row.first_bin * QUADS + quad;
#pragma unroll 1
        for (int step = 0; step < row.step_count; step++, powers += BFLY_GPU_MEL_STEP * QUADS) {
            float4 loaded = __ldg(steps + step);
            const float weights[] = {loaded.x, loaded.y, loaded.z, loaded.w};
            unrolled<0, BFLY_GPU_MEL_STEP>([&](auto i) {
                float4 power = powers[i * QUADS];
                sums[0] = fmaf(weights[i], power.x, sums[0]);
                sums[1] = fmaf(weights[i], power.y, sums[1]);
                sums[2] = fmaf(weights[i], power.z, sums[2]);
                sums[3] = fmaf(weights[i], power.w, sums[3]);
            });
        }
    }

    INLINE void store_mels()
    {
        const bfly_compression &steps = tables.compression;
        const int mel_count = tables.frame_floats;
        const int quad = threadIdx.x % QUADS;
        const int live = frame_count - quad * QUAD; /* the others hold whatever was in memory */
        const bool floors_frames = tables.settings.clamp == BFLY_SPAN_FRAME;
        float *out = place.slice->frames + (size_t)(place.first_frame + quad * QUAD) * mel_count;
        __builtin_assume(__isGlobal(out));
        if (tables.settings.kind == BFLY_KIND_MAGNITUDE)
            take_magnitudes();

        /* The widest rows first, so that the turn which leaves threads idle is the shortest. */
        const int widest = mel_count - 1 - threadIdx.x / QUADS;
        float maxima[QUAD] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
        witness of_frames[QUAD];
        for (int mel = widest; mel >= 0; mel -= THREADS / QUADS) {
            float values[QUAD] = {};
            filter(mel, quad, values);
            if (steps.log_scale != 0) {
                unrolled<0, QUAD>([&](auto i) {
                    of_frames[i].see(values[i]);
                    values[i] = logarithm(steps, values[i]);
                });
            }
            unrolled<0, QUAD>([&](auto i) {
                maxima[i] = fmaxf(maxima[i], values[i]);
                float value = floors_frames ? values[i] : rescaled(steps, values[i]);
                of_frames[i].see(value);
                if (i < live)
                    out[i * mel_count + mel] = value;
            });
        }

        float maximum = -INFINITY;
        unrolled<0, QUAD>([&](auto i) {
            if (i < live) {
                seen.see(of_frames[i].state);
                maximum = fmaxf(maximum, maxima[i]);
            }
        });
        if (tables.settings.clamp == BFLY_SPAN_CLIP)
            offer_maximum(place.slice, maximum);
        if (floors_frames)
            floor_frames(maxima);
    }

    /* Goes over the tile's output again, now that each frame's maximum is known. */
    INLINE void floor_frames(float (&maxima)[QUAD])
    {
        float *of_warps = reinterpret_cast<float *>(shared_tile) + BINS * FRAMES;
        unrolled<0, QUAD>([&](auto i) {
            for (int distance = QUADS; distance < WARP; distance *= 2)
                maxima[i] = fmaxf(maxima[i], __shfl_xor_sync(ALL_LANES, maxima[i], distance));
            if (lane < QUADS)
                of_warps[threadIdx.x / WARP * FRAMES + lane * QUAD + i] = maxima[i];
        });
        __syncthreads();

        constexpr int SHARERS = THREADS / FRAMES;
        int frame = threadIdx.x / SHARERS;
        if (frame >= frame_count)
            return;
        float maximum = -INFINITY;
        unrolled<0, WARPS>([&](auto i) { maximum = fmaxf(maximum, of_warps[i * FRAMES + frame]); });
        float floor = maximum - tables.compression.frame_range;
        float *out =
            place.slice->frames + (size_t)(place.first_frame + frame) * tables.frame_floats;
        __builtin_assume(__isGlobal(out));
#pragma unroll 5
        for (int mel = threadIdx.x % SHARERS; mel < tables.frame_floats; mel += SHARERS) {
            out[mel] = rescaled(tables.compression, fmaxf(out[mel], floor));
            seen.see(out[mel]);
        }
    }
};

#endif
