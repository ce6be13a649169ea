// The games. Search, network and training see a game only through this contract:
//
//   ROWS, COLUMNS           the board; 1 by 1 will do for a game without one
//   MOVES, MAX_PLIES        moves are numbered from 0 to MOVES - 1 (at most 1,023 of them), and
//                           no game lasts more than MAX_PLIES moves
//   Position                any struct without pointers. Its `ply` counts the moves made,
//                           passes included
//   start()                 the first position
//   outcome(p)              OPEN, or how the game has ended for the player to move
//   legal_moves(p)          the set of legal moves, never empty. Asked only while p is OPEN
//   play(p, move)           the position after a legal move
//   INPUTS, input(p, i)     the bits that the network sees, at most 4,095. Positions with the same
//                           inputs must offer the same moves
//   move_name(p, move, s)   writes a move as people type it, in lower case
//   draw(p, file)           draws the board, with X for Black and O for White
//
// and, if it likes, with #define for the names in capitals:
//
//   EXTRA_TURNS, mover(p)   whose move it is: 0 for Black, 1 for White. Without it the players
//                           alternate, and Black has the even plies
//   SET_UP, stones_of(p, colour), set_up(black, white, colour)
//                           a colour's cells, as drawn; and the position with just these stones and
//                           this colour to move, who must not have won already. No moves led there,
//                           so its ply is only a likely one
//   SYMMETRIES, map_position(p, s), map_move(move, s)    symmetry 0 changes nothing
//   PLAYOUT_MOVES           names a function that narrows legal_moves for all random moves
//   FINAL_MOVES             names one that spares search the moves which cannot end the game
//   GPU_DEFAULTS, CPU_DEFAULTS                           flags that suit training on this game
//
// A position is always seen by the player to move: `me` and `you` swap when the turn passes.
//
// To add a game, give it a line in the list below and a section further down, then run
// `./run.sh NAME check`. docs/adding-a-game.md walks through one.
#pragma once
#include "support/device.h"

// ==== The list ==================================================================================
// For `hex7` the build defines GAME "hex7", GAME_hex7, GAME_hexN and SIZE 7; `gobang6k4` also
// gets LINE 4. An entry gives the board, and says which section below has the rules. Whoever asks
// for a game that is not here is shown the comments of this list.

#ifndef GAME
#define GAME "connect4"
#define GAME_connect4
#endif

#if defined(GAME_connect4) // game: connect4
#define CONNECT4
enum { ROWS = 6, COLUMNS = 7, MOVES = COLUMNS };
#elif defined(GAME_tictactoe) // game: tictactoe
#define GOBANG
enum { ROWS = 3, COLUMNS = 3, MOVES = 9, LINE = 3 };
#elif defined(GAME_gobangN) && SIZE >= 5 && SIZE <= 19 // game: gobang5 to gobang19
#define GOBANG
enum { ROWS = SIZE, COLUMNS = SIZE, MOVES = SIZE * SIZE, LINE = 5 };
#elif defined(GAME_gobangNkK) && LINE >= 3 && LINE <= SIZE && SIZE <= 19 // game: gobangNkK
#define GOBANG
enum { ROWS = SIZE, COLUMNS = SIZE, MOVES = SIZE * SIZE };
#elif defined(GAME_hexN) && SIZE >= 2 && SIZE <= 19 // game: hex2 to hex19
#define HEX
#define HEXAGONAL true
enum { ROWS = SIZE, COLUMNS = SIZE, MOVES = SIZE * SIZE };
#elif defined(GAME_reversi6) || defined(GAME_reversi8) // game: reversi6, reversi8
#define REVERSI
enum { ROWS = SIZE, COLUMNS = SIZE, PASS = SIZE * SIZE, MOVES = PASS + 1 };
#elif defined(GAME_goN) && SIZE >= 2 && SIZE <= 19 // game: go2 to go19
#define GO
enum { ROWS = SIZE, COLUMNS = SIZE, PASS = SIZE * SIZE, MOVES = PASS + 1 };
#else
#error "unknown game"
#endif

#ifndef HEXAGONAL
#define HEXAGONAL false
#endif

typedef enum { OPEN, LOSS, DRAW, WIN } Outcome;
typedef uint16_t Move; // how a move is stored

