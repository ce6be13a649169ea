// Matches between two sides, in pairs of games that share an opening and swap colours.
#pragma once
#include "engine.h"
#include "../support/safetensors.h"
#include "players.h"

// A search, an outside engine, or with neither, random moves.
typedef struct {
    Player *player;
    Engine *engine;
} Side;

typedef struct {
    int wins, draws, losses; // of side A
    int distinct;            // games that differ in their moves, or in who played them
} Score;

static int games_of(Score s) { return s.wins + s.draws + s.losses; }
static double share_of(Score s) { return (s.wins + 0.5 * s.draws) / games_of(s); }

static double elo_at(double share) { return 400 * log10(share / (1 - share)); }

// Whether A's true `edge`, its chance of a win less that of a loss, could be this: the observed one
// is within 1.96 standard errors of it. The variance comes from the likeliest chance of a loss at
// that edge (Tango 1998), so draws narrow the interval, and without them it is Wilson's. Repeats of
// a game add no evidence.
static bool plausible(Score s, double edge) {
    double won = (double)s.wins / games_of(s);
    double lost = (double)s.losses / games_of(s);
    double b = (2 - won + lost) * edge - won - lost;
    double loss = (sqrt(MAX(b * b + 8 * lost * edge * (1 - edge), 0)) - b) / 4;
    double variance = 2 * loss + edge * (1 - edge);
    return pow(won - lost - edge, 2) <= 1.96 * 1.96 * variance / s.distinct;
}

// An end of the 95% interval, with sign -1 or 1, by bisection. A whitewash leaves one infinite.
static double elo_bound(Score s, int sign) {
    double inside = 2 * share_of(s) - 1;
    double outside = sign;
    for (int i = 0; i < 40; i++) {
        double middle = (inside + outside) / 2;
        *(plausible(s, middle) ? &inside : &outside) = middle;
    }
    return elo_at((1 + inside) / 2);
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
    int *moves = NEW(int, n);
    int found = 0;
    for (Bout *bout = bouts; bout < bouts + n; bout++) {
        if (side_to_move(bout) != which || !in_play(bout)) continue;
        positions[found] = bout->record.position;
        waiting[found++] = bout;
    }
    if (side.player && found)
        choose_moves(side.player, positions, found, side.player->search.temperature, moves);
    for (int i = 0; i < found; i++) {
        Random random = random_for(settings.seed, FOR_HOST, i, moment);
        int move = side.player   ? moves[i]
                   : side.engine ? engine_move(side.engine, &waiting[i]->record)
                                 : random_move(PLAYOUT_MOVES(positions[i]), &random);
        if (move == RESIGN)
            waiting[i]->resigned = 1 + which;
        else
            add_move(&waiting[i]->record, move);
    }
    free(waiting);
    free(positions);
    free(moves);
    return found;
}

// An outside engine has one board, so with one n must be 1.
static void play_bouts(const Side sides[2], Bout *bouts, int n, uint32_t *moment) {
    for (int which = 0; which < 2; which++)
        if (sides[which].engine) new_engine_game(sides[which].engine);
    for (int moved = 1; moved;) {
        moved = move_all(sides[0], 0, bouts, n, (*moment)++);
        moved += move_all(sides[1], 1, bouts, n, (*moment)++);
    }
    for (int which = 0; which < 2; which++)
        if (sides[which].engine && !bouts->resigned)
            confirm_result(sides[which].engine, &bouts->record, which ^ bouts->black);
}

// A score that grows a game at a time.
typedef struct {
    Score score;
    int slots;
    uint64_t *seen; // (slots): a hash table of the games so far, with 0 in its empty slots
} Scorer;

static Scorer new_scorer(int games) {
    Scorer scorer = {{0}, 2 * games, NEW(uint64_t, 2 * games)};
    return scorer;
}

static void add_bouts(Scorer *s, const Bout *bouts, int n) {
    for (const Bout *bout = bouts; bout < bouts + n; bout++) {
        Position p = bout->record.position;
        Outcome result = bout->resigned ? LOSS : outcome(p);
        s->score.draws += result == DRAW;
        s->score.wins += result == (side_to_move(bout) == 0 ? WIN : LOSS);
        s->score.losses += result == (side_to_move(bout) == 0 ? LOSS : WIN);
        uint64_t hash = hash_text((uint64_t)(2 * p.ply + bout->black) << 48, "bout");
        hash = hash_bytes(hash, bout->record.moves, p.ply * sizeof(Move));
        size_t slot = hash % s->slots;
        while (s->seen[slot] && s->seen[slot] != hash) slot = (slot + 1) % s->slots;
        s->score.distinct += !s->seen[slot];
        s->seen[slot] = hash;
    }
}

static Score score_bouts(const Bout *bouts, int n) {
    Scorer scorer = new_scorer(n);
    add_bouts(&scorer, bouts, n);
    free(scorer.seen);
    return scorer.score;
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
