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
    Move moves[MAX_PLIES];
    Random random = random_for(7, FOR_HOST, index, 0);
    return random_opening(index * 7 % MAX_PLIES, &random, moves);
}

static inline void *on_device(const void *host, size_t bytes) {
    void *memory = allocate(bytes, "the test's size");
    copy(memory, host, bytes);
    return memory;
}

// The network in double precision, as plainly as possible.
static inline void reference_forward(Net net, const double *weights, Position p, double *outputs) {
    double in[768];
    double x[MAX_WIDTH] = {0};
    for (int i = 0; i <= INPUTS; i++) in[i] = i == INPUTS ? 1 : input(p, i);
    for (int l = 0; l <= net.depth + 1; l++) {
        int columns = l == 0 ? INPUTS + 1 : net.width;
        int rows = l <= net.depth ? net.width : MOVES + 1;
        for (int m = 0; m < rows; m++) {
            const double *row = weights + (size_t)l * net.slot + (size_t)m * columns;
            double sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int k = 0; k < columns; k++) sum += row[k] * in[k];
            if (l <= net.depth)
                x[m] += sum;
            else
                outputs[m] = sum;
        }
        for (int m = 0; m < net.width; m++) in[m] = x[m] > 0 ? x[m] : 0;
    }
}

// An array shaped like the weights, from the device.
static inline double *as_doubles(Net net, const float *array) {
    float *floats = (float *)fetch(array, weight_bytes(net));
    double *doubles = NEW(double, layers_of(net) * net.slot);
    for (int i = 0; i < layers_of(net) * net.slot; i++) doubles[i] = floats[i];
    free(floats);
    return doubles;
}