// ==== Bitboards =================================================================================
// `Bits` is a set of cells or moves, with a bit for each. Cells are numbered as one reads a page:
//
//        a  b  c  d        . X . .                          . . X .
//     1  0  1  2  3        . . . X    step(stones, 1, 0)    . . . .    A step east is a shift by
//     2  4  5  6  7        X . . .    ----------------->    . X . .    1, and a step south one by
//     3  8  9 10 11        bits 1, 7, 8                     bits 2, 9  COLUMNS.
//
// Bit 7 would have wrapped round to bit 8, so a step east clears the first column. A board of more
// than 64 cells takes several words, which these functions hide:
//
//     sets        nothing()   only(i)   range(first, end)   with(b, i)
//     of two      either(a, b) is a | b      both(a, b) is a & b      without(a, b) is a & ~b
//     questions   any(b)   has(b, i)   count(b)   last(b), the highest   all_but_last(b)
//
// Read INLINED as `static`, and FOLDED(i, n) and UNROLLED(i, n) as for (int i = 0; i < n; i++).

enum { CELLS = ROWS * COLUMNS, WORDS = CEIL_DIV(MAX(CELLS, (int)MOVES), 64) };
#include "support/bits.h"

HOST_DEVICE Bits row_of(int y) { return range(y * COLUMNS, (y + 1) * COLUMNS); }

INLINED Bits column_of(int x) {
    Bits b = nothing();
    FOLDED(y, ROWS) b = with(b, y * COLUMNS + x);
    return b;
}

HOST_DEVICE Bits empty_cells(Bits me, Bits you) {
    return without(range(0, CELLS), either(me, you));
}

// Moves every stone to a neighbouring cell: dx and dy are -1, 0 or 1, and not both 0.
INLINED Bits step(Bits b, int dx, int dy) {
    int by = dy * COLUMNS + dx;
    Bits moved;
    UNROLLED(w, WORDS) {
        uint64_t below = w > 0 ? b.word[w - 1] : 0;
        uint64_t above = w + 1 < WORDS ? b.word[w + 1] : 0;
        moved.word[w] =
            by > 0 ? b.word[w] << by | below >> (64 - by) : b.word[w] >> -by | above << (64 + by);
    }
    if (dx > 0) moved = without(moved, column_of(0));
    if (dx < 0) moved = without(moved, column_of(COLUMNS - 1));
    return both(moved, range(0, CELLS));
}

// The cells next to any of these. On a hexagonal board north-east and south-west count too.
INLINED Bits beside(Bits b) {
    Bits sideways = either(step(b, 1, 0), step(b, -1, 0));
    Bits upright = either(step(b, 0, 1), step(b, 0, -1));
    Bits slanting = HEXAGONAL ? either(step(b, 1, -1), step(b, -1, 1)) : nothing();
    return either(either(sideways, upright), slanting);
}

// The cells of `area` that can be reached from `seed` without leaving it.
HOST_DEVICE Bits flood(Bits seed, Bits area) {
    Bits reached = nothing();
    for (Bits next = both(seed, area); any(without(next, reached));) {
        reached = next;
        next = either(reached, both(beside(reached), area));
    }
    return reached;
}

// The stones that end a line of `length`. After n steps only the ends of n + 1 in a row are left:
//
//     X X X . X X    ->    . X X . . X    ->    . . X . . .
HOST_DEVICE Bits line_ends(Bits stones, int length, int dx, int dy) {
    Bits ends = stones;
    UNROLLED(n, length - 1) ends = both(step(ends, dx, dy), stones);
    return ends;
}

HOST_DEVICE bool has_line(Bits stones, int length) {
    return any(either(either(line_ends(stones, length, 1, 0), line_ends(stones, length, 0, 1)),
                      either(line_ends(stones, length, 1, 1), line_ends(stones, length, -1, 1))));
}

// The symmetries of a square, by the bits of s: 1 mirrors, 2 turns upside down, 4 transposes. So 3
// is a half turn, and 5 and 6 are the quarter turns. A pass, which is no cell, stays what it is.
HOST_DEVICE int map_cell(int cell, int s) {
    int x = s & 1 ? COLUMNS - 1 - cell % COLUMNS : cell % COLUMNS;
    int y = s & 2 ? ROWS - 1 - cell / COLUMNS : cell / COLUMNS;
    return cell >= CELLS ? cell : s & 4 ? x * COLUMNS + y : y * COLUMNS + x;
}

