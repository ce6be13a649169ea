// Fits the work to the device: the rows and threads of a block, and room for everything.
#pragma once

// A block has a warp for every 64 features, and at least the four that Hopper multiplies with.
static inline int block_threads(Net net) { return MAX(net.width / 2, 128); }
static size_t tile_bytes(Net net, int rows) { return (size_t)net.features * rows * sizeof(Real); }

// As many rows as possible, since each shares the cost of reading the weights; but a third of the
// shared memory is kept for trees, and no processor should go without a block.
static int choose_rows(Net net, int positions) {
    int rows = MOST_ROWS;
    while (rows > device.fewest_rows && (tile_bytes(net, rows) > device.shared_bytes / 3 * 2 ||
                                         positions <= device.processors * rows / 2))
        rows /= 2;
    if (tile_bytes(net, rows) > device.shared_bytes)
        die("this net needs %zu KB of shared memory; lower --width or raise --shared-kb",
            tile_bytes(net, rows) >> 10);
    return rows;
}

static Trainer new_trainer(Net net, int batch) {
    const char *flags = "--batchsize, --width or --depth";
    size_t weights = (size_t)layers_of(net) * net.slot;
    Trainer t = {.batch = batch, .rows = choose_rows(net, batch)};
    int squares =
        (net.depth * net.width + PADDED(NET_INPUTS) + PADDED(NET_OUTPUTS)) * net.width >> 14;
    t.splits =
        MAX(1, MIN(384 / squares, MIN(batch / 512, 16))); // a few hundred blocks fill any card
    t.padded_batch = ROUND_UP(ROUND_UP(batch, MOST_ROWS), t.splits * 32);
    t.activations = ALLOCATE(Real, (size_t)layers_of(net) * net.features * t.padded_batch, flags);
    t.gradients = ALLOCATE(Real, (size_t)layers_of(net) * net.features * t.padded_batch, flags);
    t.parts = ALLOCATE(float, t.splits *weights, flags);
    t.momentum = ALLOCATE(float, weights, flags);
    t.variance = ALLOCATE(float, weights, flags);
    t.direction = ALLOCATE(float, weights, flags);
    t.norms = ALLOCATE(float, layers_of(net) * spans_of(net), flags);
    t.muon = ALLOCATE(Real, MUON_MATRICES * weights, flags);
    return t;
}

static Net new_net(int width, int depth) {
    Net net = {width, depth, MAX(width, PADDED(MAX(NET_INPUTS, NET_OUTPUTS)))};
    net.slot = net.features * width;
    net.weights = ALLOCATE(float, layers_of(net) * net.slot, "--width or --depth");
    net.packed = ALLOCATE(Real, layers_of(net) * net.slot, "--width or --depth");
    net.transposed = ALLOCATE(Real, layers_of(net) * net.slot, "--width or --depth");
    return net;
}

// A narrow net leaves registers for two blocks on a processor, and then one can search while the
// other multiplies. That is worth half of the shared memory (less the 1 KB that a block reserves).
static int count_shared_nodes(Player player, int games, int rows) {
    size_t tile = tile_bytes(player.net, rows);
    size_t half = (device.shared_bytes - 1024) / 2;
    bool pair = block_threads(player.net) == 128 && games > rows * device.processors && tile < half;
    size_t room = (pair ? half : device.shared_bytes) - tile;
    return settings.global_pools ? 0 : MIN(player.rollouts, (int)(room / rows / sizeof(Node)));
}

static Forest new_forest(Player player, int games, int turns) {
    const char *flags = "--games or --rollouts";
    int rows = choose_rows(player.net, games);
    Forest forest = {games, rows, count_shared_nodes(player, games, rows), turns};
    forest.games = ALLOCATE(Game, games, flags);
    forest.tallies = ALLOCATE(Tally, games, flags);
    forest.leaves = ALLOCATE(Leaf, games, flags);
    forest.unvisited = ALLOCATE(Chunk, (size_t)games * player.rollouts * CHUNKS, flags);
    forest.pools = ALLOCATE(Node, (size_t)ROUND_UP(games, rows) * player.rollouts, flags);
    forest.window = ALLOCATE(Sample, (size_t)turns * games, "--games or --window");
    forest.overflow = ALLOCATE(int, 1, flags);
    return forest;
}

static Player new_player(Net net) {
    Player player = {BY_NET, net, settings.rollouts, settings.cpuct, settings.noise};
    player.by_visits = settings.search == SEARCH_PUCT;
    player.opening = settings.opening;
    player.sampled = settings.sampled;
    player.td_lambda = settings.lambda;
    player.restart = settings.restart;
    player.resign = settings.resign;
    return player;
}
