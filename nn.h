// The network: a residual MLP, its gradients and its optimiser.
//
//     x = W[0] inputs               layer 0
//     x = x + W[l] relu(x)          layers 1 to depth; x is the residual *stream*
//     outputs = W[l] relu(x)        layer depth + 1: a logit for each move, and one for the value
//
// There are no biases; instead the last input is always 1. Two routines do all the arithmetic:
// `layer` takes a block's positions through one layer, forwards or backwards, and `product`
// multiplies two matrices in memory. The file runs:
//
//     shapes                 what those two are given
//     the CPU                both of them, plainly
//     tensor cores           both of them again, for the GPU; this can wait for a second reading
//     forward and backward   from here on, everything is written once
//     the optimiser, and the first weights
//
// The head of azero.cu explains blocks, warps and lanes.
#pragma once
#include "games.h"
#include "support/random.h"

// ==== Shapes ====================================================================================
// A *row* is one position in a batch, a *feature* one number about it. A *packed* matrix is in the
// order in which the device likes to read it (see packed_at), and padded with zeros to a multiple
// of 128 each way.

#if ON_GPU
typedef half Real; // what gets multiplied; sums are always floats
#else
typedef float Real;
#endif

enum {
    NET_INPUTS = INPUTS + 1,
    NET_OUTPUTS = MOVES + 1,
    VALUE_OUTPUT = MOVES,
    MAX_WIDTH = 512,
    MAX_DEPTH = 64
};
#define PADDED(n) ROUND_UP(n, 128)

typedef struct {
    int width, depth;
    int features;     // the most that any layer reads or writes, padded
    int slot;         // features * width: every array has this much room for each layer
    float *weights;   // (layers, slot): a layer's (outputs, inputs) matrix, row by row
    Real *packed;     // (layers, slot): the same, packed
    Real *transposed; // (layers, slot): its transpose, packed, for the backward pass
} Net;

HOST_DEVICE int layers_of(Net net) { return net.depth + 2; }
HOST_DEVICE bool is_hidden(Net net, int l) { return l > 0 && l <= net.depth; }
HOST_DEVICE int inputs_of(Net net, int l) { return l == 0 ? (int)NET_INPUTS : net.width; }
HOST_DEVICE int outputs_of(Net net, int l) { return l > net.depth ? (int)NET_OUTPUTS : net.width; }

// The rows that one block works on, in its shared memory. Each layer overwrites its own input.
typedef struct {
    Real *values; // (features, rows), indexed by tile_at
    int features, rows;
} Tile;

// One step through the network. With x the residual stream, which the block keeps to itself:
//
//     x = (residual ? x : 0) + (gate > 0 ? weights * tile : 0)
//     tile = saved = relu ? relu(x) : x
typedef struct {
    const Real *weights; // (outputs, inputs), packed
    int outputs, inputs;
    bool residual, relu;
    const Real *gate; // (outputs, batch), packed, from this block's first row on; or NULL
    Real *saved;      // likewise
    int batch;
} Layer;

// a * b^T over the columns from `first` to `end`, where a and b are packed and have `columns` of
// them. It goes to `sums`, or else, scaled and plus a multiple of `plus`, to `out`.
typedef struct {
    const Real *a, *b;
    int columns, first, end;
    float *sums; // (rows of a, stride), row by row
    int stride;
    float scale, plus_scale;
    const Real *plus;           // (columns, columns), packed
    Real *out, *out_transposed; // likewise; the second may be NULL
} Product;

// A block works out one square of a product. Large squares read less, but small matrices need small
// ones to give a block to each of the card's *processors*, of which an H100 has 132.
enum { LARGE_SQUARE = ON_GPU ? 128 : 64, SMALL_SQUARE = 64 };

#if !ON_GPU
// ==== Matrix products on the CPU ================================================================
// Packed matrices are cut into strips of STRIP rows, and a strip is stored column by column. The
// sums of one strip for four positions fill the vector registers.

#if defined(__AVX512F__)
enum { VECTOR = 16, STRIP = 64 };
#elif defined(__AVX__)
enum { VECTOR = 8, STRIP = 16 };
#else
enum { VECTOR = 4, STRIP = 16 };
#endif
typedef float Vector __attribute__((vector_size(4 * VECTOR), aligned(4)));