HOST_DEVICE Bits map_cells(Bits b, int s) {
    Bits mapped = nothing();
    for (; any(b); b = all_but_last(b)) mapped = with(mapped, map_cell(last(b), s));
    return mapped;
}

// The usual inputs: one for each cell that could hold my stone, then one for each of yours.
HOST_DEVICE bool stone_input(Bits me, Bits you, int i) {
    return i < CELLS ? has(me, i) : has(you, i - CELLS);
}

// For set_up: about a ply for each stone, and an even number if Black is to move.
static inline int likely_ply(int stones, int colour) { return abs(stones - (stones + colour) % 2); }

// ==== Naming moves and drawing boards
// ==============================================================

// `turn` is even if `me` is Black: the ply, or the mover.
static inline char stone_symbol(Bits me, Bits you, int turn, int cell) {
    return has(me, cell) ? "XO"[turn % 2] : has(you, cell) ? "OX"[turn % 2] : '.';
}

enum { NAME_SIZE = 12 };

// a1 is top left.
static inline void cell_name(int cell, char *name) {
    if (cell >= CELLS)
        snprintf(name, NAME_SIZE, "pass");
    else
        snprintf(name, NAME_SIZE, "%c%d", 'a' + cell % COLUMNS, cell / COLUMNS + 1);
}

// As in Go, and in its protocol GTP: a1 is bottom left, and there is no column i.
#define GO_COLUMNS "abcdefghjklmnopqrst"
static inline void vertex_name(int cell, char *name) {
    cell_name(map_cell(cell, 2), name); // upside down
    if (cell < CELLS) name[0] = GO_COLUMNS[cell % COLUMNS];
}

// Draws CELLS symbols under the column labels, with the top row numbered `top`: 1 or ROWS.
static inline void draw_grid(FILE *file, const char *symbols, const char *labels, int top) {
    fputs("  ", file);
    for (int x = 0; x < COLUMNS; x++) fprintf(file, " %c", labels[x]);
    for (int y = 0; y < ROWS; y++) {
        fprintf(file, "\n%2d", top == 1 ? y + 1 : ROWS - y);
        for (int x = 0; x < COLUMNS; x++) fprintf(file, " %c", symbols[y * COLUMNS + x]);
    }
    fputs("\n", file);
}

static inline void draw_stones(FILE *file, Bits me, Bits you, int turn, const char *labels,
                               int top) {
    char symbols[CELLS];
    for (int cell = 0; cell < CELLS; cell++) symbols[cell] = stone_symbol(me, you, turn, cell);
    draw_grid(file, symbols, labels, top);
}

// ==== Stones and nothing more ===================================================================
// Connect 4, Gobang and Reversi have the same kind of position.
#if defined(CONNECT4) || defined(GOBANG) || defined(REVERSI)

enum { INPUTS = 2 * CELLS };

typedef struct {
    Bits me, you;
    int ply;
} Position;

HOST_DEVICE bool input(Position p, int i) { return stone_input(p.me, p.you, i); }
HOST_DEVICE int map_move(int move, int s) { return map_cell(move, s); }

HOST_DEVICE Position map_position(Position p, int s) {
    return (Position){map_cells(p.me, s), map_cells(p.you, s), p.ply};
}

#define SET_UP
static inline Bits stones_of(Position p, int colour) { return colour == p.ply % 2 ? p.me : p.you; }

static inline Position set_up(Bits black, Bits white, int colour) {
    int ply = likely_ply(count(either(black, white)), colour);
    return (Position){colour ? white : black, colour ? black : white, ply};
}
#endif

// ==== Connect 4 =================================================================================
//
//      0  1  2  3  4  5  6     . . . . . . .     A move is a column. Its number is also that of
//      7  8  9 10 11 12 13     . . . . . . .     the column's top cell, so the legal moves are
//     14 15 16 17 18 19 20     . . . . . . .     the empty cells of the top row.
//     21 22 23 24 25 26 27     . . . . . . .
//     28 29 30 31 32 33 34     . . . O . . .     After columns 4 4 5, counted from 1, O moves:
//     35 36 37 38 39 40 41     . . . X X . .     me = {31}, you = {38, 39}.
#if defined(CONNECT4)

