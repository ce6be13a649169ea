// An opponent for people, at the terminal and in the page. Even without search a trained net beats
// most of them, so the low levels also *slip*: they make a random move.
#pragma once
#include "players.h"

typedef struct {
    const char *name;
    int rollouts;
    float temperature, slips; // for pick_move; and the share of the moves that are random
} Level;

// Level n is levels[n - 1]. None has more rollouts than `play` has by default.
static const Level levels[LEVELS] = {
    {"beginner", 1, 1, 0.7F}, {"easy", 1, 1, 0.35F}, {"medium", 8, 1, 0.1F},
    {"hard", 40, 0.5F, 0},    {"expert", 600, 0, 0},
};

// The first moves are drawn from the policy, so that games differ.
static float varied(float temperature, Position p) { return p.ply <= EXTENT / 6 ? 1 : temperature; }

// The player lends its net and its memory, and keeps its own strength.
static int move_at_level(Player *player, Level level, Position p) {
    Player weaker = *player;
    Random random = random_for(player->search.seed, FOR_HOST, 0, player->search.moment++);
    if (random_unit(&random) < level.slips) return random_move(PLAYOUT_MOVES(p), &random);
    weaker.search.rollouts = level.rollouts;
    weaker.search.look_ahead &= level.rollouts > 1;
    return move_for(&weaker, p, varied(level.temperature, p));
}