enum { FEWEST_ROWS = 4, MOST_ROWS = 64 };
typedef struct {
    float value[MOST_ROWS][MAX_WIDTH];
} Stream;

DEVICE void begin_stream(Stream *x) {} // the first layer overwrites it

DEVICE size_t packed_at(int m, int k, int columns) {
    return ((size_t)(m / STRIP) * columns + k) * STRIP + m % STRIP;
}

DEVICE Real *tile_at(Tile tile, int feature, int row) {
    return &tile.values[row * tile.features + feature];
}

// sums[n][m] = the sum over k of strip(m, k) * b[n * n_stride + k * k_stride]
DEVICE void multiply(float sums[4][STRIP], const float *strip, const float *b, int n_stride,
                     int k_stride, int length) {
    Vector total[4][STRIP / VECTOR] = {0};
    for (int k = 0; k < length; k++, strip += STRIP, b += k_stride)
        for (int v = 0; v < STRIP / VECTOR; v++) {
            Vector weights = ((const volatile Vector *)strip)[v]; // or GCC loads them four times
            for (int n = 0; n < 4; n++) total[n][v] += weights * b[n * n_stride];
        }
    for (int n = 0; n < 4; n++)
        for (int v = 0; v < STRIP / VECTOR; v++) ((Vector *)sums[n])[v] = total[n][v];
}

DEVICE void layer(Stream *x, Tile tile, Layer l) {
    for (int m = 0; m < l.outputs; m += STRIP)
        for (int row = 0; row < tile.rows; row += 4) {
            float sums[4][STRIP];
            const float *strip = l.weights + packed_at(m, 0, PADDED(l.inputs));
            multiply(sums, strip, tile_at(tile, 0, row), tile.features, 1, l.inputs);
            for (int n = 0; n < 4; n++) {
                float *stream = &x->value[row + n][m];
                const float *gate = l.gate ? l.gate + packed_at(m, row + n, l.batch) : NULL;
                for (int i = 0; i < STRIP && gate; i++) sums[n][i] = gate[i] > 0 ? sums[n][i] : 0;
                for (int i = 0; i < STRIP && l.residual; i++) sums[n][i] += stream[i];
                memcpy(stream, sums[n], sizeof sums[n]);
            }
        }
    float lowest = l.relu ? 0 : -3e38F;
    for (int row = 0; row < tile.rows; row++)
        for (int m = 0; m < l.outputs; m += STRIP) {
            float *out = tile_at(tile, m, row);
            const float *stream = &x->value[row][m];
            for (int i = 0; i < STRIP; i++) out[i] = stream[i] < lowest ? lowest : stream[i];
            if (l.saved) memcpy(l.saved + packed_at(m, row, l.batch), out, STRIP * sizeof(float));
        }
}

DEVICE void product(Product p, int first_m, int first_n, int side) {
    for (int m = first_m; m < first_m + side; m += STRIP)
        for (int n = first_n; n < first_n + side; n += 4) {
            float sums[4][STRIP];
            multiply(sums, p.a + packed_at(m, p.first, p.columns),
                     p.b + packed_at(n, p.first, p.columns), 1, STRIP, p.end - p.first);
            for (int j = 0; j < 4 && p.out; j++) {
                size_t at = packed_at(m, n + j, p.columns);
                for (int i = 0; i < STRIP; i++)
                    sums[j][i] = p.scale * sums[j][i] + p.plus_scale * p.plus[at + i];
                memcpy(p.out + at, sums[j], sizeof sums[j]);
            }
            for (int i = 0; i < STRIP && (p.sums || p.out_transposed); i++) {
                float *out = p.sums ? p.sums + (m + i) * p.stride + n
                                    : p.out_transposed + packed_at(n, m + i, p.columns);
                for (int j = 0; j < 4; j++) out[j] = sums[j][i];
            }
        }
}

