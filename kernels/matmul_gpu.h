// fast_matmul on a GPU. One kernel reads the operands through nn.h's `entry` and *packs* them
// in 16 bits, and a second multiplies them on the tensor cores.
#pragma once
#include "matmul.h"
#include "ptx.h"
#if ON_GPU

// A packed matrix is padded with zeros, and stored quarter by quarter, as tensor cores read shared
// memory. Weights go straight to registers instead, so theirs is patch by patch and lane by lane.
typedef struct {
    Real *values;
    int rows, columns;
    size_t apart; // from one copy to the next
} Packed;

HOST_DEVICE size_t quartered_at(int m, int k, int columns) {
    return (size_t)(m & ~7) * columns + (k & ~7) * 8 + (m & 7) * 8 + (k & 7);
}

HOST_DEVICE size_t patched_at(int m, int k, int columns) {
    int lane = (m & 7) * 4 + (k & 7) / 2;
    int pair = (m & 8) / 8 + (k & 8) / 4;
    return (size_t)(m & ~15) * columns + (k & ~15) * 16 + lane * 8 + pair * 2 + (k & 1);
}

// This lane's share of the patch whose corner is (m, k): its pair i, or in weights all of it. There
// the next patch along k is 32 Patches further on.
DEVICE uint32_t *pair_at(Real *values, int m, int k, int columns, int i) {
    return (uint32_t *)(values + (size_t)(m + i % 2 * 8) * columns + 8 * k + i / 2 * 64) +
           lane_index();
}

DEVICE Patch *patch_at(const Real *values, int m, int k, int columns) {
    return (Patch *)(values + (size_t)m * columns + 16 * k) + lane_index();
}

DEVICE void put_patch(Real *values, int m, int k, int columns, Patch patch) {
    UNROLLED(i, 4) *pair_at(values, m, k, columns, i) = patch.pair[i];
}

// An interim matrix is never unpacked. Its floats have room for it and for its transpose.
HOST_DEVICE bool stays_packed(Matrix m) {
    return m.interim && m.rows % 64 == 0 && m.columns % 64 == 0;
}

HOST_DEVICE Packed in_place(Matrix m) {
    size_t size = (size_t)m.rows * m.columns;
    return (Packed){(Real *)m.values + size * m.transposed, rows_of(m), columns_of(m), 2 * size};
}

// Part of a matrix, from (i, j) on, and where it is to be packed.
typedef struct {
    Matrix from;
    int i, j, copies;
    Packed to;
} Packing;

HOST_DEVICE int patches_in(Packing p) { return p.copies * (p.to.rows / 16) * (p.to.columns / 16); }

DEVICE Patch read_patch(Matrix from, int i, int j) {
    float numbers[8];
    bool inside = i + 16 <= rows_of(from) && j + 16 <= columns_of(from);
    if (!inside || from.columns % (from.taps > 1 ? 16 : 2) || (uintptr_t)from.values % 8) {
        UNROLLED(n, 8) {
            int row = i + pair_row(n / 2);
            int column = j + pair_column(n / 2) + n % 2;
            numbers[n] =
                row < rows_of(from) && column < columns_of(from) ? entry(from, row, column) : 0;
        }
        return to_patch(numbers);
    }
    if (from.transposed) SWAP(int, i, j); // the usual case goes by pairs, as they are stored
    int tap = from.taps > 1 ? j / from.columns : 0;
    UNROLLED(n, 4) {
        int row = from.taps > 1 ? neighbour(i + pair_row(n), tap) : i + pair_row(n);
        size_t at = (size_t)MAX(row, 0) * from.columns + j - tap * from.columns + pair_column(n);
        float2 pair = *(const float2 *)(from.values + at);
        numbers[2 * n] = row < 0 ? 0 : from.activated ? activate(pair.x) : pair.x;
        numbers[2 * n + 1] = row < 0 ? 0 : from.activated ? activate(pair.y) : pair.y;
    }
    return from.transposed ? transpose(to_patch(numbers)) : to_patch(numbers);
}

DEVICE void pack_patch(Packing p, int index, bool weights) {
    int k = index % (p.to.columns / 16) * 16;
    int m = index / (p.to.columns / 16) * 16 % p.to.rows;
    int copy = index / (p.to.columns / 16) * 16 / p.to.rows;
    Patch patch = read_patch(nth(p.from, copy), p.i + m, p.j + k);
    if (weights)
        *patch_at(p.to.values + copy * p.to.apart, m, k, p.to.columns) = patch;
    else
        put_patch(p.to.values + copy * p.to.apart, m, k, p.to.columns, patch);
}

// A warp owns a patch of either matrix.
KERNEL void pack_both(int n, Packing a, Packing b, bool weights) {
    EACH(thread, n) {
        if (thread / WARP < patches_in(a))
            pack_patch(a, thread / WARP, weights);
        else
            pack_patch(b, thread / WARP - patches_in(a), weights);
    }
}

static void pack(Packing a, Packing b, bool weights) {
    int patches = patches_in(a) + patches_in(b);
    if (patches) LAUNCH_EACH(pack_both, patches * WARP, a, b, weights);
}

