/* Step 1 of tile.cuh: from samples to windowed columns. */
#ifndef BFLY_GPU_KERNELS_TILE_LOAD_CUH
#define BFLY_GPU_KERNELS_TILE_LOAD_CUH

#include "gpu/kernels/tile.cuh"

/* This lane's column of the window, which is laid out as [row / 4][column][row % 4]. The middle
 * half of a periodic Hann or Hamming window follows from the rest, for less than it costs to load.
 */
template <typename Shape>
INLINE void load_window(const bfly_gpu_tables &tables, float (&window)[Shape::ROWS])
{
    constexpr int ROWS = Shape::ROWS;
    constexpr bool DERIVES = ROWS >= 16 && Shape::REAL; /* networks are short of registers */
    const float4 *own = reinterpret_cast<const float4 *>(tables.window) + tile<Shape>::column();
    auto load = [&](int row) {
        /* The compiler would move __ldg() out of the loop over tiles, and then spill the values. */
        float4 four = __ldca(own + row / 4 * Shape::COLUMNS);
        window[row] = four.x;
        window[row + 1] = four.y;
        window[row + 2] = four.z;
        window[row + 3] = four.w;
    };
#pragma unroll
    for (int row = 0; row < ROWS / 2; row += 4) {
        const int outer = row < ROWS / 4 ? row : row + ROWS / 2;
        const int middle = outer ^ ROWS / 2;
        load(outer);
#pragma unroll
        for (int i = 0; i < 4; i++)
            window[middle + i] = tables.window_sum - window[outer + i];
        if (!DERIVES || tables.window_sum == 0)
            load(middle);
    }
}

/* Reads and filters this lane's column of any frame at all. */
template <typename Shape> struct column_reader {
    static constexpr int ROWS = Shape::ROWS, COLUMNS = Shape::COLUMNS;
    static constexpr int EDGE_ROWS = 8; /* that are read at once */
    const bfly_gpu_tables &tables;
    const int column = tile<Shape>::column();

    /* The position in the window of this lane's sample in `row`. */
    INLINE int window_index(int row) const
    {
        return row * COLUMNS + (column - tables.window_offset);
    }

    /* Outside the window, its nearest sample stands in, and is multiplied by 0. */
    INLINE int nearest(int row) const
    {
        return max(min(window_index(row), tables.settings.win - 1), 0);
    }

    /* `first` is the first sample under the window. */
    template <typename Sample> INLINE void read_inside(const Sample *first, float (&x)[ROWS]) const
    {
        if (tables.clip_emphasis == 0) {
            unrolled<0, ROWS>([&](auto row) { x[row] = load_sample(first + nearest(row)); });
            return;
        }
        unrolled<0, ROWS>([&](auto row) {
            const Sample *own = first + nearest(row);
            x[row] = fmaf(-tables.clip_emphasis, load_sample(own - 1), load_sample(own));
        });
    }

    /* By way of the frame's shared memory, since a loop cannot index registers. */
    INLINE void read_edge(const bfly_gpu_slice &slice, int64_t start, float2 *area,
                          float (&x)[ROWS]) const
    {
        float *staged = reinterpret_cast<float *>(area) + column;
#pragma unroll 1
        for (int row = 0; row < ROWS && tile<Shape>::has_column(); row += EDGE_ROWS) {
            float values[EDGE_ROWS];
            padded_samples(
                tables, slice, [&](int i) { return start + nearest(row + i); }, values);
            unrolled<0, EDGE_ROWS>([&](auto i) { staged[(row + i) * COLUMNS] = values[i]; });
        }
        __syncwarp();
        unrolled<0, ROWS>([&](auto row) { x[row] = staged[row * COLUMNS]; });
        __syncwarp();
    }

    INLINE void detrend(float (&x)[ROWS]) const
    {
        float sum = 0;
        unrolled<0, ROWS>([&](auto row) {
            if ((unsigned)window_index(row) < tables.settings.win)
                sum += x[row];
        });
        double total = across_lanes(tile<Shape>::has_column() ? (double)sum : 0.0, WARP, add());
        float mean = (float)(total * tables.mean_scale);
        unrolled<0, ROWS>([&](auto row) { x[row] -= mean; });
    }

    /* A sample's predecessor is in the lane before, or at the end of the row before. The window's
     * first sample is its own, since it stands in for those before. */
    INLINE void emphasise(float (&x)[ROWS]) const
    {
        int source = (column + COLUMNS - 1) % COLUMNS;
#pragma unroll
        for (int row = ROWS - 1; row >= 0; row--) {
            float offered = column == COLUMNS - 1 ? x[max(row - 1, 0)] : x[row];
            float before = __shfl_sync(ALL_LANES, offered, source);
            bool is_first = row == 0 && column == 0;
            x[row] = fmaf(-tables.frame_emphasis, is_first ? x[row] : before, x[row]);
        }
    }

    INLINE void read(const bfly_gpu_slice &slice, int64_t start, float2 *area,
                     float (&x)[ROWS]) const
    {
        int64_t position = start - slice.first;
        if (position < (tables.clip_emphasis != 0) || start + tables.settings.win > slice.end)
            read_edge(slice, start, area, x);
        else if (slice.format == BFLY_S16)
            read_inside((const int16_t *)slice.samples + position, x);
        else
            read_inside((const float *)slice.samples + position, x);
        if (tables.settings.detrend == BFLY_DETREND_MEAN)
            detrend(x);
        if (tables.frame_emphasis != 0)
            emphasise(x);
    }
};