#else
// ==== Matrix products on tensor cores ===========================================================
// A tensor core multiplies 16 x 16 *patches* for a whole warp at once. Each of the 32 lanes holds
// 8 of a patch's numbers, as one pair of neighbours from each 8 x 8 quarter:
//
//       pair 0   pair 2         within a quarter:   lanes  0  0  1  1  2  2  3  3
//       pair 1   pair 3                                    4  4  5  5  6  6  7  7   and so on
//
// Operands and sums share this layout. A packed matrix is stored patch by patch and lane by lane,
// so one 16-byte load a lane brings a patch from the L2 cache into registers, ready to multiply.
#include "kernels/ptx.h" // Patch, and the instructions: load, mma, wgmma, transpose and a few more

enum { MOST_ROWS = 128, ROW_PATCHES = MOST_ROWS / 16, MOST_PASSES = 4 };
typedef struct {
    Patch patch[MOST_PASSES][ROW_PATCHES]; // in registers: a warp's 64 features of every row
} Stream;

// Left undefined, these registers would count as taken all through the tree search.
DEVICE void begin_stream(Stream *x) { *x = Stream(); }

DEVICE size_t packed_at(int m, int k, int columns) {
    size_t patch = (size_t)(m >> 4) * (columns >> 4) + (k >> 4);
    int lane = (m & 7) * 4 + (k & 7) / 2;
    int pair = (m & 8) / 8 + (k & 8) / 4;
    return patch * 256 + lane * 8 + pair * 2 + (k & 1);
}

// A `Patch` is one lane's share: here, of the patch whose corner is (m, k). So this lane's share of
// the next patch along k is 32 Patches further on.
DEVICE Patch *patch_at(const Real *matrix, int m, int k, int columns) {
    return (Patch *)(matrix + packed_at(m & ~15, k & ~15, columns)) + lane_index();
}

// The tile is stored quarter by quarter, which is how tensor cores read shared memory.
DEVICE Real *tile_at(Tile tile, int feature, int row) {
    return &tile.values[(feature & ~7) * tile.rows + (row & ~7) * 8 + (feature & 7) * 8 +
                        (row & 7)];
}

// Three steps differ by chip. `publish_tile` makes the block's writes to the tile visible.
// `multiply` adds two patches of weights times features k to k + 31 of the tile, for all rows, and
// may return before it is done. `await_sums` waits for that. Sums are (rows / 16, this lane's 8).
#ifndef __CUDA_ARCH_FEAT_SM90_ALL

enum { FEWEST_ROWS = 32 };

DEVICE void multiply(float sums[ROW_PATCHES][8], const Patch weights[2], Tile tile, int k) {
    int lane = lane_index();
    Real *line = tile_at(tile, lane / 16 * 8 + lane % 8, lane & 8) + k * tile.rows;
    UNROLLED(i, 2) {
        UNROLLED(n, tile.rows / 16)
            mma(sums[n], weights[i], load_transposed(line + 16 * i * tile.rows + 128 * n));
    }
}

DEVICE void publish_tile(void) { __syncthreads(); }
DEVICE void await_sums(float sums[ROW_PATCHES][8], int rows) {}

#else // Hopper: four warps multiply together, in the background, straight from shared memory.

enum { FEWEST_ROWS = 64 };

DEVICE void multiply(float sums[ROW_PATCHES][8], const Patch weights[2], Tile tile, int k) {
    wgmma_begin();
    UNROLLED(i, 2) {
        // In units of 16 bytes: the corner, and the ways to the next 8 features and 8 rows.
        uint32_t corner = __cvta_generic_to_shared(tile.values) / 16 + (k / 8 + 2 * i) * tile.rows;
        wgmma(sums, weights[i], (corner + (tile.rows << 16)) | (uint64_t)8 << 32, tile.rows);
    }
    wgmma_commit();
    WGMMA_WAIT(1); // for the call before this one
}

DEVICE void publish_tile(void) {
    show_to_wgmma();
    __syncthreads();
}

DEVICE void await_sums(float sums[ROW_PATCHES][8], int rows) {
    WGMMA_WAIT(0);
    UNROLLED(n, rows / 16) pin(sums[n]);
}
#endif

// An overflow must reach the outputs to be noticed, so this ReLU lets NaN through.
DEVICE Patch activate(Patch x, bool relu) {
    half2 lowest = __float2half2_rn(relu ? 0 : -INFINITY);
    UNROLLED(i, 4) x.pair[i] = as_pair(__hmax2_nan(as_halves(x.pair[i]), lowest));
    return x;
}

