// One program, two machines. Under nvcc these names are CUDA's own. Under a C compiler a block
// has a single thread, blocks are shared out among the cores, and shared memory is a core's cache.
#pragma once
#include "base.h"
#include "cores.h"
#include "memory.h"

static struct {
    char name[300];
    int processors;       // blocks that can run side by side
    int fewest_rows;      // the smallest tile that the matrix routine handles
    size_t shared_bytes;  // shared memory that one block may have
    size_t memory, taken; // bytes free at the start, and bytes that we hold
} device;

#ifdef __CUDACC__ // -------------------------------------------------------------------------------
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#define ON_GPU 1
#define HOST_DEVICE static inline __host__ __device__
#define DEVICE static __device__ __forceinline__
#define KERNEL static __global__ __launch_bounds__(256, 1)
extern __shared__ __align__(128) char shared_memory[];

static void check_cuda(cudaError_t error, const char *what) {
    if (error == cudaErrorNoDevice) die("no NVIDIA card found; DEVICE=cpu runs without one");
    if (error == cudaErrorInsufficientDriver || error == cudaErrorUnsupportedPtxVersion)
        die("the NVIDIA driver is missing or too old for CUDA %d.%d; update it, or use DEVICE=cpu",
            CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction)
        die("this program was built for another chip; run 'make clean' and build it here");
    if (error) die("CUDA failed in %s: %s", what, cudaGetErrorString(error));
}
#define CUDA(call) check_cuda(call, #call)

#define LAUNCH(kernel, blocks, threads, bytes, ...)                                                \
    do {                                                                                           \
        if (bytes)                                                                                 \
            CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,         \
                                      (int)(bytes)));                                              \
        kernel<<<blocks, threads, bytes>>>(__VA_ARGS__);                                           \
        check_cuda(cudaGetLastError(), #kernel);                                                   \
    } while (0)

// A TILED_KERNEL is compiled once for each size of tile, which it knows as the constant TILE_ROWS.
#define TILED_KERNEL template <int TILE_ROWS> KERNEL
#define LAUNCH_TILED(kernel, rows, ...)                                                            \
    LAUNCH(((rows) == 128 ? kernel<128> : (rows) == 64 ? kernel<64> : kernel<32>), __VA_ARGS__)

DEVICE float warp_sum(float x) {
    for (int offset = 16; offset; offset /= 2) x += __shfl_xor_sync(~0u, x, offset);
    return x;
}

KERNEL void probe(void) {}

// The first of the newest cards, numbered as nvidia-smi does: the one that the Makefile builds for.
static int choose_card(void) {
    int cards;
    int best = 0;
    int newest = 0;
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 0);
    CUDA(cudaGetDeviceCount(&cards));
    for (int i = 0; i < cards; i++) {
        cudaDeviceProp card;
        CUDA(cudaGetDeviceProperties(&card, i));
        if (10 * card.major + card.minor <= newest) continue;
        newest = 10 * card.major + card.minor;
        best = i;
    }
    return best;
}

static void open_device(void) {
    int chosen = choose_card();
    cudaDeviceProp card;
    cudaFuncAttributes built;
    size_t total;
    CUDA(cudaSetDevice(chosen));
    CUDA(cudaMemGetInfo(&device.memory, &total));
    CUDA(cudaGetDeviceProperties(&card, chosen));
    CUDA(cudaFuncGetAttributes(&built, probe));
    snprintf(device.name, sizeof device.name, "GPU (%s, sm_%d code)", card.name, built.ptxVersion);
    device.processors = card.multiProcessorCount;
    device.fewest_rows = built.ptxVersion == 90 ? 64 : 32;
    device.shared_bytes = card.sharedMemPerBlockOptin;
}

