// One layer of the fused MLP on a CPU. The tile and x stay in a core's own cache. Weights are cut
// into strips of STRIP outputs, and a strip is stored input by input. What is saved is a plain
// Matrix.
#pragma once
#include "tile.h"
#if !ON_GPU

enum { FEWEST_ROWS = 4, MOST_ROWS = 64, TILE_BYTES = 2 * sizeof(float) }; // x follows the tile
static inline int fewest_rows(void) { return FEWEST_ROWS; }
static inline bool has_room_for(Shape s) { return s.width % SQUARE == 0; }

typedef Tile Stream;

DEVICE void begin_stream(Stream *x, Tile tile) {
    *x = (Stream){tile.values + tile.features * tile.rows, tile.features, tile.rows};
}

HOST_DEVICE Real *tile_at(Tile tile, int feature, int row) {
    return &tile.values[row * tile.features + feature];
}

DEVICE void save_tile(Real *saved, Tile tile, int features, int positions) {
    for (int row = 0; row < tile.rows; row++)
        memcpy(saved + (size_t)(blockIdx.x * tile.rows + row) * features, tile_at(tile, 0, row),
               features * sizeof(float));
}

DEVICE void publish(void) {}
DEVICE void await_saving(void) {}

DEVICE void layer(Stream *x, Tile tile, Layer l, Saved saved) {
    if (l.save_to) save_tile(l.save_to, tile, l.inputs, saved.positions);
    for (int m = 0; m < l.outputs; m += STRIP)
        for (int row = 0; row < tile.rows; row += 4) {
            const float *strip = l.weights + m * l.inputs;
            float sums[4][STRIP];
            if (!l.backwards) {
                multiply(l.outputs - m, tile_at(*x, m, row), tile.features, l.residual,
                         tile_at(tile, 0, row), tile.features, 1, strip, STRIP, l.inputs);
                continue;
            }
            const float *at = saved.read +
                              (size_t)read_before((Shape){l.outputs}, l.l) * saved.positions +
                              (size_t)(blockIdx.x * tile.rows + row) * l.outputs + m;
            for (int i = 0; i < 4 * STRIP; i += 16)
                __builtin_prefetch(at + i / STRIP * l.outputs + i % STRIP);
            multiply(STRIP, *sums, STRIP, false, tile_at(tile, 0, row), tile.features, 1, strip,
                     STRIP, l.inputs);
            for (int n = 0; n < 4; n++) {
                float *restrict stream = tile_at(*x, m, row + n);
                for (int i = 0; i < STRIP; i++)
                    stream[i] =
                        (l.residual ? stream[i] : 0) + (at[n * l.outputs + i] > 0 ? sums[n][i] : 0);
            }
        }
    float lowest = l.relu ? 0 : -3e38F;
    for (int row = 0; row < tile.rows; row++)
        for (int m = 0; m < l.outputs; m += STRIP) {
            float *restrict out = tile_at(tile, m, row);
            const float *stream = tile_at(*x, m, row);
            for (int i = 0; i < STRIP; i++) out[i] = stream[i] < lowest ? lowest : stream[i];
        }
}

// A block owns a square of one copy of w^T, which has a column for each output.
KERNEL void pack_strips(Matrix w, Real *packed) {
    int inputs = rows_of(w);
    int across = CEIL_DIV(columns_of(w), SQUARE);
    int down = CEIL_DIV(inputs, SQUARE);
    int m = blockIdx.x % across * SQUARE;
    int k = blockIdx.x / across % down * SQUARE;
    int copy = blockIdx.x / across / down;
    Square *square = (Square *)shared_memory;
    if (m + SQUARE > columns_of(w)) memset(square, 0, 2 * sizeof(Square));
    read_right(square[0], square[1], nth(w, copy), k, m);
    packed += (size_t)copy * w.rows * w.columns;
    for (int j = 0; j < SQUARE; j += STRIP)
        for (int i = 0; i < MIN(SQUARE, inputs - k); i++)
            memcpy(packed + (m + j) * inputs + (k + i) * STRIP, &square[0][i][j],
                   sizeof(float[STRIP]));
}

static void pack_weights(Matrix w, int copies, Real *weights, Real *turned) {
    int squares = copies * CEIL_DIV(w.rows, SQUARE) * CEIL_DIV(w.columns, SQUARE);
    LAUNCH(pack_strips, squares, 1, 2 * sizeof(Square), transposed(w), weights);
    LAUNCH(pack_strips, squares, 1, 2 * sizeof(Square), w, turned);
}

// out = d_written^T read
static void multiply_saved(Matrix out, int copies, Real *d_written, Real *read, int positions) {
    fast_matmul((Product){out, transposed(matrix(d_written, positions, out.rows)),
                          matrix(read, positions, out.columns), copies, 1});
}
#endif