// nn.h's `finished`, for a warp's 16 x 64 sums from (i, j) on. They pass through shared memory, so
// that the lanes can take neighbouring columns; and loads come in runs, so that none waits for
// another.
enum { STAGING_PITCH = 72, STAGING = 16 * STAGING_PITCH };

DEVICE void finish_plainly(Product p, float sums[4][8], size_t first, int i, int j, float *out) {
    float *staging = (float *)shared_memory + threadIdx.x / WARP * STAGING;
    __syncwarp();
    UNROLLED(n, 4)
        UNROLLED(q, 4)
            *(float2 *)(staging + pair_row(q) * STAGING_PITCH + 16 * n + pair_column(q)) =
                make_float2(sums[n][2 * q], sums[n][2 * q + 1]);
    __syncwarp();
    int rows = p.out.rows - i;
    ROLLED_FOR(int column = lane_index(); column < MIN(64, p.out.columns - j); column += WARP) {
        size_t at = first + (size_t)i * p.out.columns + j + column;
        float x[16];
        float other[16];
        UNROLLED(r, 16) x[r] = staging[r * STAGING_PITCH + column];
        if (p.slope_at && rows > 0) {
            UNROLLED(r, 16) other[r] = (p.slope_at + at)[MIN(r, rows - 1) * p.out.columns];
            UNROLLED(r, 16) x[r] *= slope(other[r]);
        }
        if (p.plus.values && !stays_packed(p.plus) && rows > 0) {
            UNROLLED(r, 16) other[r] = (p.plus.values + at)[MIN(r, rows - 1) * p.out.columns];
            UNROLLED(r, 16) x[r] += p.plus_scale * other[r];
        }
        UNROLLED(r, 16)
            if (r < rows) (out + at)[r * p.out.columns] = x[r];
    }
}

// a b^T. A block owns N columns of the result for one split of the sum, and each of its 4 or 8
// warps 16 rows. Operands pass through shared memory 64 columns at a time, with more `stages` on
// their way.
template <int N>
KERNEL_OF(256, N > 128 ? 1 : 2)
void multiply_tiles(Product p, Packed a, Packed b, int length, int stages) {
    int height = blockDim.x / 2;
    int across = b.rows / N;
    int down = a.rows / height;
    int j = blockIdx.x % across * N;
    int i = blockIdx.x / across % down * height;
    int copy = blockIdx.x / across / down % p.copies;
    int split = blockIdx.x / across / down / p.copies;
    int warp = warp_index();
    int own = threadIdx.x / 64 * a.columns + threadIdx.x % 64; // 8 rows take 64 lines
    const Line *from_a =
        (Line *)(a.values + copy * a.apart + quartered_at(i, split * length, a.columns)) + own;
    const Line *from_b =
        (Line *)(b.values + copy * b.apart + quartered_at(j, split * length, a.columns)) + own;
    int rounds = MIN(length, a.columns - split * length) / 64;
    float sums[N / 16][8] = {};
    ROLLED_FOR(int round = 1 - stages, now = 1; round < rounds;
               round++, now = now + 1 < stages ? now + 1 : 0) {
        Line *buffer = (Line *)shared_memory + now * 8 * (height + N);
        Line *freed =
            (Line *)shared_memory + (now ? now - 1 : stages - 1) * 8 * (height + N) + threadIdx.x;
        int next = round + stages - 1;
        Patch left[4];
        if (round >= 0) {
            __pipeline_wait_prior(stages - 2);
            publish();
            UNROLLED(k, 4)
                left[k] = load_shared((Operand){line_of(buffer) + 16 * k, 64, 8, false}, warp);
            begin_products();
            UNROLLED(k, 4)
                multiply_shared(sums, left[k],
                                (Operand){line_of(buffer) + 8 * height + 16 * k, 64, 8, false},
                                N / 16);
            end_products();
        }
        int jump = blockDim.x / 64 * a.columns;
        if (next < rounds) {
            UNROLLED(n, 4)
                __pipeline_memcpy_async(freed + n * blockDim.x, from_a + 64 * next + n * jump,
                                        sizeof(Line));
            UNROLLED(n, N / 16)
                if (n * blockDim.x < 8 * N)
                    __pipeline_memcpy_async(freed + (4 + n) * blockDim.x,
                                            from_b + 64 * next + n * jump, sizeof(Line));
        }
        __pipeline_commit();
        await_sums(sums, N / 16);
    }
    __syncthreads();

    i += 16 * warp;
    UNROLLED(n, N / 2) sums[n / 8][n % 8] *= p.scale;
    UNROLLED(n, N / 16) {
        if (!stays_packed(p.plus)) break;
        Patch patch;
        float plus[8];
        UNROLLED(q, 4)
            patch.pair[q] =
                *pair_at((Real *)nth(p.plus, copy).values, i, j + 16 * n, p.out.columns, q);
        to_floats(plus, patch);
        UNROLLED(e, 8) sums[n][e] += p.plus_scale * plus[e];
    }
    size_t first = (size_t)copy * p.out.rows * p.out.columns;
    if (!stays_packed(p.out)) {
        UNROLLED(n, N / 64)
            finish_plainly(p, sums + 4 * n, first, i, j + 64 * n,
                           p.out.values + split * out_size(&p));
        return;
    }
    if (p.plus.values && !stays_packed(p.plus))
        UNROLLED(n, N / 16)
            UNROLLED(e, 8)
                sums[n][e] +=
                    p.plus_scale * (p.plus.values + first + (i + pair_row(e / 2)) * p.out.columns +
                                    j)[16 * n + pair_column(e / 2) + e % 2];
    Real *out = (Real *)(p.out.values + first);
    UNROLLED(n, N / 16) {
        put_patch(out, i, j + 16 * n, p.out.columns, to_patch(sums[n]));
        put_patch(out + p.out.rows * p.out.columns, j + 16 * n, i, p.out.rows,
                  transpose(to_patch(sums[n])));
    }
}