// Takes `fresh` where the gate is positive, and `old` elsewhere.
DEVICE Patch gated(Patch gate, Patch fresh, Patch old) {
    UNROLLED(i, 4) {
        uint32_t open = __hgt2_mask(as_halves(gate.pair[i]), __float2half2_rn(0));
        old.pair[i] = (fresh.pair[i] & open) | (old.pair[i] & ~open);
    }
    return old;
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
            multiply(sums, feed->ring + 2 * turn, tile, k + 32 * turn);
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
    await_sums(sums, tile.rows);
}

// The block owns the tile. A warp owns up to 64 of the outputs, for every row, and works out 16 of
// them in a pass. So each weight is read once, by one warp, and then serves up to 128 rows. The
// sums of a pass are floats; in between, the stream waits in registers as fp16. A block has
// 4 warps, or 8 at width 512. They drop out only in fours, since on Hopper four multiply together.
DEVICE void layer_with_ring(Stream *x, Tile tile, Layer l, int ring) {
    int patches = tile.rows / 16;
    int inputs = PADDED(l.inputs);
    int warp = __shfl_sync(~0U, threadIdx.x / WARP, 0); // shows the compiler that lanes agree
    int passes = blockDim.x == 256 ? CEIL_DIV(l.outputs, 128) : CEIL_DIV(l.outputs, 64);
    int first = warp * passes * 16;
    if ((warp & ~3) * passes * 16 >= l.outputs) passes = 0; // four warps with only padding to do

    Feed feed = {patch_at(l.weights, first, 0, inputs), passes * inputs / 16};
    UNROLLED(i, ring - 2) feed.ring[i] = load(feed.next + 32 * i);
    publish_tile();

    UNROLLED(pass, MOST_PASSES) {
        if (pass >= passes) break;
        Patch *stream = x->patch[pass];
        float sums[ROW_PATCHES][8];
        UNROLLED(n, patches) {
            if (!l.residual) stream[n] = Patch();
            to_floats(sums[n], stream[n]);
        }
        sweep(sums, &feed, ring, tile, inputs);
        const Patch *gate = patch_at(l.gate, first + 16 * pass, 0, l.batch);
        Patch *saved = patch_at(l.saved, first + 16 * pass, 0, l.batch);
        UNROLLED(n, patches) {
            Patch sum = to_patch(sums[n]);
            stream[n] = l.gate ? gated(gate[32 * n], sum, stream[n]) : sum;
        }
        if (l.saved)
            UNROLLED(n, patches) saved[32 * n] = activate(stream[n], l.relu);
    }

    __syncthreads(); // every warp has finished reading the tile
    UNROLLED(pass, MOST_PASSES) {
        if (pass >= passes) break;
        UNROLLED(n, patches) {
            Patch out = activate(x->patch[pass][n], l.relu);
            UNROLLED(i, 4) {
                Real *quarter = tile_at(tile, first + 16 * pass + i % 2 * 8, 16 * n + i / 2 * 8);
                ((uint32_t *)quarter)[lane_index()] = out.pair[i];
            }
        }
    }
}

// A tile of 64 rows gets through weights twice as fast, and has the registers for a longer ring.
DEVICE void layer(Stream *x, Tile tile, Layer l) {
    if (tile.rows == 64 && l.inputs % 256 == 0)
        layer_with_ring(x, tile, l, 16);
    else
        layer_with_ring(x, tile, l, 8);
}

// Stores the patch of a product whose corner is (m, n).
DEVICE void finish_patch(Product p, int m, int n, float sums[8]) {
    if (p.sums) {
        float *corner = p.sums + (m + lane_index() / 4) * p.stride + n + lane_index() % 4 * 2;
        UNROLLED(i, 4) {
            float2 *pair = (float2 *)(corner + i % 2 * 8 * p.stride + i / 2 * 8);
            *pair = make_float2(sums[2 * i], sums[2 * i + 1]);
        }
        return;
    }
    float plus[8];
    to_floats(plus, load(patch_at(p.plus, m, n, p.columns)));
    UNROLLED(i, 8) sums[i] = p.scale * sums[i] + p.plus_scale * plus[i];
    *patch_at(p.out, m, n, p.columns) = to_patch(sums);
    if (p.out_transposed) *patch_at(p.out_transposed, n, m, p.columns) = transpose(to_patch(sums));
}

