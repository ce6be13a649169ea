// What the two forms of fast_matmul share. It is nn.h's plain_matmul, with SIMD in matmul_cpu.h and
// with tensor cores in matmul_gpu.h.
//
// Plainly, every number of the result reads a whole row and a whole column. Here a *block* of
// threads (on a CPU, a core) owns a piece of the result, so what it reads serves many numbers.
#pragma once
#include "../nn.h"

#if ON_GPU
typedef half Real; // what gets multiplied; sums are always floats
#else
typedef float Real;
#endif

// A small result with a long sum, such as a gradient of weights, has too few pieces to keep the
// device busy. Then the sum is split, and its parts are added in a fixed order, so that a seed
// always gives the same bytes.
enum { MOST_PARTS = ON_GPU ? 1 << 23 : 1 << 21, MOST_PACKED = ON_GPU ? 1 << 25 : 0 };
static struct {
    float *parts; // (MOST_PARTS)
    Real *a, *b;  // (MOST_PACKED)
} scratch;

static void prepare_matmul(void) {
    if (scratch.parts) return;
    scratch.parts = ALLOCATE(float, MOST_PARTS, "--kernels");
    scratch.a = ALLOCATE(Real, MOST_PACKED, "--kernels");
    scratch.b = ALLOCATE(Real, MOST_PACKED, "--kernels");
}

HOST_DEVICE size_t out_size(const Product *p) {
    return (size_t)p->copies * p->out.rows * p->out.columns;
}

static int count_splits(const Product *p, int wanted) {
    return MAX(1, MIN(wanted, (int)(MOST_PARTS / out_size(p))));
}

// The same product, but left unfinished in `parts`.
static Product into_parts(Product p) {
    p.out.values = scratch.parts;
    return (Product){p.out, p.a, p.b, p.copies, 1};
}

KERNEL void add_parts(int n, Product p, const float *parts, int splits) {
    EACH(at, n) {
        float sum = 0;
        PARTLY_UNROLLED(split, splits) sum += parts[(size_t)split * n + at];
        p.out.values[at] = finished(&p, at, sum);
    }
}
