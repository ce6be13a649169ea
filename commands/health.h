// Whether a net in training is still sound, and whether it has been trained at all.
#pragma once
#include "positions.h"

enum { PROBES = 128 };

// The positions of a few random games, in the order of play. Returns whether any was won.
static bool choose_probes(Position probes[PROBES]) {
    Random random = random_for(0, FOR_HOST, 0, 0);
    Position p = start();
    bool won = false;
    for (int i = 0; i < PROBES; i++) {
        probes[i] = p;
        p = play(p, random_move(PLAYOUT_MOVES(p), &random));
        won |= outcome(p) == WIN || outcome(p) == LOSS;
        if (outcome(p) != OPEN) p = start();
    }
    return won;
}

// What is wrong with the net, or NULL. Too large an update can switch off all of a layer's ReLUs
// for good. The loss then looks ordinary, but the net no longer sees its input. A living net gives
// two positions the very same value only when it is certain of both, or when every game is a draw.
static const char *ailment(Player *alone) {
    Position probes[PROBES];
    int moves[PROBES];
    Sample *results = NEW(Sample, PROBES);
    bool decisive = choose_probes(probes);
    bool sound = think(alone, probes, PROBES, moves, results);
    int blind = 0;
    for (int i = 1; i < PROBES; i++)
        blind += probes[i].ply > 0 && fabsf(results[i].value - 0.5F) < 0.49F &&
                 fabsf(results[i].value - results[i - 1].value) < 1e-6F;
    free(results);
    if (!sound) return "the net's numbers overflowed";
    return decisive && blind > PROBES / 4 ? "the net died: its value ignores the position" : NULL;
}

static uint64_t fingerprint(Net net) {
    char *weights = FETCH(char, net.weights, net.size * sizeof(float));
    uint64_t hash = hash_bytes(0, weights, net.size * sizeof(float));
    free(weights);
    return hash;
}