// The block owns a square of the result, and each of its 8 warps M x N patches of that. Operands
// pass through shared memory 32 columns at a time, with the next two stages already on their way.
DEVICE void product(Product p, int first_m, int first_n, int side) {
    enum { STAGES = 3 };
    __shared__ Patch a[STAGES][2][8][WARP], b[STAGES][2][8][WARP]; // 2 x 8 patches a stage
    int warp = threadIdx.x / WARP;
    int lane = lane_index();
    int M = side / 32;
    int N = side / 64;
    int my_m = warp % 2 * M;
    int my_n = warp / 2 * N;
    const Patch *from_a = patch_at(p.a, first_m + 16 * warp, p.first, p.columns);
    const Patch *from_b = patch_at(p.b, first_n + 16 * warp, p.first, p.columns);
    int steps = (p.end - p.first) / 32;
    float sums[4][2][8] = {}; // (M, N, this lane's 8)
    for (int step = 1 - STAGES; step < steps; step++) {
        __pipeline_wait_prior(STAGES - 2);
        __syncthreads();
        int next = step + STAGES - 1;
        UNROLLED(k, 2) {
            if (next >= steps || 16 * warp >= side) break;
            int at = 32 * (2 * next + k);
            __pipeline_memcpy_async(&a[next % STAGES][k][warp][lane], from_a + at, sizeof(Patch));
            __pipeline_memcpy_async(&b[next % STAGES][k][warp][lane], from_b + at, sizeof(Patch));
        }
        __pipeline_commit();
        if (step < 0) continue;
        int stage = step % STAGES;
        UNROLLED(k, 2) {
            UNROLLED(m, M) {
                UNROLLED(n, N)
                    mma(sums[m][n], a[stage][k][my_m + m][lane], b[stage][k][my_n + n][lane]);
            }
        }
    }
    UNROLLED(m, M) {
        UNROLLED(n, N)
            finish_patch(p, first_m + 16 * (my_m + m), first_n + 16 * (my_n + n), sums[m][n]);
    }
}
#endif

// ==== Forward and backward ======================================================================

// What a training step remembers of its batch, and the optimiser of earlier steps.
typedef struct {
    int batch, padded_batch;
    int rows;          // of a tile
    int splits;        // the batch is summed in this many parts, to give every processor work
    Real *activations; // (layers, features, padded_batch), packed: what each layer read
    Real *gradients;   // likewise: d loss / d what each layer wrote
    float *parts;      // (splits, layers, slot): d loss / d weights, with the inputs padded
    float *momentum;   // (layers, slot)
    float *variance;   // (layers, slot), for Adam
    float *direction;  // (layers, slot): the way that this step will move the weights
    float *norms;      // (layers, slot / 128): sums of squares of `direction`
    Real *muon;        // (MUON_MATRICES, layers, slot), packed
} Trainer;

// This block's rows of layer l's activations or gradients.
DEVICE Real *saved_rows(Real *all, Net net, const Trainer *t, int l) {
    size_t matrix = (size_t)net.features * t->padded_batch;
    return all + l * matrix + packed_at(0, blockIdx.x * t->rows, t->padded_batch);
}

// Zeroed: padding meets weights of 0, but must not be NaN; and unused rows must have no gradient.
DEVICE Tile new_tile(Net net, int rows) {
    if (rows < FEWEST_ROWS) __trap(); // never launched, so the compiler may drop the rest
    Tile tile = {(Real *)shared_memory, net.features, rows};
    for (int i = threadIdx.x; i < net.features * rows; i += blockDim.x) tile.values[i] = (Real)0.0F;
    __syncthreads();
    return tile;
}

// The row that this thread owns, or tile.rows for none. Where threads outnumber rows, the owners
// are spread over all the warps: a warp is as slow as its slowest lane.
DEVICE int first_row(Tile tile) {
    int apart = MAX(1, (int)blockDim.x / tile.rows);
    return threadIdx.x % apart ? tile.rows : threadIdx.x / apart;
}

