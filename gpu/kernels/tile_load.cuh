/* Step 1 of tile.cuh: from samples to windowed columns. */
#ifndef BFLY_GPU_KERNELS_TILE_LOAD_CUH
#define BFLY_GPU_KERNELS_TILE_LOAD_CUH

#include "gpu/kernels/tile.cuh"

/* A lane's entries of a table that is laid out as [entry][column]. They are kept in registers if
 * the warp has several frames, and they are few enough. */
template <typename Shape, typename Value, int COUNT> struct lane_table {
    static constexpr bool KEPT = Shape::TURNS > 1 && COUNT <= 16;
    const Value *first;
    Value kept[KEPT ? COUNT : 1];

    INLINE explicit lane_table(const void *table)
        : first((const Value *)table + tile<Shape>::column())
    {
        if constexpr (KEPT)
            unrolled<0, COUNT>([&](auto entry) { kept[entry] = load(entry); });
    }

    INLINE Value load(int entry) const
    {
        return __ldg(first + entry * Shape::COLUMNS);
    }

    INLINE Value operator[](int entry) const
    {
        return KEPT ? kept[entry] : load(entry);
    }
};

/* Reads and filters this lane's column of any frame at all. */
template <typename Shape> struct column_reader {
    static constexpr int ROWS = Shape::ROWS, COLUMNS = Shape::COLUMNS;
    const bfly_gpu_tables &tables;
    const int column = tile<Shape>::column();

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
        auto read = [&](int row, int shift) {
            return in_window(row) ? load_sample(own + row * COLUMNS + shift) : 0;
        };
        unrolled<0, ROWS>([&](auto row) { x[row] = read(row, 0); });
        if (tables.clip_emphasis != 0)
            unrolled<0, ROWS>(
                [&](auto row) { x[row] = fmaf(-tables.clip_emphasis, read(row, -1), x[row]); });
    }

    /* By way of the frame's shared memory, since a loop cannot index registers. */
    INLINE void read_edge(const bfly_gpu_slice &slice, int64_t start, float2 *area,
                          float (&x)[ROWS]) const
    {
        float *staged = reinterpret_cast<float *>(area) + column;
#pragma unroll 1
        for (int row = 0; row < ROWS && tile<Shape>::has_column(); row++)
            staged[row * COLUMNS] =
                in_window(row) ? padded_sample(tables, slice, start + window_index(row)) : 0;
        __syncwarp();
        unrolled<0, ROWS>([&](auto row) { x[row] = staged[row * COLUMNS]; });
        __syncwarp();
    }

    INLINE void detrend(float (&x)[ROWS]) const
    {
        float sum = 0;
        unrolled<0, ROWS>([&](auto row) { sum += x[row]; });
        double total = across_lanes(tile<Shape>::has_column() ? (double)sum : 0.0, WARP, add());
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

/* For frames that are wholly held, and need nothing but the window. The loop is unrolled so that
 * one frame's loads overlap with the arithmetic of the one before. */
template <typename Shape, typename Sample, typename Use>
INLINE void read_plain_frames(const Sample *samples, int hop, int first_frame, Use use)
{
    const Sample *column = samples + first_frame * hop + tile<Shape>::column();
#pragma unroll
    for (int turn = 0; turn < Shape::TURNS; turn++, column += hop) {
        float x[Shape::ROWS];
        unrolled<0, Shape::ROWS>(
            [&](auto row) { x[row] = load_sample(column + row * Shape::COLUMNS); });
        use(x, first_frame + turn);
    }
}

/* Calls transform(this lane's windowed column, the frame's area) for each frame of this warp. */
template <typename Shape, typename Transform>
INLINE void for_each_column(const tile<Shape> &own, Transform transform)
{
    const bfly_gpu_tables &tables = own.tables;
    const bfly_gpu_slice &slice = *own.place.slice;
    const int hop = tables.settings.hop;
    const lane_table<Shape, float, Shape::ROWS> window(tables.window);
    auto use = [&](float(&x)[Shape::ROWS], int frame) {
        unrolled<0, Shape::ROWS>([&](auto row) { x[row] *= window[row]; });
        transform(x, own.frame_area(frame));
    };

    int first_frame = threadIdx.x / WARP * Shape::TURNS;
    if (Shape::WARPS > Shape::FRAMES && first_frame >= Shape::FRAMES)
        return;
    int64_t start = __ldg(&slice.start) + (int64_t)own.place.first_frame * hop;
    int64_t position = start - __ldg(&slice.first);
    bool inside = position >= 0 &&
                  start + (int64_t)(Shape::FRAMES - 1) * hop + Shape::SIZE <= __ldg(&slice.end);
    const void *samples = slice.samples;
    bool s16 = __ldg(&slice.format) == BFLY_S16;
    if (tables.plain && inside && own.frame_count == Shape::FRAMES) {
        if (s16)
            read_plain_frames<Shape>((const int16_t *)samples + position, hop, first_frame, use);
        else
            read_plain_frames<Shape>((const float *)samples + position, hop, first_frame, use);
        return;
    }
#pragma unroll 1
    for (int frame = first_frame; frame < first_frame + Shape::TURNS; frame++) {
        float x[Shape::ROWS];
        column_reader<Shape>{tables}.read(slice, slice.start + (int64_t)own.in_slice(frame) * hop,
                                          own.frame_area(frame), x);
        use(x, frame);
    }
}

#endif