// Finishes p, whose a and b^T are packed already. Large tiles read less, but a small product needs
// small ones to give a block to each of the card's *processors*, of which an H100 has 132.
static void multiply_packed(Product p, Packed a, Packed b) {
    assert(!p.slope_at || !(stays_packed(p.out) || stays_packed(p.plus)));
    int longest =
        stays_packed(p.out) || stays_packed(p.plus) || a.columns <= 1024 ? 1 : a.columns / 256;
    int work = p.copies * (a.rows / 64) * (b.rows / 64) * MAX(1, longest / 4) / device.processors;
    int height = work >= 2 && a.rows % 128 == 0 ? 128 : 64;
    int width = work >= 2 && b.rows % 128 == 0 ? 128 : 64;
    if (work >= 16 && longest > 1 && height == 128 && b.rows % 256 == 0 && device.hopper &&
        device.shared_bytes >= 200 << 10)
        width = 256;
    int tiles = p.copies * (a.rows / height) * (b.rows / width);
    int side_by_side = width > 128 ? 1 : 2;
    int wanted = MIN(longest, side_by_side * device.processors / tiles);
    int length = ROUND_UP(CEIL_DIV(a.columns, count_splits(&p, wanted)), 64);
    int splits = CEIL_DIV(a.columns, length);
    size_t stage = (height + width) * 64 * sizeof(Real);
    size_t room =
        device.shared_bytes / (tiles * splits > device.processors ? side_by_side : 1) - 1024;
    int stages = (int)MAX(2, MIN(room / stage, 5));
    LAUNCH((width == 256   ? multiply_tiles<256>
            : width == 128 ? multiply_tiles<128>
                           : multiply_tiles<64>),
           tiles * splits, 2 * height, stages * stage, splits > 1 ? into_parts(p) : p, a, b, length,
           stages);
    if (splits > 1) LAUNCH_EACH(add_parts, (int)out_size(&p), p, scratch.parts, splits);
}

// The packed form of a matrix, or of `rows` by `columns` of it, and what it takes to make that.
static Packing packing(Matrix m, int i, int k, int rows, int columns, int copies, Real *room) {
    if (stays_packed(m)) return (Packing){m, 0, 0, 0, in_place(m)};
    return (Packing){m, i, k, copies, {room, rows, columns, (size_t)rows * columns}};
}

// What does not fit in the scratch space is done in pieces: a copy at a time, and then some of a's
// rows, over some of the sum.
static void fast_matmul(Product p) {
    int rows = ROUND_UP(p.out.rows, 64);
    int columns = ROUND_UP(p.out.columns, 64);
    int length = ROUND_UP(columns_of(p.a), 64);
    if (p.copies > 1 && (size_t)p.copies * MAX(rows, columns) * length > MOST_PACKED) {
        for (int c = 0; c < p.copies; c++)
            fast_matmul((Product){nth(p.out, c), nth(p.a, c), nth(p.b, c), 1, p.scale, p.plus_scale,
                                  p.slope_at ? p.slope_at + out_size(&p) / p.copies * c : NULL,
                                  p.plus.values ? nth(p.plus, c) : p.plus});
        return;
    }
    int piece_length = MIN(length, MOST_PACKED / MAX(columns, MIN(rows, MAX_WIDTH)) / 64 * 64);
    int piece_rows = MIN(rows, MAX(64, MOST_PACKED / piece_length / 128 * 128));
    for (int i = 0; i < rows; i += piece_rows) {
        Product piece = p;
        size_t skipped = (size_t)i * p.out.columns;
        piece.out.values += skipped;
        piece.out.rows = MIN(piece_rows, p.out.rows - i);
        if (p.slope_at) piece.slope_at += skipped;
        if (p.plus.values) piece.plus.values += skipped;
        for (int k = 0; k < length; k += piece_length) {
            int some = MIN(piece_length, length - k);
            Packing a = packing(p.a, i, k, MIN(piece_rows, rows - i), some, p.copies, scratch.a);
            Packing b = packing(transposed(p.b), 0, k, columns, some, p.copies, scratch.b);
            pack(a, b, false);
            multiply_packed(piece, a.to, b.to);
            piece.plus = piece.out;
            piece.plus_scale = 1;
        }
    }
}
#endif
