/* Learned and gated networks at the tuned sizes, on the plan of tile.cuh.
 *
 * In bit-reversed order the samples of a column are neighbours, so the first log2(ROWS) stages stay
 * within columns and the others within rows. The twiddles are stored as [stage][butterfly][column]
 * and then as [stage][butterfly][row], so that a warp reads neighbouring ones. */
#include "gpu/kernels/tile_load.cuh"
#include "gpu/kernels/tile_store.cuh"

template <typename Shape> INLINE void run_butterfly(const bfly_gpu_arguments &arguments)
{
    constexpr int ROWS = Shape::ROWS, COLUMNS = Shape::COLUMNS;
    constexpr int COLUMN_TWIDDLES = log2_of(ROWS) * ROWS / 2;
    const tile<Shape> own(arguments);
    witness seen;

    const lane_table<Shape, float2, COLUMN_TWIDDLES> of_column(own.tables.twiddles);
    for_each_column(own, [&](const float(&samples)[ROWS], float2 *area) {
        float2 values[ROWS];
        unrolled<0, ROWS>([&](auto row) {
            constexpr int place = reversed(row, ROWS);
            values[place] = {samples[row], 0};
            seen.see(samples[row]); /* closed gates may keep it from every output */
        });
        network(values, [&](int stage, int index) { return of_column[stage * ROWS / 2 + index]; });
        unrolled<0, ROWS>([&](auto row) { area[row * COLUMNS + own.column()] = values[row]; });
    });

    seen.report(own.place);

    float2 by_column[COLUMNS], values[COLUMNS];
    own.take_row(by_column);
    unrolled<0, COLUMNS>([&](auto column) {
        constexpr int place = reversed(column, COLUMNS);
        values[place] = by_column[column];
    });
    const int row = own.own_row();
    const bfly_complex *twiddles = own.tables.twiddles + COLUMN_TWIDDLES * COLUMNS + row;
    network(values, [&](int stage, int index) {
        return load_complex(twiddles, (stage * COLUMNS / 2 + index) * ROWS);
    });

    store_tile(own, [&](auto put) {
        unrolled<0, COLUMNS / 2>([&](auto k) { put(row, ROWS * k, values[k]); });
        if (row == 0)
            put(0, Shape::SIZE / 2, values[COLUMNS / 2]);
    });
}

#define DEFINE(size, columns, frames, blocks)                                                      \
    using shape_##size = tile_shape<size, columns, frames, false>;                                 \
    KERNEL(butterfly_##size, shape_##size::THREADS, blocks)                                        \
    {                                                                                              \
        run_butterfly<shape_##size>(arguments);                                                    \
    }

BFLY_GPU_BUTTERFLY_SHAPES(DEFINE)