enum { MAX_PLIES = CELLS };
#define SYMMETRIES 2
#define GPU_DEFAULTS                                                                               \
    "--noise=0.3 --depth=6 --lr=0.008 --decay=0.08 --opening=16 --sampled=25 --restart=0.85 "      \
    "--resign=0.1 --generations=116"
#define CPU_DEFAULTS                                                                               \
    "--rollouts=12 --batchsize=2048 --lr=0.008 --decay=0.1 --reuse=4 --opening=16 --sampled=25 "   \
    "--restart=0.9 --generations=230"

HOST_DEVICE Position start(void) { return (Position){nothing(), nothing(), 0}; }

HOST_DEVICE Outcome outcome(Position p) {
    return has_line(p.you, 4) ? LOSS : any(both(empty_cells(p.me, p.you), row_of(0))) ? OPEN : DRAW;
}

HOST_DEVICE Bits legal_moves(Position p) { return both(empty_cells(p.me, p.you), row_of(0)); }

HOST_DEVICE Position play(Position p, int move) {
    int lowest_empty_cell = last(both(empty_cells(p.me, p.you), column_of(move)));
    return (Position){p.you, with(p.me, lowest_empty_cell), p.ply + 1};
}

static void move_name(Position p, int move, char *name) {
    snprintf(name, NAME_SIZE, "%d", move + 1);
}

static void draw(Position p, FILE *file) {
    for (int x = 0; x < COLUMNS; x++) fprintf(file, " %d", x + 1);
    for (int cell = 0; cell < CELLS; cell++)
        fprintf(file, "%s %c", cell % COLUMNS ? "" : "\n", stone_symbol(p.me, p.you, p.ply, cell));
    fputs("\n", file);
}

// ==== Gobang and tic-tac-toe ====================================================================
// Put a stone on any empty cell. LINE or more in a row wins.
#elif defined(GOBANG)

enum { MAX_PLIES = CELLS };
#define SYMMETRIES 8
// With many moves, search must narrow down sooner. On a CPU, conv first beats the MLP on 9x9.
#if SIZE < 9
#define GPU_DEFAULTS "--cpuct=0.25 --restart=0.9"
#else
#define GPU_DEFAULTS "--cpuct=0.25 --restart=0.9 --model=conv"
#define CPU_DEFAULTS "--cpuct=0.25 --lr=0.008 --decay=0.1 --reuse=4 --model=conv"
#endif

HOST_DEVICE Position start(void) { return (Position){nothing(), nothing(), 0}; }

HOST_DEVICE Outcome outcome(Position p) {
    return has_line(p.you, LINE) ? LOSS : any(empty_cells(p.me, p.you)) ? OPEN : DRAW;
}

HOST_DEVICE Bits legal_moves(Position p) { return empty_cells(p.me, p.you); }

HOST_DEVICE Position play(Position p, int move) {
    return (Position){p.you, with(p.me, move), p.ply + 1};
}

static void move_name(Position p, int move, char *name) { cell_name(move, name); }

static void draw(Position p, FILE *file) {
    draw_stones(file, p.me, p.you, p.ply, "abcdefghijklmnopqrs", 1);
}

// ==== Hex =======================================================================================
//
//     0 1 2      Black joins top to bottom and White left to right; 4 touches all but 0 and 8.
//      3 4 5     White sees the board transposed, moves included. Then the player to move always
//       6 7 8    heads from top to bottom, and the network has one game to learn instead of two.
#elif defined(HEX)

enum { MAX_PLIES = CELLS, INPUTS = 2 * CELLS, HALF_TURN = 3, TRANSPOSE = 4 };
#define SYMMETRIES 2
#define FINAL_MOVES joining_moves
#define GPU_DEFAULTS                                                                               \
    (SIZE == 7   ? "--cpuct=0.25 --opening=12 --sampled=12 --generations=50"                       \
     : SIZE < 13 ? "--cpuct=0.25"                                                                  \
                 : "--cpuct=0.25 --model=conv")
#if SIZE >= 9
#define CPU_DEFAULTS "--model=conv"
#elif SIZE >= 7
#define CPU_DEFAULTS "--cpuct=0.3 --noise=0.1 --rollouts=16 --lr=0.008 --decay=0.1 --restart=0.95"
#endif

