/* The exact transform at the tuned sizes, on the plan of tile.cuh.
 *
 * Columns are real, so only rows 1 to ROWS / 2 - 1 of their transforms are kept. After a twiddle,
 * the transform of row r gives the bins r + ROWS k, and those past the middle are the conjugates of
 * the bins that the missing rows would give. What is left are the multiples of ROWS / 2. They are
 * the transform of the frame folded to 2 COLUMNS real samples, which row 0 carries in pairs. */
#include "gpu/kernels/tile_load.cuh"
#include "gpu/kernels/tile_store.cuh"

template <typename Shape> INLINE void run_exact(const bfly_gpu_arguments &arguments)
{
    constexpr int ROWS = Shape::ROWS, COLUMNS = Shape::COLUMNS;
    const tile<Shape> own(arguments);
    witness seen;

    const lane_table<Shape, float2, ROWS / 2 - 1> twiddles(own.tables.twiddles);
    for_each_column(own, [&](const float(&samples)[ROWS], float2 *area) {
        float2 bins[ROWS / 2];
        real_dft(samples, bins);
        seen.see(bins[0].x + bins[0].y);
        unrolled<1, ROWS / 2>([&](auto row) { bins[row] = bins[row] * twiddles[row - 1]; });
        if (own.has_column()) {
            float *folded = reinterpret_cast<float *>(area);
            folded[own.column()] = bins[0].x;
            folded[own.column() + COLUMNS] = bins[0].y;
            unrolled<1, ROWS / 2>(
                [&](auto row) { area[row * Shape::ROW_STRIDE + own.column()] = bins[row]; });
        }
    });

    seen.report(own.place);

    float2 values[COLUMNS];
    own.take_row(values);
    dft(values);

    const int row = own.own_row();
    store_tile(own, [&](auto put) {
        if (row > 0) {
            unrolled<0, COLUMNS>([&](auto k) {
                if (2 * k < COLUMNS)
                    put(row, ROWS * k, values[k]);
                else
                    put(-row, ROWS * (COLUMNS - k), conjugate(values[k]));
            });
            return;
        }
        put(0, 0, {values[0].x + values[0].y, 0});
        put(0, Shape::SIZE / 2, {values[0].x - values[0].y, 0});
        unrolled<1, (COLUMNS + 1) / 2>([&](auto k) {
            float2 low = values[k];
            float2 high = values[COLUMNS - k];
            split_pair(low, high, unit_root<k.value, 2 * COLUMNS>());
            put(0, ROWS / 2 * k, low);
            put(0, ROWS / 2 * (COLUMNS - k), high);
        });
        if (COLUMNS % 2 == 0)
            put(0, Shape::SIZE / 4, conjugate(values[COLUMNS / 2]));
    });
}

#define DEFINE(size, columns, frames, blocks)                                                      \
    using shape_##size = tile_shape<size, columns, frames, true>;                                  \
    KERNEL(exact_##size, shape_##size::THREADS, blocks)                                            \
    {                                                                                              \
        run_exact<shape_##size>(arguments);                                                        \
    }

BFLY_GPU_EXACT_SHAPES(DEFINE)