DEVICE void write_inputs(Tile tile, int row, Position p) {
    UNROLLED(i, NET_INPUTS)
        *tile_at(tile, i, row) = i == INPUTS || input(p, i) ? (Real)1.0F : (Real)0.0F;
}

// Keeps a copy of the part of the tile that was written by a thread rather than by a layer.
DEVICE void save_row(Real *saved, Tile tile, int row, int features, int batch) {
    for (int i = 0; i < features; i++) saved[packed_at(i, row, batch)] = *tile_at(tile, i, row);
}

// Turns the tile's inputs into outputs. With a trainer it saves what the backward pass will need.
DEVICE void forward(Net net, Tile tile, const Trainer *t) {
    Stream x;
    begin_stream(&x);
    for (int l = 0; l < layers_of(net); l++) {
        bool head = l > net.depth;
        Layer step = {.weights = net.packed + l * net.slot,
                      .outputs = outputs_of(net, l),
                      .inputs = inputs_of(net, l),
                      .residual = is_hidden(net, l),
                      .relu = !head};
        if (t && !head) {
            step.saved = saved_rows(t->activations, net, t, l + 1);
            step.batch = t->padded_batch;
        }
        layer(&x, tile, step);
    }
    __syncthreads();
}

// Takes the tile from d loss / d outputs back to layer 0. A layer read relu(x), so its gradient
// flows only where that was positive; the residual stream passes its own gradient on unchanged.
DEVICE void backward(Net net, Tile tile, const Trainer *t) {
    Stream x;
    begin_stream(&x);
    for (int l = layers_of(net) - 1; l > 0; l--) {
        Layer step = {.weights = net.transposed + l * net.slot,
                      .outputs = net.width,
                      .inputs = outputs_of(net, l),
                      .residual = is_hidden(net, l)};
        step.gate = saved_rows(t->activations, net, t, l);
        step.saved = saved_rows(t->gradients, net, t, l - 1);
        step.batch = t->padded_batch;
        layer(&x, tile, step);
    }
}

// d loss / d W = gradients * activations^T. A block owns a square of one layer, for one split of
// the batch. The splits are added later in a fixed order, so that a seed always gives the same
// bytes.
KERNEL void weight_gradients(Net net, Trainer t) {
    int squares = net.slot / (LARGE_SQUARE * LARGE_SQUARE);
    int matrix = blockIdx.x / squares;
    int l = matrix % layers_of(net);
    int split = matrix / layers_of(net);
    int across = PADDED(inputs_of(net, l)) / LARGE_SQUARE;
    int m = blockIdx.x % squares / across * LARGE_SQUARE;
    int n = blockIdx.x % squares % across * LARGE_SQUARE;
    if (m >= outputs_of(net, l)) return;
    size_t saved = (size_t)l * net.features * t.padded_batch;
    int length = t.padded_batch / t.splits;
    Product p = {t.gradients + saved, t.activations + saved, t.padded_batch, split * length,
                 (split + 1) * length};
    p.sums = t.parts + (size_t)matrix * net.slot;
    p.stride = PADDED(inputs_of(net, l));
    product(p, m, n, LARGE_SQUARE);
}

// ==== The optimiser =============================================================================
// The hidden layers use Muon (Jordan et al. 2024): momentum, with the update replaced by the
// nearest orthogonal matrix, so that rare directions are learnt as fast as common ones. The first
// and last layers use AdamW (Loshchilov and Hutter 2019).

// Where weights are handled one by one, a warp owns a *span*: up to 128 weights of one output.
typedef struct {
    int l, m;       // the layer and the output
    int row;        // where its weights start in an array shaped like the weights
    int first, end; // this lane's columns, WARP apart
} Span;

HOST_DEVICE int spans_of(Net net) { return net.slot / 128; } // in each layer

DEVICE Span my_span(Net net) {
    int l = warp_index() / spans_of(net);
    int across = PADDED(inputs_of(net, l)) / 128;
    int m = warp_index() % spans_of(net) / across;
    int first = warp_index() % spans_of(net) % across * 128;
    int end = m < outputs_of(net, l) ? MIN(first + 128, inputs_of(net, l)) : 0;
    return (Span){l, m, l * net.slot + m * inputs_of(net, l), first + lane_index(), end};
}