typedef struct {
    Bits me, you;
    Bits next_me, next_you; // the same board as the other player sees it
    int ply;
} Position;

HOST_DEVICE Position start(void) {
    return (Position){nothing(), nothing(), nothing(), nothing(), 0};
}

HOST_DEVICE Outcome outcome(Position p) {
    return any(both(flood(column_of(0), p.you), column_of(COLUMNS - 1))) ? LOSS : OPEN;
}

HOST_DEVICE Bits legal_moves(Position p) { return empty_cells(p.me, p.you); }

// The cells where a stone of mine would be joined to this edge.
HOST_DEVICE Bits touching(Bits edge, Bits me) { return either(edge, beside(flood(edge, me))); }

HOST_DEVICE Bits joining_moves(Position p) {
    return both(legal_moves(p), both(touching(row_of(0), p.me), touching(row_of(ROWS - 1), p.me)));
}

HOST_DEVICE Position play(Position p, int move) {
    return (Position){p.next_me, with(p.next_you, map_cell(move, TRANSPOSE)), with(p.me, move),
                      p.you, p.ply + 1};
}

HOST_DEVICE bool input(Position p, int i) { return stone_input(p.me, p.you, i); }
HOST_DEVICE int map_move(int move, int s) { return map_cell(move, s * HALF_TURN); }

HOST_DEVICE Position map_position(Position p, int s) {
    return (Position){map_cells(p.me, s * HALF_TURN), map_cells(p.you, s * HALF_TURN),
                      map_cells(p.next_me, s * HALF_TURN), map_cells(p.next_you, s * HALF_TURN),
                      p.ply};
}

#define SET_UP
static inline Bits stones_of(Position p, int colour) {
    return p.ply % 2 ? (colour ? p.next_you : p.next_me) : (colour ? p.you : p.me);
}

static inline Position set_up(Bits black, Bits white, int colour) {
    Bits me = map_cells(white, TRANSPOSE); // as White sees them
    Bits you = map_cells(black, TRANSPOSE);
    int ply = likely_ply(count(either(black, white)), colour);
    return colour ? (Position){me, you, black, white, ply} : (Position){black, white, me, you, ply};
}

static void move_name(Position p, int move, char *name) {
    cell_name(map_cell(move, p.ply % 2 * TRANSPOSE), name);
}

static void draw(Position p, FILE *file) {
    const char *edge = " x x x x x x x x x x x x x x x x x x x";
    fputs("   ", file);
    for (int x = 0; x < COLUMNS; x++) fprintf(file, " %c", 'a' + x);
    fprintf(file, "\n    %.*s", 2 * COLUMNS, edge);
    for (int y = 0; y < ROWS; y++) {
        fprintf(file, "\n%*d o", y + 3, y + 1);
        for (int x = 0; x < COLUMNS; x++) {
            int cell = map_cell(y * COLUMNS + x, p.ply % 2 * TRANSPOSE);
            fprintf(file, " %c", stone_symbol(p.me, p.you, p.ply, cell));
        }
        fputs(" o", file);
    }
    fprintf(file, "\n%*s%.*s\n", ROWS + 5, "", 2 * COLUMNS, edge);
}

// ==== Reversi ===================================================================================
// A move must trap a run of your stones against one of mine, and flips it. A player with no such
// move passes. When neither has one, the player with more stones wins. Going east, with me as X:
//
//     X O O . O .      run_from(me, you)   . O O . . .      one step more, if empty   . . . * . .
#elif defined(REVERSI)

enum { MAX_PLIES = 2 * (CELLS - 4) }; // a pass could follow every stone
#define SYMMETRIES 8
#define GPU_DEFAULTS                                                                               \
    (SIZE == 6 ? "--lr=0.005 --opening=9 --sampled=18 --resign=0.08 --generations=84"              \
               : "--lambda=0.95")
#define CPU_DEFAULTS "--cpuct=0.3 --lambda=0.95"

HOST_DEVICE Position start(void) {
    int corner = (ROWS / 2 - 1) * (COLUMNS + 1); // top left of the four centre cells
    return (Position){with(only(corner + 1), corner + COLUMNS),
                      with(only(corner), corner + COLUMNS + 1), 0};
}

