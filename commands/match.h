// Matches between two sides, in pairs of games that share an opening and swap colours.
#pragma once
#include "engine.h"
#include "../support/safetensors.h"
#include "thinker.h"

// A search, an outside engine, or with neither, random moves.
typedef struct {
    const Thinker *thinker;
    Engine *engine;
} Side;

typedef struct {
    int wins, draws, losses; // of side A
    int distinct;            // games that differ in their moves, or in who played them
} Score;

static int games_of(Score s) { return s.wins + s.draws + s.losses; }
static double share_of(Score s) { return (s.wins + 0.5 * s.draws) / games_of(s); }

// One imagined draw keeps a whitewash finite.
static double elo_at(double share, int games) {
    share = (share * games + 0.5) / (games + 1);
    return 400 * log10(share / (1 - share));
}
static double elo_of(Score s) { return elo_at(share_of(s), games_of(s)); }

// An end of the 95% Wilson interval, with sign -1 or 1. Repeats of a game add no evidence.
static double elo_bound(Score s, int sign) {
    double p = share_of(s);
    double z2 = 1.96 * 1.96 / s.distinct;
    double bound = (p + z2 / 2 + sign * sqrt(z2 * p * (1 - p) + z2 * z2 / 4)) / (1 + z2);
    return elo_at(bound, games_of(s));
}

typedef struct {
    Record record;
    int black;    // 0 if A moves first, 1 if B does
    int resigned; // 1 + the side that did
} Bout;

static int side_to_move(const Bout *bout) { return mover(bout->record.position) ^ bout->black; }
static bool in_play(const Bout *bout) {
    return !bout->resigned && outcome(bout->record.position) == OPEN;
}

// Side `which` moves in every bout that waits for it. Returns how many did.
static int move_all(Side side, int which, Bout *bouts, int n, uint32_t moment) {
    Bout **waiting = NEW(Bout *, n);
    Position *positions = NEW(Position, n);
    Sample *results = NEW(Sample, n);
    int found = 0;
    for (Bout *bout = bouts; bout < bouts + n; bout++) {
        if (side_to_move(bout) != which || !in_play(bout)) continue;
        positions[found] = bout->record.position;
        waiting[found++] = bout;
    }
    // An overflow still gives legal moves; whoever runs the match looks for it afterwards.
    if (side.thinker && found) try_to_think(side.thinker, positions, found, moment, results);
    for (int i = 0; i < found; i++) {
        Random random = random_for(settings.seed, FOR_HOST, i, moment);
        int move = side.thinker  ? best_move(&results[i])
                   : side.engine ? engine_move(side.engine, &waiting[i]->record)
                                 : random_move(PLAYOUT_MOVES(positions[i]), &random);
        if (move == RESIGN)
            waiting[i]->resigned = 1 + which;
        else
            add_move(&waiting[i]->record, move);
    }
    free(waiting);
    free(positions);
    free(results);
    return found;
}

static void play_bouts(const Side sides[2], Bout *bouts, int n, uint32_t *moment) {
    for (int which = 0; which < 2; which++)
        if (sides[which].engine) new_engine_game(sides[which].engine);
    for (int moved = 1; moved;) {
        moved = move_all(sides[0], 0, bouts, n, (*moment)++);
        moved += move_all(sides[1], 1, bouts, n, (*moment)++);
    }
}

static int by_value(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static Score score_bouts(const Bout *bouts, int n) {
    Score score = {0};
    uint64_t *hashes = NEW(uint64_t, n);
    for (int i = 0; i < n; i++) {
        const Record *record = &bouts[i].record;
        Outcome result = bouts[i].resigned ? LOSS : outcome(record->position);
        score.draws += result == DRAW;
        score.wins += result == (side_to_move(&bouts[i]) == 0 ? WIN : LOSS);
        hashes[i] =
            hash_bytes((uint64_t)(2 * record->position.ply + bouts[i].black) << 48, "bout", 4);
        hashes[i] = hash_bytes(hashes[i], record->moves, record->position.ply * sizeof(Move));
    }
    score.losses = n - score.wins - score.draws;
    qsort(hashes, n, sizeof *hashes, by_value);
    for (int i = 0; i < n; i++) score.distinct += i == 0 || hashes[i] != hashes[i - 1];
    free(hashes);
    return score;
}

static Bout *random_bouts(int n, int plies, uint64_t moment) {
    Bout *bouts = NEW(Bout, n);
    for (int i = 0; i < n; i++) {
        Random random = random_for(settings.seed, FOR_OPENINGS, i / 2, moment);
        bouts[i].record.position = random_opening(plies, &random, bouts[i].record.moves);
        bouts[i].black = i % 2;
    }
    return bouts;
}

// ---- The match that ends each generation -------------------------------------------------------
// It has an eighth of the games, up to 1,024, and a sixteenth of the rollouts, to cost next to
// nothing.

typedef struct {
    Thinker thinker;
    int games;
} Pit;

static Pit new_pit(Player player) {
    player.rollouts = CEIL_DIV(player.rollouts, 16);
    player.noise = 0;
    int pairs = MIN(CEIL_DIV(settings.games, 16), 512);
    Pit arena = {new_thinker(player, pairs), 2 * pairs};
    return arena;
}

static Score pit(const Pit *arena, Net a, Net b, int64_t number) {
    Thinker thinkers[2] = {arena->thinker, arena->thinker};
    thinkers[0].player.net = a;
    thinkers[1].player.net = b;
    Side sides[2] = {{&thinkers[0], NULL}, {&thinkers[1], NULL}};
    uint32_t moment = (uint32_t)number;
    Bout *bouts = random_bouts(arena->games, MIN(4, EXTENT / 4), number);
    play_bouts(sides, bouts, arena->games, &moment);
    Score score = score_bouts(bouts, arena->games);
    free(bouts);
    return score;
}
