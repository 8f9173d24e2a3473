/* The exact transform at the tuned sizes, on the plan of tile.cuh.
 *
 * Columns are real, so only rows 1 to ROWS / 2 - 1 of their transforms are kept. The transform of
 * row r, shifted by r / ROWS of a bin, gives the bins r + ROWS k, and those past the middle are the
 * conjugates of the bins that the missing rows would give. What is left are the multiples of
 * ROWS / 2. They are the transform of the frame folded to 2 COLUMNS real samples, which row 0
 * carries in pairs. The twiddles are stored two by two, as [pair][row]. */
#include "gpu/kernels/tile_load.cuh"
#include "gpu/kernels/tile_store.cuh"

/* Turns row 0's transform into its bins, and returns the last. They are left as another row's
 * would be: even multiples of ROWS / 2 upwards, and then the odd ones downwards and conjugated. */
template <int COLUMNS> INLINE float split_first_row(float2 (&values)[COLUMNS])
{
    float last = values[0].x - values[0].y;
    float2 bins[COLUMNS];
    bins[0] = {values[0].x + values[0].y, 0};
    if (COLUMNS % 2 == 0)
        bins[COLUMNS / 2] = conjugate(values[COLUMNS / 2]);
    unrolled<1, (COLUMNS + 1) / 2>([&](auto k) {
        bins[k] = values[k];
        bins[COLUMNS - k] = values[COLUMNS - k];
        split_pair(bins[k], bins[COLUMNS - k], unit_root<k.value, 2 * COLUMNS>());
    });
    unrolled<0, COLUMNS>([&](auto k) {
        if constexpr (2 * k.value < COLUMNS)
            values[k] = bins[2 * k];
        else
            values[k] = conjugate(bins[2 * (COLUMNS - k) - 1]);
    });
    return last;
}

template <typename Shape> INLINE void run_exact(const tile<Shape> &own)
{
    constexpr int ROWS = Shape::ROWS, COLUMNS = Shape::COLUMNS;
    using column = float[ROWS];

    auto transform_column = [&](const column &samples, const column &window, float2 *area) {
        float2 bins[ROWS / 2];
        real_dft<ROWS>(samples, window, bins);
        if (own.has_column()) {
            float *folded = reinterpret_cast<float *>(area);
            folded[own.column()] = bins[0].x;
            folded[own.column() + COLUMNS] = bins[0].y;
            unrolled<1, ROWS / 2>(
                [&](auto row) { area[row * Shape::ROW_STRIDE + own.column()] = bins[row]; });
        }
    };
    for_each_column(own, transform_column);

    const int row = own.own_row();
    float2 values[COLUMNS];
    own.take_row(values);
    shifted_dft(values, [&](int index) {
        return of_pair(own.twiddles()[index / 2 * Shape::KEPT_ROWS + row], index);
    });
    own.release_rows();

    witness seen;
    float last = 0;
    if (row == 0) {
        last = split_first_row(values);
        seen.see(last); /* every sample counts in it, even if no mel row does */
    }
    store_tile(own, seen, [&](auto put) {
        const int below = row > 0 ? -row : -ROWS / 2;
        unrolled<0, COLUMNS>([&](auto k) {
            if (2 * k < COLUMNS)
                put(row, ROWS * k, values[k]);
            else
                put(below, ROWS * (COLUMNS - k), conjugate(values[k]));
        });
        if (row == 0)
            put(0, Shape::SIZE / 2, {last, 0});
    });
}

#define DEFINE(size, columns, frames, blocks, hop)                                                 \
    using shape_##size = tile_shape<size, columns, frames, hop, true>;                             \
    KERNEL(exact_##size, shape_##size::THREADS, blocks)                                            \
    {                                                                                              \
        for_each_tile<shape_##size>(arguments, [](const auto &own) { run_exact(own); });           \
    }

BFLY_GPU_EXACT_SHAPES(DEFINE)
