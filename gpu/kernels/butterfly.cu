/* Learned and gated networks at the tuned sizes, on the plan of tile.cuh.
 *
 * In bit-reversed order the samples of a column are neighbours, so the first log2(ROWS) stages stay
 * within columns and the others within rows. The twiddles are stored two by two, as
 * [stage][pair][column] and then as [stage][pair][row], so that a warp reads neighbouring ones. */
#include "gpu/kernels/tile_load.cuh"
#include "gpu/kernels/tile_store.cuh"

template <typename Shape> INLINE void run_butterfly(const tile<Shape> &own)
{
    constexpr int ROWS = Shape::ROWS, COLUMNS = Shape::COLUMNS;
    constexpr int COLUMN_PAIRS = log2_of(ROWS) * ROWS / 4;
    using column = float[ROWS];
    const float4 *pairs = reinterpret_cast<const float4 *>(own.tables.twiddles);
    witness seen;

    auto transform_column = [&](const column &samples, const column &window, float2 *area) {
        float2 values[ROWS];
        unrolled<0, ROWS>([&](auto row) {
            constexpr int place = reversed(row, ROWS);
            values[place] = {samples[row] * window[row], 0};
            seen.see(values[place].x); /* closed gates may keep it from every output */
        });
        network(values, [&](int stage, int index) {
            return of_pair(__ldg(pairs + own.column() + (stage * ROWS / 4 + index / 2) * COLUMNS),
                           index);
        });
        unrolled<0, ROWS>([&](auto row) { area[row * COLUMNS + own.column()] = values[row]; });
    };
    for_each_column(own, transform_column);

    float2 by_column[COLUMNS], values[COLUMNS];
    own.take_row(by_column);
    unrolled<0, COLUMNS>([&](auto i) {
        constexpr int place = reversed(i, COLUMNS);
        values[place] = by_column[i];
    });
    const int row = own.own_row();
    const float4 *of_row = pairs + COLUMN_PAIRS * COLUMNS + row;
    network(values, [&](int stage, int index) {
        return of_pair(__ldg(of_row + (stage * COLUMNS / 4 + index / 2) * ROWS), index);
    });
    own.release_rows();

    store_tile(own, seen, [&](auto put) {
        unrolled<0, COLUMNS / 2>([&](auto k) { put(row, ROWS * k, values[k]); });
        if (row == 0)
            put(0, Shape::SIZE / 2, values[COLUMNS / 2]);
    });
}

#define DEFINE(size, columns, frames, blocks, hop)                                                 \
    using shape_##size = tile_shape<size, columns, frames, hop, false>;                            \
    KERNEL(butterfly_##size, shape_##size::THREADS, blocks)                                        \
    {                                                                                              \
        for_each_tile<shape_##size>(arguments, [](const auto &own) { run_butterfly(own); });       \
    }

BFLY_GPU_BUTTERFLY_SHAPES(DEFINE)
