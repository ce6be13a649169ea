// Shared by the C tests, each of which includes the real program with `main` switched off.
#pragma once
#pragma GCC diagnostic ignored "-Wunused-function"
#ifdef __CUDACC__
#pragma nv_diag_suppress declared_but_not_referenced
#endif
#define TESTING
#include "../azero.cu"

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) die("%s:%d: expected %s", __FILE__, __LINE__, #condition);               \
    } while (0)

// NaN fails.
#define EXPECT_NEAR(got, wanted, tolerance)                                                        \
    do {                                                                                           \
        double got_ = (got), wanted_ = (wanted);                                                   \
        if (!(fabs(got_ - wanted_) <= (tolerance)))                                                \
            die("%s:%d: %s is %g, not %g within %g", __FILE__, __LINE__, #got, got_, wanted_,      \
                (double)(tolerance));                                                              \
    } while (0)

typedef struct {
    const char *name;
    void (*run)(void);
} Test;

// usage: PROGRAM TEST [operands] [flags of any command]
static int run_test(const Test *tests, int test_count, int argc, char **argv) {
    reset_flags();
    parse_flags(argc - 2, argv + 2, ~0);
    open_device();
    device.shared_bytes = MIN(device.shared_bytes, (size_t)settings.shared_kb << 10);
    for (int i = 0; i < test_count; i++) {
        if (argc < 2 || !same(argv[1], tests[i].name)) continue;
        tests[i].run();
        return 0;
    }
    die("no such test");
}

// An open position from anywhere in a random game, crowded boards included.
static inline Position some_position(int index) {
    Random random = random_for(7, FOR_HOST, index, 0);
    return random_opening(index * 7 % MAX_PLIES, &random, NULL);
}

static inline void *on_device(const void *host, size_t bytes) {
    void *memory = allocate(bytes, false, "the test's size");
    copy(memory, host, bytes);
    return memory;
}

// An untrained net of the flags' shape, with weights large enough to give it opinions.
static inline Net some_net(Rung rung) {
    Net net = new_net_on(rung, shape_from_flags());
    randomise(&net, 7, 4.0F / (net.shape.depth + 3));
    repack(&net);
    return net;
}

// The net's OUTPUTS for each position, on the host. The caller frees them.
static inline float *outputs_for(const Net *net, const Position *positions, int n) {
    const Held *mark = device.held;
    float *there = ALLOCATE(float, n *OUTPUTS, "");
    predict(net, new_activations(net, n, ""),
            (Position *)on_device(positions, n * sizeof(Position)), n, there);
    float *outputs = FETCH(float, there, n *OUTPUTS);
    release(mark);
    return outputs;
}
