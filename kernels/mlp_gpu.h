// One layer of the fused MLP on tensor cores. The block owns the tile. A warp owns up to 64 of the
// outputs, for every row, and works out 16 of them in a pass. So each weight is read once, by one
// warp, and then serves up to 128 rows. Between layers x waits in registers, in 16 bits.
#pragma once
#include "tile.h"
#if ON_GPU

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
enum { FEWEST_ROWS = 64 };
#else
enum { FEWEST_ROWS = 32 };
#endif
enum { MOST_ROWS = 128, ROW_PATCHES = MOST_ROWS / 16, MOST_PASSES = 4, TILE_BYTES = sizeof(half) };
static inline int fewest_rows(void) { return device.hopper ? 64 : 32; }

// A block has 4 warps, or 8 at width 512, and those can make only so many outputs.
static inline bool has_room_for(Shape s) {
    return (s.width == 128 || s.width == 256 || s.width == 512) &&
           OUTPUTS <= MOST_PASSES * 16 * (s.width == 512 ? 8 : 4);
}

typedef struct {
    Patch patch[MOST_PASSES][ROW_PATCHES];
} Stream;

// Left undefined, these registers would count as taken all through the tree search.
DEVICE void begin_stream(Stream *x, Tile tile) { *x = Stream(); }

// The tile is a packed matrix of features by rows.
HOST_DEVICE Real *tile_at(Tile tile, int feature, int row) {
    return &tile.values[(int)quartered_at(feature, row, tile.rows)];
}

DEVICE void save_tile(Real *saved, Tile tile, int features, int positions) {
    save_lines((Line *)saved + blockIdx.x * tile.rows, positions, (Line *)tile.values, tile.rows,
               CEIL_DIV(features, 8), tile.rows);
}

// A warp's weights for a layer lie end to end. A ring of registers keeps the loads ahead of the
// products, to hide the trip to the L2 cache.
typedef struct {
    const Patch *next; // the patch that ring[0] holds
    int left;          // patches, from that one on
    Patch ring[16];
} Feed;

// sums += the weights of the next 16 outputs * the tile. While two patches of the ring are
// multiplied, the two before them are refilled. A loop that could run no times would make the
// compiler wait for each product, so the test is at the end.
DEVICE void sweep(float sums[ROW_PATCHES][8], Feed *feed, int ring, Tile tile, int inputs) {
    ROLLED_FOR(int k = 0;;) {
        UNROLLED(turn, ring / 2) {
            begin_products();
            UNROLLED(i, 2) {
                uint32_t corner = line_of(tile.values) + (k / 8 + 4 * turn + 2 * i) * tile.rows;
                multiply_shared(sums, feed->ring[2 * turn + i],
                                (Operand){corner, 8, tile.rows, true}, tile.rows / 16);
            }
            end_products();
            UNROLLED(i, 2) {
                int ahead = 2 * turn + ring - 2 + i;
                if (ahead < ring || feed->left > ring)
                    feed->ring[ahead % ring] = load(feed->next + 32 * ahead);
            }
        }
        feed->next += 32 * ring;
        feed->left -= ring;
        if ((k += 16 * ring) >= inputs) break;
    }
    await_sums(sums, tile.rows / 16);
}

DEVICE void layer_with_ring(Stream *x, Tile tile, Layer l, Saved saved, int ring) {
    int patches = tile.rows / 16;
    int inputs = PADDED(l.inputs);
    int warp = warp_index();
    int passes = blockDim.x == 256 ? CEIL_DIV(l.outputs, 128) : CEIL_DIV(l.outputs, 64);
    int first = warp * passes * 16;
    // Warps with only padding to do drop out, but in fours, since on Hopper four multiply together.
    if ((warp & ~3) * passes * 16 >= l.outputs) passes = 0;

    Feed feed = {patch_at(l.weights, first, 0, inputs), passes * inputs / 16};
    UNROLLED(i, ring - 2) feed.ring[i] = load(feed.next + 32 * i);
    publish();
    if (l.save_to) save_tile(l.save_to, tile, l.inputs, saved.positions);

    UNROLLED(pass, MOST_PASSES) {
        if (pass >= passes) break;
        Patch *stream = x->patch[pass];
        float sums[ROW_PATCHES][8];
        UNROLLED(n, patches) {
            if (!l.residual) stream[n] = Patch();
            to_floats(sums[n], stream[n]);
        }
        // A word of signs serves 4 patches; with fewer rows, part of it is idle.
        int words = CEIL_DIV(patches, 4);
        uint32_t signs[ROW_PATCHES / 4] = {};
        uint32_t *own =
            (uint32_t *)saved.signs +
            (((l.l - l.backwards) * gridDim.x + blockIdx.x) * passes + pass) * words * blockDim.x +
            threadIdx.x;
        UNROLLED(w, words)
            if (l.backwards) signs[w] = own[w * blockDim.x];
        sweep(sums, &feed, ring, tile, inputs);
        UNROLLED(n, patches) {
            Patch sum = to_patch(sums[n]);
            UNROLLED(i, 4) { // where the slope is 0, x stays as it was
                uint32_t taken = l.backwards ? was_positive(signs[n / 4], 4 * n + i) : ~0U;
                stream[n].pair[i] = (sum.pair[i] & taken) | (stream[n].pair[i] & ~taken);
            }
        }
        if (!l.save_to || !l.relu) continue;
        UNROLLED(i, 4 * patches) signs[i / 16] |= sign_bits(stream[i / 4].pair[i % 4], i);
        UNROLLED(w, words) own[w * blockDim.x] = signs[w];
    }

    if (l.save_to) await_saving();
    __syncthreads(); // every warp has finished reading the tile
    UNROLLED(pass, MOST_PASSES) {
        if (pass >= passes) break;
        UNROLLED(n, patches)
            put_patch(tile.values, first + 16 * pass, 16 * n, tile.rows,
                      relu(x->patch[pass][n], l.relu));
    }
}

// A tile of 64 rows gets through weights twice as fast, and has the registers for a longer ring.
DEVICE void layer(Stream *x, Tile tile, Layer l, Saved saved) {
    if (tile.rows == 64 && l.inputs % 256 == 0)
        layer_with_ring(x, tile, l, saved, 16);
    else
        layer_with_ring(x, tile, l, saved, 8);
}

static void pack_weights(Matrix w, int copies, Real *weights, Real *turned) {
    pack(packing(w, 0, 0, PADDED(w.rows), PADDED(w.columns), copies, weights),
         packing(transposed(w), 0, 0, PADDED(w.columns), PADDED(w.rows), copies, turned), true);
}

// out = d_written^T read
static void multiply_saved(Matrix out, int copies, Real *d_written, Real *read, int positions) {
    Product p = {.out = out, .copies = copies, .scale = 1};
    multiply_packed(
        p, (Packed){d_written, ROUND_UP(out.rows, 64), positions, (size_t)out.rows * positions},
        (Packed){read, ROUND_UP(out.columns, 64), positions, (size_t)out.columns * positions});
}
#endif