/* For the frames of a plain tile. The loop is unrolled so that all their loads are issued early.
 * With a constant hop of whole rows, the compiler then loads a sample once for all the frames over
 * it. */
template <typename Shape, typename Sample, typename Transform>
INLINE void read_plain_frames(const tile<Shape> &own, const Sample *samples, int hop,
                              int first_frame, Transform transform)
{
    const Sample *column = samples + (unsigned)(first_frame * hop + own.column());
    float window[Shape::ROWS];
    load_window<Shape>(own.tables, window);
#pragma unroll
    for (int turn = 0; turn < Shape::TURNS; turn++, column += hop) {
        float x[Shape::ROWS];
        unrolled<0, Shape::ROWS>(
            [&](auto row) { x[row] = load_sample(column + row * Shape::COLUMNS); });
        if (Shape::ALL_WARPS_READ && turn == 0)
            __syncthreads();
        transform(x, window, own.frame_area(first_frame + turn));
    }
}

template <typename Shape, typename Transform>
INLINE void read_any_frames(const tile<Shape> &own, int first_frame, Transform transform)
{
    const bfly_gpu_slice slice = *own.place().slice;
    const int64_t hop = own.tables.settings.hop;
    if (Shape::ALL_WARPS_READ)
        __syncthreads();
#pragma unroll 1
    for (int frame = first_frame; frame < first_frame + Shape::TURNS; frame++) {
        float x[Shape::ROWS], window[Shape::ROWS];
        int64_t start = slice.start + (own.note.first_frame + own.filled(frame)) * hop;
        column_reader<Shape>{own.tables}.read(slice, start, own.frame_area(frame), x);
        load_window<Shape>(own.tables, window);
        transform(x, window, own.frame_area(frame));
    }
}

/* Calls transform(this lane's column, its window, the frame's area) for each frame of this warp.
 * Each way there waits, as late as it can, for the tile before to leave shared memory. */
template <typename Shape, typename Transform>
INLINE void for_each_column(const tile<Shape> &own, Transform transform)
{
    const int first_frame = threadIdx.x / WARP * Shape::TURNS;
    if (!Shape::ALL_WARPS_READ) {
        __syncthreads();
        if (first_frame >= Shape::FRAMES)
            return;
    }
    const tile_note note = own.note;
    auto read_plain = [&](int hop) {
        if (note.s16)
            read_plain_frames(own, (const int16_t *)note.samples, hop, first_frame, transform);
        else
            read_plain_frames(own, (const float *)note.samples, hop, first_frame, transform);
    };
    if (!note.plain)
        read_any_frames(own, first_frame, transform);
    else if (Shape::USUAL_HOP && own.tables.settings.hop == Shape::USUAL_HOP)
        read_plain(Shape::USUAL_HOP);
    else
        read_plain(own.tables.settings.hop);
}

#endif