// The eight directions are the cells of a 3 x 3 square, less its centre.
HOST_DEVICE Bits step_in(Bits b, int direction) {
    int cell = direction + (direction >= 4);
    return step(b, cell % 3 - 1, cell / 3 - 1);
}

// The unbroken runs of `stones` that start next to `from`, in one direction.
HOST_DEVICE Bits run_from(Bits from, Bits stones, int direction) {
    Bits run = nothing();
    UNROLLED(n, ROWS - 2) run = both(step_in(either(from, run), direction), stones);
    return run;
}

HOST_DEVICE Bits placements(Bits me, Bits you) {
    Bits beyond = nothing();
    UNROLLED(d, 8) beyond = either(beyond, step_in(run_from(me, you, d), d));
    return both(beyond, empty_cells(me, you));
}

HOST_DEVICE Outcome outcome(Position p) {
    if (any(placements(p.me, p.you)) || any(placements(p.you, p.me))) return OPEN;
    return count(p.me) > count(p.you) ? WIN : count(p.me) < count(p.you) ? LOSS : DRAW;
}

HOST_DEVICE Bits legal_moves(Position p) {
    Bits moves = placements(p.me, p.you);
    return any(moves) ? moves : only(PASS);
}

HOST_DEVICE Position play(Position p, int move) {
    Bits stone = move == PASS ? nothing() : only(move);
    Bits flipped = nothing();
    UNROLLED(d, 8) {
        Bits run = run_from(stone, p.you, d);
        if (any(both(step_in(run, d), p.me))) flipped = either(flipped, run);
    }
    return (Position){without(p.you, flipped), either(p.me, either(stone, flipped)), p.ply + 1};
}

static void move_name(Position p, int move, char *name) { cell_name(move, name); }

static void draw(Position p, FILE *file) {
    char symbols[CELLS];
    for (int cell = 0; cell < CELLS; cell++)
        symbols[cell] =
            has(placements(p.me, p.you), cell) ? '*' : stone_symbol(p.me, p.you, p.ply, cell);
    draw_grid(file, symbols, "abcdefgh", 1);
}

// ==== Go ========================================================================================
// A group with no *liberty*, no empty cell beside it, is taken; suicide is not allowed. Two passes
// in a row end the game, and so does move MAX_PLIES, since simple ko allows cycles. Each side
// scores its stones, all of which count as alive, and the cells that only they reach; White gets
// KOMI more.
//
//     . X O .     X plays * and takes the O beside it. O could take back at once, and so on for
//     X O * O     ever. So when a stone with enemies on every side takes just one, the emptied
//     . X O .     cell is the *ko*, and closed for one move.
#elif defined(GO)

enum { MAX_PLIES = 2 * CELLS, PLY_BITS = 8 + (MAX_PLIES > 256) + (MAX_PLIES > 512) };
enum { INPUTS = 3 * CELLS + 1 + PLY_BITS };
#define KOMI 7.5F
#define SYMMETRIES 8
#define PLAYOUT_MOVES moves_sparing_eyes
#define FINAL_MOVES(p) ((p).ply + 1 < MAX_PLIES ? only(PASS) : legal_moves(p))
// A group's fate shows only long after it is sealed, so values must follow the game far.
#define GPU_DEFAULTS                                                                               \
    (SIZE < 9 ? "--cpuct=0.25 --lambda=0.98"                                                       \
              : "--cpuct=0.25 --lambda=0.98 --restart=0.6 --resign=0.02 --model=conv")
// In a CPU's few minutes conv beats the MLP on 9x9, but on 13x13 it has not yet caught up.
#define CPU_DEFAULTS                                                                               \
    (SIZE == 9 ? "--cpuct=0.3 --lambda=0.98 --model=conv" : "--cpuct=0.3 --lambda=0.98")

typedef struct {
    Bits me, you;
    Bits ko; // the one cell, if any, where I may not retake
    int passes, ply;
} Position;

HOST_DEVICE Position start(void) { return (Position){nothing(), nothing(), nothing(), 0, 0}; }

// By how much the player to move leads. Empty cells that both can reach cancel out.
HOST_DEVICE float lead(Position p) {
    Bits empty = empty_cells(p.me, p.you);
    int mine = count(flood(p.me, either(p.me, empty)));
    int yours = count(flood(p.you, either(p.you, empty)));
    return (float)(mine - yours) + (p.ply % 2 ? KOMI : -KOMI);
}

