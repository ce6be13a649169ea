// Random numbers as a pure function of (seed, stream, counter), so that nothing has to be stored
// and no result depends on which thread ran first. The generator is Philox4x32-10 (Salmon et al.
// 2011): cuRAND's on the GPU, and the same integers from plain C elsewhere.
#pragma once
#include "device.h"
#if ON_GPU
#include <curand_kernel.h>
#endif

typedef struct {
    uint64_t seed, stream, counter;
} Random;

typedef enum {
    FOR_WEIGHTS,
    FOR_OPENINGS,
    FOR_PLAYOUTS,
    FOR_MOVES,
    FOR_BATCHES,
    FOR_HOST,
    FOR_NOISE
} Purpose;

// The numbers for one purpose, owner (a game, a row) and moment. Each moment has 4,096 draws.
HOST_DEVICE Random random_for(uint64_t seed, Purpose purpose, uint32_t owner, uint64_t moment) {
    Random random = {seed, (uint64_t)purpose << 32 | owner, moment << 12};
    return random;
}

HOST_DEVICE Random skip_ahead(Random r, uint64_t draws) {
    r.counter += draws;
    return r;
}

HOST_DEVICE uint32_t random_bits(Random *r) {
    uint64_t counter = r->counter++;
#ifdef __CUDA_ARCH__
    curandStatePhilox4_32_10_t state;
    curand_init(r->seed, r->stream, 4 * counter, &state);
    return curand(&state);
#else
    uint32_t c[4] = {(uint32_t)counter, (uint32_t)(counter >> 32), (uint32_t)r->stream,
                     (uint32_t)(r->stream >> 32)};
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t a = (uint64_t)0xd2511f53 * c[0];
        uint64_t b = (uint64_t)0xcd9e8d57 * c[2];
        c[0] = (uint32_t)(b >> 32) ^ c[1] ^ ((uint32_t)r->seed + round * 0x9e3779b9);
        c[1] = (uint32_t)b;
        c[2] = (uint32_t)(a >> 32) ^ c[3] ^ ((uint32_t)(r->seed >> 32) + round * 0xbb67ae85);
        c[3] = (uint32_t)a;
    }
    return c[0];
#endif
}

// In [0, 1), and in 0 .. n - 1.
HOST_DEVICE float random_unit(Random *r) { return (float)(random_bits(r) >> 8) / (1 << 24); }
HOST_DEVICE int random_below(Random *r, int n) { return (int)((uint64_t)random_bits(r) * n >> 32); }

// The logarithm of a number in (0, 1), which is never 0 or infinite.
HOST_DEVICE float random_log(Random *r) {
    return MIN(logf(((float)(random_bits(r) >> 9) + 0.5F) / (1 << 23)), -1e-7F);
}

HOST_DEVICE float random_gumbel(Random *r) { return -logf(-random_log(r)); }

// The logarithm of a draw from Gamma(shape), since with a small shape the draw itself underflows.
// Marsaglia and Tsang (2000) draw from Gamma(shape + 1), which U^(1 / shape) then scales down.
HOST_DEVICE float random_log_gamma(Random *r, float shape) {
    float d = shape + 2.0F / 3;
    for (;;) {
        float radius = sqrtf(-2 * random_log(r));
        float normal = radius * cosf(6.2831853F * random_unit(r));
        float root = 1 + normal / sqrtf(9 * d);
        float v = root * root * root;
        if (v > 0 && random_log(r) < normal * normal / 2 + d * (1 - v + logf(v)))
            return logf(d * v) + random_log(r) / shape;
    }
}
