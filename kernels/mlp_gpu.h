// One layer of the fused MLP on tensor cores. The block owns the tile. A warp owns up to 64 of the
// outputs, for every row, and works out 16 of them in a pass. So each weight is read once, by one
// warp, and then serves up to 128 rows. Between layers x waits in registers, in 16 bits.
#pragma once
#include "mlp.h"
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

// The tile is stored quarter by quarter, and a line holds one feature of 8 rows.
HOST_DEVICE Real *tile_at(Tile tile, int feature, int row) {
    return &tile.values[(feature & ~7) * tile.rows + (row & ~7) * 8 + (feature & 7) * 8 +
                        (row & 7)];
}

// This lane's pair i of the patch whose corner is (feature, row).
DEVICE uint32_t *tile_pair(Tile tile, int feature, int row, int i) {
    return (uint32_t *)tile_at(tile, feature + i % 2 * 8, row + i / 2 * 8) + lane_index();
}

DEVICE void save_tile(Real *saved, Tile tile, int features, int positions) {
    __syncthreads();
    for (int m = threadIdx.x / WARP * 16; m < features; m += blockDim.x / WARP * 16)
        UNROLLED(n, tile.rows / 16) {
            Patch patch;
            UNROLLED(i, 4) patch.pair[i] = *tile_pair(tile, m, 16 * n, i);
            *patch_at(saved, m, blockIdx.x * tile.rows + 16 * n, positions) = patch;
        }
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

DEVICE void layer_with_ring(Stream *x, Tile tile, Layer l, int ring) {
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

    UNROLLED(pass, MOST_PASSES) {
        if (pass >= passes) break;
        Patch *stream = x->patch[pass];
        float sums[ROW_PATCHES][8];
        UNROLLED(n, patches) {
            if (!l.residual) stream[n] = Patch();
            to_floats(sums[n], stream[n]);
        }
        sweep(sums, &feed, ring, tile, inputs);
        const Patch *at =
            patch_at(l.slope_at, first + 16 * pass, blockIdx.x * tile.rows, l.positions);
        Patch *saved = patch_at(l.saved, first + 16 * pass, blockIdx.x * tile.rows, l.positions);
        UNROLLED(n, patches) {
            Patch sum = to_patch(sums[n]);
            Patch before = l.slope_at ? load(at + 32 * n) : Patch();
            UNROLLED(i, 4) { // where the slope is 0, x stays as it was
                uint32_t taken = l.slope_at ? positive(before.pair[i]) : ~0U;
                stream[n].pair[i] = (sum.pair[i] & taken) | (stream[n].pair[i] & ~taken);
            }
        }
        if (l.saved)
            UNROLLED(n, patches) saved[32 * n] = relu(stream[n], l.relu);
    }

    __syncthreads(); // every warp has finished reading the tile
    UNROLLED(pass, MOST_PASSES) {
        if (pass >= passes) break;
        UNROLLED(n, patches) {
            Patch out = relu(x->patch[pass][n], l.relu);
            UNROLLED(i, 4) *tile_pair(tile, first + 16 * pass, 16 * n, i) = out.pair[i];
        }
    }
}

// A tile of 64 rows gets through weights twice as fast, and has the registers for a longer ring.
DEVICE void layer(Stream *x, Tile tile, Layer l) {
#ifndef SHORT_RING
    if (tile.rows == 64 && l.inputs % 256 == 0)
        layer_with_ring(x, tile, l, 16);
    else
#endif
        layer_with_ring(x, tile, l, 8);
}

static void pack_weights(Matrix w, int copies, Real *weights, Real *turned) {
    pack((Packing){w, 0, 0, copies, {weights, PADDED(w.rows), PADDED(w.columns)}},
         (Packing){transposed(w), 0, 0, copies, {turned, PADDED(w.columns), PADDED(w.rows)}});
}

// out = d_written^T read
static void multiply_saved(Matrix out, int copies, Real *d_written, Real *read, int positions) {
    Product p = {.out = out, .copies = copies, .scale = 1};
    multiply_packed(p, (Packed){d_written, ROUND_UP(out.rows, 64), positions},
                    (Packed){read, ROUND_UP(out.columns, 64), positions});
}
#endif