HOST_DEVICE Outcome outcome(Position p) {
    return p.passes < 2 && p.ply < MAX_PLIES ? OPEN : lead(p) > 0 ? WIN : LOSS;
}

// An empty cell beside another is always legal. A hole, with stones on every side, is legal if it
// joins a group of mine that has another liberty, or takes the last liberty of a group of yours.
HOST_DEVICE Bits legal_moves(Position p) {
    Bits empty = empty_cells(p.me, p.you);
    Bits moves = both(empty, beside(empty));
    Bits unseen = either(p.me, p.you);
    for (Bits walls; any(walls = both(unseen, beside(without(empty, moves))));) {
        bool mine = has(p.me, last(walls));
        Bits group = flood(only(last(walls)), mine ? p.me : p.you);
        Bits liberties = both(beside(group), empty);
        if (mine ? count(liberties) > 1 : count(liberties) == 1) moves = either(moves, liberties);
        unseen = without(unseen, group);
    }
    return with(without(moves, p.ko), PASS);
}

HOST_DEVICE Position play(Position p, int move) {
    Position next = {p.you, p.me, nothing(), move == PASS ? p.passes + 1 : 0, p.ply + 1};
    if (move == PASS) return next;
    next.you = with(p.me, move);
    next.me = flood(beside(empty_cells(next.you, p.you)), p.you); // those with a liberty
    Bits captured = without(p.you, next.me);
    bool surrounded = !any(without(beside(only(move)), p.you));
    if (surrounded && count(captured) == 1) next.ko = captured;
    return next;
}

// Random play ends sensibly only if it spares *eyes*, the holes in its own groups, and passes last.
HOST_DEVICE Bits moves_sparing_eyes(Position p) {
    Bits moves = both(legal_moves(p), beside(without(range(0, CELLS), p.me)));
    return any(moves) ? moves : only(PASS);
}

// After the stones: the ko, whether a pass would end the game, and the bits of the ply.
HOST_DEVICE bool input(Position p, int i) {
    if (i < 2 * CELLS) return stone_input(p.me, p.you, i);
    if (i < 3 * CELLS) return has(p.ko, i - 2 * CELLS);
    return i == 3 * CELLS ? p.passes > 0 : p.ply >> (i - 3 * CELLS - 1) & 1;
}

HOST_DEVICE int map_move(int move, int s) { return map_cell(move, s); }

HOST_DEVICE Position map_position(Position p, int s) {
    return (Position){map_cells(p.me, s), map_cells(p.you, s), map_cells(p.ko, s), p.passes, p.ply};
}

#define SET_UP
static inline Bits stones_of(Position p, int colour) { return colour == p.ply % 2 ? p.me : p.you; }

static inline Position set_up(Bits black, Bits white, int colour) {
    int ply = likely_ply(count(either(black, white)), colour);
    return (Position){colour ? white : black, colour ? black : white, nothing(), 0, ply};
}

static void move_name(Position p, int move, char *name) { vertex_name(move, name); }

static void draw(Position p, FILE *file) {
    draw_stones(file, p.me, p.you, p.ply, GO_COLUMNS, ROWS);
}

// ==== Your game goes here =======================================================================
#endif

// ==== What a game may leave out =================================================================

#ifndef EXTRA_TURNS
#define mover(p) ((p).ply % 2) // a macro, since the game may have a helper of that name
#endif
#ifndef SYMMETRIES
#define SYMMETRIES 1
HOST_DEVICE int map_move(int move, int s) { return move; }
HOST_DEVICE Position map_position(Position p, int s) { return p; }
#endif
#ifndef PLAYOUT_MOVES
#define PLAYOUT_MOVES legal_moves
#endif
#ifndef FINAL_MOVES
#define FINAL_MOVES legal_moves
#endif
#ifndef GPU_DEFAULTS
#define GPU_DEFAULTS ""
#endif
#ifndef CPU_DEFAULTS
#define CPU_DEFAULTS ""
#endif

static_assert(MOVES <= 1023, "a game may have at most 1023 moves");
static_assert(INPUTS <= 4095, "a game may have at most 4095 inputs");
static_assert(MAX_PLIES <= 1000, "a game may last at most 1000 moves");
