/* The exact transform at the tuned sizes, on the plan of tile.cuh.
 *
 * Columns are real, so only rows 1 to ROWS / 2 - 1 of their transforms are kept. After a twiddle,
 * the transform of row r gives the bins r + ROWS k, and those past the middle are the conjugates of
 * the bins that the missing rows would give. What is left are the multiples of ROWS / 2. They are
 * the transform of the frame folded to 2 COLUMNS real samples, which row 0 carries in pairs. */
#include "gpu/kernels/tile.cuh"

template <typename Shape> INLINE void run_exact(const bfly_gpu_arguments &arguments)
{
    constexpr int ROWS = Shape::ROWS, COLUMNS = Shape::COLUMNS;
    tile<Shape> own(arguments);

    own.for_each_column([&](const float(&samples)[ROWS], float2 *area) {
        float2 bins[ROWS / 2];
        real_dft(samples, bins);
        own.seen.see(bins[0].x + bins[0].y);
        const bfly_complex *twiddles = own.tables.twiddles + own.column;
        unrolled<1, ROWS / 2>(
            [&](auto row) { bins[row] = bins[row] * load_complex(twiddles, (row - 1) * COLUMNS); });
        if (own.lane < COLUMNS) {
            float *folded = reinterpret_cast<float *>(area);
            folded[own.lane] = bins[0].x;
            folded[own.lane + COLUMNS] = bins[0].y;
            unrolled<1, ROWS / 2>(
                [&](auto row) { area[row * Shape::ROW_STRIDE + own.lane] = bins[row]; });
        }
    });

    float2 values[COLUMNS];
    own.take_row(values);
    dft(values);

    const int row = own.own_row();
    own.finish([&](auto put) {
        if (row > 0) {
            unrolled<0, COLUMNS>([&](auto k) {
                if (2 * k < COLUMNS)
                    put(ROWS * k + row, values[k]);
                else
                    put(ROWS * (COLUMNS - k) - row, conjugate(values[k]));
            });
            return;
        }
        put(0, {values[0].x + values[0].y, 0});
        put(Shape::SIZE / 2, {values[0].x - values[0].y, 0});
        unrolled<1, (COLUMNS + 1) / 2>([&](auto k) {
            float2 low = values[k];
            float2 high = values[COLUMNS - k];
            split_pair(low, high, unit_root<k.value, 2 * COLUMNS>());
            put(ROWS / 2 * k, low);
            put(ROWS / 2 * (COLUMNS - k), high);
        });
        if (COLUMNS % 2 == 0)
            put(Shape::SIZE / 4, conjugate(values[COLUMNS / 2]));
    });
}

#define DEFINE(size, columns, frames, blocks)                                                      \
    using shape_##size = tile_shape<size, columns, frames, true>;                                  \
    KERNEL(exact_##size, shape_##size::THREADS, blocks)                                            \
    {                                                                                              \
        run_exact<shape_##size>(arguments);                                                        \
    }

BFLY_GPU_EXACT_SHAPES(DEFINE)
