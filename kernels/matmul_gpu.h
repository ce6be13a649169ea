// The GPU's half of matmul.h. One kernel reads the operands through nn.h's `entry` and *packs* them
// in 16 bits, and a second multiplies them on the tensor cores.
#pragma once
#include "matmul.h"
#if ON_GPU

// A packed matrix is stored patch by patch and lane by lane, so one 16-byte load a lane brings a
// patch into registers, ready to multiply. Copies lie one below the other.
typedef struct {
    Real *values;
    int rows, columns; // of a copy, padded with zeros
} Packed;

HOST_DEVICE size_t packed_at(int m, int k, int columns) {
    size_t patch = (size_t)(m >> 4) * (columns >> 4) + (k >> 4);
    int lane = (m & 7) * 4 + (k & 7) / 2;
    int pair = (m & 8) / 8 + (k & 8) / 4;
    return patch * 256 + lane * 8 + pair * 2 + (k & 1);
}

// This lane's share of the patch whose corner is (m, k). The next along k is 32 Patches further on.
DEVICE Patch *patch_at(const Real *values, int m, int k, int columns) {
    return (Patch *)(values + packed_at(m & ~15, k & ~15, columns)) + lane_index();
}

// Part of a matrix, from (i, j) on, and where it is to be packed.
typedef struct {
    Matrix from;
    int i, j, copies;
    Packed to;
} Packing;

HOST_DEVICE int patches_in(Packing p) { return p.copies * (p.to.rows / 16) * (p.to.columns / 16); }

DEVICE void pack_patch(Packing p, int patch) {
    int k = patch % (p.to.columns / 16) * 16;
    int m = patch / (p.to.columns / 16) * 16;
    Matrix from = nth(p.from, m / p.to.rows);
    int i = p.i + m % p.to.rows;
    int j = p.j + k;
    float numbers[8];
    bool inside = i + 16 <= rows_of(from) && j + 16 <= columns_of(from);
    if (inside && from.taps == 1 && from.columns % 2 == 0 && (uintptr_t)from.values % 8 == 0) {
        if (from.transposed) SWAP(int, i, j); // the usual case: pairs, as they are stored
        UNROLLED(n, 4) {
            size_t at = (size_t)(i + pair_row(n)) * from.columns + j + pair_column(n);
            *(float2 *)(numbers + 2 * n) = *(const float2 *)(from.values + at);
        }
        UNROLLED(n, 8) numbers[n] = from.activated ? activate(numbers[n]) : numbers[n];
        Patch stored = to_patch(numbers);
        *patch_at(p.to.values, m, k, p.to.columns) = from.transposed ? transpose(stored) : stored;
        return;
    }
    UNROLLED(n, 8) {
        int row = i + pair_row(n / 2);
        int column = j + pair_column(n / 2) + n % 2;
        numbers[n] =
            row < rows_of(from) && column < columns_of(from) ? entry(from, row, column) : 0;
    }
    *patch_at(p.to.values, m, k, p.to.columns) = to_patch(numbers);
}

// A warp owns a patch of either matrix.
KERNEL void pack_both(int n, Packing a, Packing b) {
    EACH(thread, n) {
        if (thread / WARP < patches_in(a))
            pack_patch(a, thread / WARP);
        else
            pack_patch(b, thread / WARP - patches_in(a));
    }
}

static void pack(Packing a, Packing b) {
    LAUNCH_EACH(pack_both, (patches_in(a) + patches_in(b)) * WARP, a, b);
}

// Finishes a warp's M x N patches, from (i, j) on. All of its loads come before any store, or each
// would have to wait for the one before.
DEVICE void store_sums(const Product *p, float sums[4][2][8], int M, int N, int copy, int i, int j,
                       float *out) {
    UNROLLED(storing, 2)
        UNROLLED(m, M)
            UNROLLED(n, N)
                UNROLLED(q, 4) {
                    int row = i + 16 * m + pair_row(q);
                    int column = j + 16 * n + pair_column(q);
                    float *pair = sums[m][n] + 2 * q;
                    size_t at = ((size_t)copy * p->out.rows + row) * p->out.columns + column;
                    int room = row < p->out.rows ? p->out.columns - column : 0;
                    if (storing && room > 1 && (uintptr_t)(out + at) % 8 == 0)
                        *(float2 *)(out + at) = make_float2(pair[0], pair[1]);
                    else if (storing)
                        UNROLLED(e, 2)
                            if (e < room) out[at + e] = pair[e];
                    if (!storing)
                        UNROLLED(e, 2) pair[e] = finished(p, e < room ? at + e : 0, pair[e]);
                }
}