// X and NEXT take turns. Each is followed by its transpose, so adding 1 finds that.
enum { MUON_X, MUON_X_TRANSPOSED, MUON_NEXT, MUON_NEXT_TRANSPOSED, MUON_S, MUON_P, MUON_MATRICES };

HOST_DEVICE Real *muon_matrix(Net net, Trainer t, int which, int l) {
    return t.muon + (size_t)(which * layers_of(net) + l) * net.slot;
}

// Adds up a span's gradient and works out its `direction`. `step` counts from 1.
KERNEL void find_direction(Net net, Trainer t, float step) {
    Span s = my_span(net);
    const float *parts = t.parts + s.l * net.slot + s.m * PADDED(inputs_of(net, s.l));
    float unbias_momentum = 1 / (1 - powf(0.9F, step));
    float unbias_variance = 1 / (1 - powf(0.99F, step));
    float norm = 0;
    for (int k = s.first; k < s.end; k += WARP) {
        // The batch's summed loss went backwards; its mean would have vanished in fp16.
        float gradient = 0;
        for (int split = 0; split < t.splits; split++)
            gradient += parts[(size_t)split * layers_of(net) * net.slot + k];
        gradient /= (float)t.batch;
        int i = s.row + k;
        float direction;
        if (is_hidden(net, s.l)) {
            float momentum = t.momentum[i] = 0.95F * t.momentum[i] + 0.05F * gradient;
            direction = 0.95F * momentum + 0.05F * gradient; // Nesterov's look-ahead
        } else {
            float momentum = t.momentum[i] = 0.9F * t.momentum[i] + 0.1F * gradient;
            float variance = t.variance[i] = 0.99F * t.variance[i] + 0.01F * gradient * gradient;
            direction = momentum * unbias_momentum / (sqrtf(variance * unbias_variance) + 1e-8F);
        }
        t.direction[i] = direction;
        norm += direction * direction;
    }
    norm = warp_sum(norm);
    if (lane_index() == 0) t.norms[warp_index()] = norm;
}

// X = direction / its whole layer's Frobenius norm, which puts the singular values of X in [0, 1].
// A warp owns a span.
KERNEL void normalise(Net net, Trainer t) {
    Span s = my_span(net);
    if (!is_hidden(net, s.l)) return;
    float norm = 0;
    for (int i = lane_index(); i < spans_of(net); i += WARP)
        norm += t.norms[s.l * spans_of(net) + i];
    float scale = 1 / (sqrtf(warp_sum(norm)) + 1e-12F);
    for (int k = s.first; k < s.end; k += WARP) {
        Real x = (Real)(scale * t.direction[s.row + k]);
        muon_matrix(net, t, MUON_X, s.l)[packed_at(s.m, k, net.width)] = x;
        muon_matrix(net, t, MUON_X_TRANSPOSED, s.l)[packed_at(k, s.m, net.width)] = x;
    }
}

// out = scale * a * b^T + plus_scale * plus, in every hidden layer. A block owns one square.
KERNEL void muon_product(Net net, Trainer t, int out, float scale, int a, int b, float plus_scale,
                         int plus) {
    int across = net.width / SMALL_SQUARE;
    int l = 1 + blockIdx.x / (across * across);
    int m = blockIdx.x / across % across * SMALL_SQUARE;
    int n = blockIdx.x % across * SMALL_SQUARE;
    bool symmetric = a == b; // then the squares below the diagonal fill in those above
    if (symmetric && m < n) return;
    Product p = {muon_matrix(net, t, a, l), muon_matrix(net, t, b, l), net.width, 0, net.width};
    p.scale = scale;
    p.plus_scale = plus_scale;
    p.plus = muon_matrix(net, t, plus, l);
    p.out = muon_matrix(net, t, out, l);
    p.out_transposed = !symmetric ? muon_matrix(net, t, out + 1, l) : m > n ? p.out : NULL;
    product(p, m, n, SMALL_SQUARE);
}

