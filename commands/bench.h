// The bench command. docs/speed.md gives the method.
#pragma once
#include "nets.h"

static void print_measure(const char *name, double value, const char *unit) {
    if (settings.csv)
        printf("%s,%.6g,%s\n", name, value, unit);
    else if (value >= 1e5)
        printf("%-26s %10.2f M %s\n", name, value / 1e6, unit);
    else
        printf("%-26s %10.4g %s\n", name, value, unit);
    fflush(stdout);
}

// Seconds a turn, over turns 17 to 32 from the start.
static double time_turns(Forest forest, Player player) {
    double began = 0;
    start_games(forest, 0, settings.seed);
    for (int turn = 0; turn < 32; turn++) {
        play_turn(forest, player, settings.seed, turn);
        if (turn != 15) continue;
        wait_for_device();
        began = now();
    }
    wait_for_device();
    return (now() - began) / 16;
}

// Runs a statement once to warm up, then for a third of a second, and leaves its mean time in
// `seconds`.
#define TIME(seconds, statement)                                                                   \
    for (int runs = 1, run = 0; runs; run = 0) {                                                   \
        wait_for_device();                                                                         \
        double began = now();                                                                      \
        for (; run < runs; run++) statement;                                                       \
        wait_for_device();                                                                         \
        (seconds) = (now() - began) / runs;                                                        \
        runs = runs > 1 ? 0 : 2 + (int)(0.3 / (seconds));                                          \
    }

// The matrix routine with nothing else to do: every operand is already next to the arithmetic.
enum { IDLE_REPEATS = 2000, IDLE_FEATURES = 128 };
KERNEL void multiply_idly(Net net, float *sink) {
    Tile tile = {(Real *)shared_memory, IDLE_FEATURES, MOST_ROWS};
    for (int i = threadIdx.x; i < IDLE_FEATURES * MOST_ROWS; i += blockDim.x)
        tile.values[i] = net.packed[net.slot + i];
#if ON_GPU
    float sums[ROW_PATCHES][8] = {};
    Patch weights[2];
    UNROLLED(i, 2) weights[i] = *patch_at(net.packed + net.slot, 0, 16 * i, net.width);
    publish_tile();
    for (int i = 0; i < IDLE_REPEATS; i++)
        UNROLLED(k, IDLE_FEATURES / 32) multiply(sums, weights, tile, 32 * k);
    await_sums(sums, MOST_ROWS);
    UNROLLED(n, ROW_PATCHES * 8) sink[threadIdx.x] += sums[n / 8][n % 8];
#else
    float sums[4][STRIP];
    for (int i = 0; i < IDLE_REPEATS * MOST_ROWS / 4 * 128 / STRIP; i++) {
        multiply(sums, net.packed + net.slot, tile.values + i % 2, IDLE_FEATURES, 1, IDLE_FEATURES);
        __asm__ volatile("" ::"r"(sums), "r"(sink) : "memory");
    }
#endif
}

static double measure_ceiling(Net net) {
    double seconds = 0;
    float *sink = ALLOCATE(float, 256, "--games");
    size_t bytes = (size_t)IDLE_FEATURES * MOST_ROWS * sizeof(Real);
    TIME(seconds, LAUNCH(multiply_idly, device.processors, 256, bytes, net, sink));
    return 2.0 * 128 * IDLE_FEATURES * MOST_ROWS * IDLE_REPEATS * device.processors / seconds;
}

KERNEL void many_playouts(float *values, int each, uint64_t seed) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = 0; i < each; i++) {
        Random random = random_for(seed, FOR_PLAYOUTS, thread, i);
        values[thread] += playout(start(), &random);
    }
}

// An untrained net's policy is flat, which makes trees shallow and flatters the search. Its last
// layer is scaled up tenfold to give it opinions.
static Net untrained_net(void) {
    Net net = new_net(settings.width, settings.depth);
    randomise(net, settings.seed);
    float *weights = (float *)fetch(net.weights, weight_bytes(net));
    for (int i = 0; i < net.slot; i++) weights[(net.depth + 1) * net.slot + i] *= 10;
    set_weights(net, weights);
    free(weights);
    fprintf(stderr, "azero " GAME " on the %s\nnet: untrained, %dx%d\n", device.name, net.width,
            net.depth);
    return net;
}

static void bench_command(void) {
    if (settings.net && (was_given(&settings.width) || was_given(&settings.depth)))
        die("--net has a shape of its own; leave out --width and --depth");
    Net net = settings.net ? choose_net() : untrained_net();
    Player player = new_player(net);
    Forest forest = new_forest(player, settings.games, 32);
    Trainer trainer = new_trainer(net, settings.batchsize);
    Loss *losses = ALLOCATE(Loss, settings.batchsize, "--batchsize");
    fprintf(stderr, "%d games of %d rollouts; batches of %d\n", settings.games, settings.rollouts,
            settings.batchsize);
    describe_forest(forest, settings.rollouts);
    if (settings.csv) puts("name,value,unit");

    double simulations = (double)settings.games * settings.rollouts;
    double rate = simulations / time_turns(forest, player);
    double flop = 2.0 * net.width * (INPUTS + net.depth * net.width + NET_OUTPUTS);
    double ceiling = settings.ceiling > 0 ? settings.ceiling * 1e12 : measure_ceiling(net);
    print_measure("self_play", rate, "simulations/s");
    print_measure("self_play_arithmetic", rate * flop / 1e12, "TFLOP/s");
    print_measure("ceiling", ceiling / 1e12, "TFLOP/s");
    print_measure("share_of_ceiling", 100 * rate * flop / ceiling, "%");
    player.evaluation = BY_NOTHING;
    print_measure("search_alone", simulations / time_turns(forest, player), "simulations/s");

    double seconds = 0;
    int blocks = 16 * device.processors;
    int threads = WARPS_PER_BLOCK * WARP;
    int each = BY_DEVICE(2, 50);
    float *values = ALLOCATE(float, blocks *threads, "--games");
    TIME(seconds, LAUNCH(many_playouts, blocks, threads, 0, values, each, settings.seed));
    print_measure("random_playouts", (double)blocks * threads * each / seconds, "playouts/s");

    Replay replay = {forest.window, 32 * settings.games, (uint64_t)settings.seed, 0};
    TIME(seconds, (replay.step++, train_step(net, trainer, replay, losses, 0)));
    print_measure("training", settings.batchsize / seconds, "samples/s");

    for (int i = 0; i < 2; i++) {
        player = new_player(net);
        player.rollouts = i ? 10000 : 600;
        Thinker thinker = new_thinker(player, 1);
        Position p = start();
        Sample result;
        double began = now();
        think(&thinker, &p, 1, 0, &result);
        print_measure(i ? "one_position_10000" : "one_position_600", now() - began, "s");
    }
}