// a b^T. A block owns a square of the result, for one split of the sum, and each of its 8 warps
// M x N patches of that. Operands pass through shared memory 32 columns at a time, with the next
// two stages already on their way.
template <int SIDE>
KERNEL_OF(256, 2)
void multiply_squares(Product p, Packed a, Packed b, int length) {
    enum { STAGES = 3, M = SIDE / 32, N = SIDE / 64 };
    __shared__ Patch left[STAGES][2][SIDE / 16][WARP], right[STAGES][2][SIDE / 16][WARP];
    int across = b.rows / SIDE;
    int down = a.rows / SIDE;
    int j = blockIdx.x % across * SIDE;
    int i = blockIdx.x / across % down * SIDE;
    int copy = blockIdx.x / across / down % p.copies;
    int split = blockIdx.x / across / down / p.copies;
    int warp = threadIdx.x / WARP;
    int lane = lane_index();
    int my_m = warp % 2 * M;
    int my_n = warp / 2 * N;
    const Patch *from_a =
        patch_at(a.values, copy * a.rows + i + 16 * warp, split * length, a.columns);
    const Patch *from_b =
        patch_at(b.values, copy * b.rows + j + 16 * warp, split * length, a.columns);
    int stages = MIN(length, a.columns - split * length) / 32;
    float sums[4][2][8] = {}; // (M, N, this lane's 8)
    for (int stage = 1 - STAGES; stage < stages; stage++) {
        __pipeline_wait_prior(STAGES - 2);
        __syncthreads();
        int next = stage + STAGES - 1;
        UNROLLED(k, 2) {
            if (next >= stages || 16 * warp >= SIDE) break;
            int at = 32 * (2 * next + k);
            __pipeline_memcpy_async(&left[next % STAGES][k][warp][lane], from_a + at,
                                    sizeof(Patch));
            __pipeline_memcpy_async(&right[next % STAGES][k][warp][lane], from_b + at,
                                    sizeof(Patch));
        }
        __pipeline_commit();
        if (stage < 0) continue;
        int now = stage % STAGES;
        UNROLLED(k, 2)
            UNROLLED(m, M)
                UNROLLED(n, N)
                    mma(sums[m][n], left[now][k][my_m + m][lane], right[now][k][my_n + n][lane]);
    }
    store_sums(&p, sums, M, N, copy, i + 16 * my_m, j + 16 * my_n,
               p.out.values + split * out_size(&p));
}

// Finishes p, whose a and b^T are packed already. Large squares read less, but a small product
// needs small ones to give a block to each of the card's *processors*, of which an H100 has 132.
static void multiply_packed(Product p, Packed a, Packed b) {
    int small = p.copies * (a.rows / 64) * (b.rows / 64);
    bool large = a.rows % 128 == 0 && b.rows % 128 == 0 &&
                 small / 4 * MAX(1, a.columns / 1024) >= device.processors;
    int squares = large ? small / 4 : small;
    int wanted = MIN(a.columns / 256, TUNE("SPLITS", 4) * device.processors / squares);
    int length = ROUND_UP(CEIL_DIV(a.columns, count_splits(&p, a.columns > 1024 ? wanted : 1)), 32);
    int splits = CEIL_DIV(a.columns, length);
    LAUNCH((large ? multiply_squares<128> : multiply_squares<64>), squares * splits, 256, 0,
           splits > 1 ? into_parts(p) : p, a, b, length);
    if (splits > 1) LAUNCH_EACH(add_parts, (int)out_size(&p), p, scratch.parts, splits);
}

// What does not fit in the scratch space is done in pieces: some of a's rows, over some of the sum.
static void fast_matmul(Product p) {
    int rows = ROUND_UP(p.out.rows, 64);
    int columns = ROUND_UP(p.out.columns, 64);
    int length = ROUND_UP(columns_of(p.a), 32);
    int room = MOST_PACKED / p.copies;
    int piece_length = MIN(length, room / MAX(columns, MIN(rows, MAX_WIDTH)) / 32 * 32);
    int piece_rows = MIN(rows, room / piece_length / 128 * 128);
    assert(p.copies == 1 || piece_rows == rows);
    bool same = p.a.values == p.b.values && p.a.transposed != p.b.transposed &&
                piece_rows == rows && p.a.taps == p.b.taps && p.a.activated == p.b.activated &&
                rows == columns;
    for (int i = 0; i < rows; i += piece_rows) {
        Product piece = p;
        size_t skipped = (size_t)i * p.out.columns;
        piece.out = matrix(p.out.values + skipped, MIN(piece_rows, p.out.rows - i), p.out.columns);
        piece.slope_at = p.slope_at ? p.slope_at + skipped : NULL;
        piece.plus = p.plus ? p.plus + skipped : NULL;
        for (int k = 0; k < length; k += piece_length) {
            Packed a = {scratch.a, MIN(piece_rows, rows - i), MIN(piece_length, length - k)};
            Packed b = {same ? scratch.a : scratch.b, columns, a.columns};
            pack((Packing){p.a, i, k, p.copies, a},
                 (Packing){transposed(p.b), 0, k, same ? 0 : p.copies, b});
            multiply_packed(piece, a, b);
            piece.plus = piece.out.values;
            piece.plus_scale = 1;
        }
    }
}
#endif
