// The exact result of a move, for the page to show beside the search's opinion.
//
//     is_quick_to_solve(moves, plies)     whether seconds are likely to be enough
//     exact_value(moves, plies, move)     1, 0 or -1, for whoever makes `move` after those `moves`
#ifdef GAME_connect4 // It has a solver of its own, whose names would clash with those of games.h.
#define TABLE_BITS 22
#define main solve_main
#include "../tools/solve.c"

bool is_quick_to_solve(const uint16_t *moves, int plies) { return plies >= 6; }

int exact_value(const uint16_t *moves, int plies, int move) {
    Board b = {0, 0};
    for (int ply = 0; ply < plies; ply++) b = drop(b, landing_cells(b) & column(moves[ply]));
    return value_of_move(b, move);
}

#else // Any other game gets plain alpha-beta, if its stones and mover are all that matters.
#include "../commands/notation.h"

static Position after(const Move *moves, int plies) {
    Position p = start();
    while (p.ply < plies) p = play(p, moves[p.ply]);
    return p;
}

bool is_quick_to_solve(const Move *moves, int plies) {
#ifdef GO
    return false;
#endif
    Position p = after(moves, plies);
    return count(empty_cells(stones_of(p, 0), stones_of(p, 1))) <= 20;
}

typedef struct {
    uint64_t black, white;
    int8_t question; // the mover and the goal, or 0
    bool answer;
} Known;

enum { KNOWN_BITS = 20 };
static Known known[1 << KNOWN_BITS];
static uint64_t successes[2][MOVES]; // moves that have worked before are tried first

// Whether the player to move gets at least `goal`: 0 for a draw, 1 for a win.
static bool reaches(Position p, int goal) {
    Outcome result = outcome(p);
    if (result != OPEN) return (int)result - DRAW >= goal;
    Known asked = {stones_of(p, 0).word[0], stones_of(p, 1).word[0], 1 + 2 * mover(p) + goal};
    uint64_t hash = (asked.black * 0xff51afd7ed558ccd + asked.white + goal) * 0x9e3779b97f4a7c15;
    Known *k = &known[hash >> (64 - KNOWN_BITS)];
    if (k->black == asked.black && k->white == asked.white && k->question == asked.question)
        return k->answer;
    uint64_t *merits = successes[mover(p)];
    for (Bits left = legal_moves(p); any(left) && !asked.answer;) {
        int move = last(left);
        for (Bits rest = left; any(rest); rest = without(rest, only(last(rest))))
            if (merits[last(rest)] > merits[move]) move = last(rest);
        left = without(left, only(move));
        asked.answer = !reaches(play(p, move), 1 - goal);
        merits[move] += asked.answer;
    }
    *k = asked;
    return asked.answer;
}

int exact_value(const Move *moves, int plies, int move) {
    Position next = play(after(moves, plies), move);
    return reaches(next, 1) ? -1 : reaches(next, 0) ? 0 : 1;
}
#endif