static void *try_allocate(size_t bytes) {
    void *memory;
    if (cudaMalloc(&memory, bytes) != cudaSuccess) return NULL;
    CUDA(cudaMemset(memory, 0, bytes));
    return memory;
}
static void clear(void *memory, size_t bytes) { CUDA(cudaMemset(memory, 0, bytes)); }
static void wait_for_device(void) { CUDA(cudaDeviceSynchronize()); }
static void copy(void *to, const void *from, size_t bytes) {
    CUDA(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

#else // -------------------------------------------------------------------------------------------
#define ON_GPU 0
#define HOST_DEVICE static inline
#define DEVICE static inline
#define KERNEL static
#define __syncthreads() ((void)0)
#define __trap abort
static _Thread_local alignas(64) char shared_memory[512 << 10];
static _Thread_local struct { int x; } blockIdx;
static const struct { int x; } threadIdx = {0}, blockDim = {1};

// A page is only promised until it is written to. Writing is slow, so it waits for the next launch:
// by then a run that is too large has been refused.
typedef struct Promise {
    struct Promise *next;
    volatile char *memory;
    size_t bytes;
} Promise;
static Promise *promised;

static inline void claim_memory(void) {
    for (; promised; promised = promised->next)
        for (size_t i = 0; i < promised->bytes; i += 4096) promised->memory[i] |= 0;
}

#define LAUNCH(kernel, blocks, threads, bytes, ...)                                                \
    do {                                                                                           \
        assert((threads) > 0 && (size_t)(bytes) <= sizeof shared_memory);                          \
        claim_memory();                                                                            \
        ON_EVERY_CORE(blocks, blockIdx.x = job; kernel(__VA_ARGS__));                              \
    } while (0)

static int TILE_ROWS;
#define TILED_KERNEL KERNEL
#define LAUNCH_TILED(kernel, rows, ...)                                                            \
    do {                                                                                           \
        TILE_ROWS = (rows);                                                                        \
        LAUNCH(kernel, __VA_ARGS__);                                                               \
    } while (0)

DEVICE float warp_sum(float x) { return x; }

static void open_device(void) {
    device.processors = count_cores();
    snprintf(device.name, sizeof device.name, "CPU (%d thread%s)", device.processors,
             device.processors == 1 ? "" : "s");
    device.fewest_rows = 4;
    device.shared_bytes = sizeof shared_memory;
    device.memory = available_memory("");
}

// On a cache line, so that no vector straddles two. It is kept until the program ends.
static void *try_allocate(size_t bytes) {
    Promise *promise = (Promise *)calloc(sizeof(Promise) + 64 + bytes, 1);
    if (!promise) return NULL;
    char *memory = (char *)(promise + 1);
    memory += -(uintptr_t)memory & 63;
    *promise = (Promise){promised, memory, bytes};
    promised = promise;
    return memory;
}
static inline void clear(void *memory, size_t bytes) { memset(memory, 0, bytes); }
static inline void wait_for_device(void) {}
static void copy(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); }

#endif // ------------------------------------------------------------------------------------------

#ifdef __CUDA_ARCH__
#define PRAGMA(text) _Pragma(text)
#define count_ones(word) __popcll(word)
#define highest_one(word) (63 - __clzll(word))
#else
#define PRAGMA(text)
#define count_ones(word) __builtin_popcountll(word)
#define highest_one(word) (63 - __builtin_clzll(word))
#endif

// On a GPU an array lives in registers only if every index is a constant, so loops over one must
// unroll. Long loops must not, or they take more registers than there are.
#define UNROLLED(i, n) PRAGMA("unroll") for (int i = 0; i < (n); i++)
#define PARTLY_UNROLLED(i, n) PRAGMA("unroll 6") for (int i = 0; i < (n); i++)
#define ROLLED_FOR(...) PRAGMA("unroll 1") for (__VA_ARGS__)

// For kernels whose unit of work is a warp. The count is a multiple of WARPS_PER_BLOCK.
enum { WARP = ON_GPU ? 32 : 1, WARPS_PER_BLOCK = ON_GPU ? 8 : 1 };
#define LAUNCH_WARPS(kernel, warps, ...)                                                           \
    LAUNCH(kernel, (warps) / WARPS_PER_BLOCK, WARPS_PER_BLOCK * WARP, 0, __VA_ARGS__)
DEVICE int warp_index(void) { return blockIdx.x * WARPS_PER_BLOCK + threadIdx.x / WARP; }
DEVICE int lane_index(void) { return threadIdx.x % WARP; }

// Zeroed memory on the device. `flags` names what the user can lower if there is not enough.
static void *allocate(size_t bytes, const char *flags) {
    device.taken += bytes;
    void *memory = device.taken <= device.memory ? try_allocate(MAX(bytes, 1)) : NULL;
    if (!memory)
        die("not enough memory: this needs at least %zu bytes (%.1f GB) and the %s has %.1f GB free; "
            "lower %s",
            device.taken, device.taken / 1e9, ON_GPU ? "GPU" : "CPU", device.memory / 1e9, flags);
    return memory;
}
#define ALLOCATE(type, count, flags) ((type *)allocate((size_t)(count) * sizeof(type), flags))

// A copy of an array on the device, which the caller frees.
static void *fetch(const void *from, size_t bytes) {
    void *to = NEW(char, bytes);
    copy(to, from, bytes);
    return to;
}
#define FETCH(type, from, count) ((type *)fetch(from, (size_t)(count) * sizeof(type)))

// True for all but NaN and the infinities. It reads the bits, so fast-math cannot remove it.
HOST_DEVICE bool is_finite(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (bits >> 23 & 255) != 255;
}