// Newton-Schulz: five rounds of X = aX + (bS + cS^2) X, with S = X X^T, take the singular values
// of X to about 1 and leave its singular vectors alone. Returns which matrix holds the result.
static int orthogonalise(Net net, Trainer t) {
    const float a = 3.4445F; // Jordan's coefficients
    const float b = -4.775F;
    const float c = 2.0315F;
    int blocks = net.depth * net.width * net.width / (SMALL_SQUARE * SMALL_SQUARE);
    int x = MUON_X;
    LAUNCH_WARPS(normalise, layers_of(net) * spans_of(net), net, t);
    for (int round = 0; round < 5; round++) {
        int next = x == MUON_X ? MUON_NEXT : MUON_X;
        // S = X X^T, then P = cS^2 + bS, then the next X = P X + aX.
        LAUNCH(muon_product, blocks, 256, 0, net, t, MUON_S, 1, x, x, 0, x);
        LAUNCH(muon_product, blocks, 256, 0, net, t, MUON_P, c, MUON_S, MUON_S, b, MUON_S);
        LAUNCH(muon_product, blocks, 256, 0, net, t, next, 1, MUON_P, x + 1, a, x);
        x = next;
    }
    return x;
}

DEVICE void set_weight(Net net, Span s, int k, float weight) {
    int slot = s.l * net.slot;
    net.weights[s.row + k] = weight;
    net.packed[slot + packed_at(s.m, k, PADDED(inputs_of(net, s.l)))] = (Real)weight;
    net.transposed[slot + packed_at(k, s.m, PADDED(outputs_of(net, s.l)))] = (Real)weight;
}

// Moves a span: w = w - rate (direction + decay w). An orthogonal matrix has far smaller entries
// than Adam's direction, so Muon takes longer steps.
KERNEL void update(Net net, Trainer t, int orthogonal, float rate, float decay) {
    Span s = my_span(net);
    bool muon = is_hidden(net, s.l);
    if (muon) rate *= 6;
    for (int k = s.first; k < s.end; k += WARP) {
        int i = s.row + k;
        const Real *x = muon_matrix(net, t, orthogonal, s.l);
        float direction = muon ? (float)x[packed_at(s.m, k, net.width)] : t.direction[i];
        set_weight(net, s, k, net.weights[i] - rate * (direction + decay * net.weights[i]));
    }
}

// One step downhill, once forward and backward have run on the batch.
static void optimise(Net net, Trainer t, int64_t step, float rate, float decay) {
    LAUNCH(weight_gradients, t.splits * layers_of(net) * net.slot / (LARGE_SQUARE * LARGE_SQUARE),
           256, 0, net, t);
    LAUNCH_WARPS(find_direction, layers_of(net) * spans_of(net), net, t, (float)step);
    int orthogonal = orthogonalise(net, t);
    LAUNCH_WARPS(update, layers_of(net) * spans_of(net), net, t, orthogonal, rate, decay);
}

// ==== The first weights =========================================================================

static size_t weight_bytes(Net net) { return (size_t)layers_of(net) * net.slot * sizeof(float); }

// Makes a span's packed copies.
KERNEL void pack(Net net) {
    Span s = my_span(net);
    for (int k = s.first; k < s.end; k += WARP) set_weight(net, s, k, net.weights[s.row + k]);
}

// `weights` may be on the host or on the device.
static void set_weights(Net net, const float *weights) {
    copy(net.weights, weights, weight_bytes(net));
    LAUNCH_WARPS(pack, layers_of(net) * spans_of(net), net);
}

// The stream starts with a variance near 1, all the hidden layers together add a quarter to that,
// and the outputs start near 0: an even policy and an even game. The variance of a weight is
// gain / inputs, and about a quarter of the first layer's inputs are 1.
static void randomise(Net net, uint64_t seed) {
    float *weights = NEW(float, layers_of(net) * net.slot);
    for (int l = 0; l < layers_of(net); l++) {
        float gain = l == 0 ? 4 : is_hidden(net, l) ? 0.5F / (float)net.depth : 0.01F;
        float limit = sqrtf(3 * gain / (float)inputs_of(net, l));
        Random random = random_for(seed, FOR_WEIGHTS, l, 0);
        for (int i = 0; i < outputs_of(net, l) * inputs_of(net, l); i++)
            weights[l * net.slot + i] = limit * (2 * random_unit(&random) - 1);
    }
    set_weights(net, weights);
    free(weights);
}
