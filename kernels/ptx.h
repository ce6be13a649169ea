// Tensor-core instructions as functions, since C has no names for them. nn.h draws a Patch, and
// NVIDIA's "Parallel Thread Execution ISA" defines the instructions. A whole warp calls each one.
#pragma once
#include "../support/device.h"

typedef struct {
    alignas(16) uint32_t pair[4];
} Patch;

DEVICE half2 as_halves(uint32_t pair) { return *(half2 *)&pair; }
DEVICE uint32_t as_pair(half2 halves) { return *(uint32_t *)&halves; }

DEVICE void to_floats(float floats[8], Patch p) {
    UNROLLED(i, 4) {
        floats[2 * i] = __low2float(as_halves(p.pair[i]));
        floats[2 * i + 1] = __high2float(as_halves(p.pair[i]));
    }
}

DEVICE Patch to_patch(const float floats[8]) {
    Patch p;
    UNROLLED(i, 4) p.pair[i] = as_pair(__floats2half2_rn(floats[2 * i], floats[2 * i + 1]));
    return p;
}

DEVICE Patch load(const Patch *from) {
    uint4 v = __ldg((const uint4 *)from);
    return Patch{{v.x, v.y, v.z, v.w}};
}

#define FOUR(s) "+f"((s)[0]), "+f"((s)[1]), "+f"((s)[2]), "+f"((s)[3])
#define EIGHT(s) FOUR(s), FOUR((s) + 4)

// sums += a * b^T, for one patch of each.
DEVICE void mma(float sums[8], Patch a, Patch b) {
    UNROLLED(n, 2) {
#if __CUDA_ARCH__ >= 800
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : FOUR(sums + 4 * n)
            : "r"(a.pair[0]), "r"(a.pair[1]), "r"(a.pair[2]), "r"(a.pair[3]), "r"(b.pair[n]),
              "r"(b.pair[n + 2]));
#else
        UNROLLED(k, 2) {
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                : FOUR(sums + 4 * n)
                : "r"(a.pair[2 * k]), "r"(a.pair[2 * k + 1]), "r"(b.pair[n + 2 * k]));
        }
#endif
    }
}

// Each lane names one line of a quarter in shared memory, and the four quarters are dealt out.
DEVICE Patch load_transposed(const half *line) {
    uint32_t address = __cvta_generic_to_shared(line);
    Patch p;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(p.pair[0]), "=r"(p.pair[1]), "=r"(p.pair[2]), "=r"(p.pair[3])
                 : "r"(address)
                 : "memory");
    return p;
}

DEVICE Patch transpose(Patch p) {
    Patch t;
    UNROLLED(i, 4) {
        uint32_t quarter = p.pair[i % 2 * 2 + i / 2];
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                     : "=r"(t.pair[i])
                     : "r"(quarter));
    }
    return t;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL // Hopper's warpgroup instructions, which four warps call together

#define WEIGHTS(p) "r"((p).pair[0]), "r"((p).pair[1]), "r"((p).pair[2]), "r"((p).pair[3])
#define SUMS(s) EIGHT((s)[0]), EIGHT((s)[1]), EIGHT((s)[2]), EIGHT((s)[3])
#define FIRST_32                                                                                   \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"                                       \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NEXT_32                                                                                    \
    "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"                             \
    "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// Starts sums += a * b^T, where b is 64 or 128 `rows` in shared memory, given by a descriptor.
DEVICE void wgmma(float sums[][8], Patch a, uint64_t b, int rows) {
    if (rows == 64)
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                     "{" FIRST_32 "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
                     : SUMS(sums)
                     : WEIGHTS(a), "l"(b));
    else
        asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
                     "{" FIRST_32 "," NEXT_32 "}, {%64,%65,%66,%67}, %68, 1, 1, 1, 1;"
                     : SUMS(sums), SUMS(sums + 4)
                     : WEIGHTS(a), "l"(b));
}

// A group of products starts and ends with these.
DEVICE void wgmma_begin(void) { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit(void) { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most this many groups are still running.
#define WGMMA_WAIT(groups) asm volatile("wgmma.wait_group.sync.aligned " #groups ";" ::: "memory")

// No instruction: it keeps the compiler from reading the sums any earlier.
DEVICE void pin(float sums[8]) { asm volatile("" : EIGHT(sums)::"memory"); }

// Lets wgmma see what this thread has written to shared memory.
DEVICE void show_to_wgmma(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
#endif
