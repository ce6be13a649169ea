// Search as a service: positions in, conclusions out. It is the self-play kernel, run for one turn.
#pragma once

typedef struct {
    Player player;
    Forest forest;
} Thinker;

// `positions` is how many it will be asked about at once; more are taken in several launches.
static Thinker new_thinker(Player player, int positions) {
    size_t tree_bytes = (size_t)player.rollouts * (sizeof(Node) + CHUNKS * sizeof(Chunk));
    int fit = (int)MIN(BY_DEVICE(1 << 30, 1 << 26) / tree_bytes, 1 << 15);
    Thinker thinker = {player, new_forest(player, MAX(1, MIN(positions, fit)), 1)};
    return thinker;
}

// A player without a net still needs a tile, for its logits of 0.
static Player netless_player(Evaluation evaluation) {
    Net none = {128, 0, PADDED(NET_OUTPUTS)};
    Player player = new_player(none);
    player.evaluation = evaluation;
    return player;
}

#define OVERFLOW_MESSAGE "the net's numbers overflowed: its weights are too large to use"

static bool overflowed(Forest forest) {
    int overflow;
    copy(&overflow, forest.overflow, sizeof overflow);
    return overflow;
}

// Calls with different `moment`s draw different random numbers. Returns false if the net
// overflowed.
static bool try_to_think(const Thinker *t, const Position *positions, int n, uint32_t moment,
                         Sample *results) {
    Forest forest = t->forest;
    Game *games = NEW(Game, MIN(n, forest.count));
    for (int first = 0; first < n; first += forest.count) {
        forest.count = MIN(forest.count, n - first);
        for (int g = 0; g < forest.count; g++) games[g].position = positions[first + g];
        copy(forest.games, games, forest.count * sizeof(Game));
        play_turn(forest, t->player, (uint64_t)(first + 1) << 32 | settings.seed, moment);
        copy(results + first, forest.window, forest.count * sizeof(Sample));
    }
    free(games);
    return !overflowed(forest);
}

static void think(const Thinker *t, const Position *positions, int n, uint32_t moment,
                  Sample *results) {
    if (!try_to_think(t, positions, n, moment, results)) die(OVERFLOW_MESSAGE);
}
