// The rules alone: random games played on the device and written out for others to judge, perft,
// the contract, and lines at the edges.
#include "testing.h"

typedef struct {
    Move moves[MAX_PLIES];
    Bits legal[MAX_PLIES];
    int plies, last_mover;
    uint32_t inputs; // a hash of all that the network would have seen
    Outcome result;
} Trace;

KERNEL void play_randomly(Trace *traces) {
    if (threadIdx.x) return;
    Trace *t = &traces[blockIdx.x];
    Random random = random_for(1, FOR_HOST, blockIdx.x, 0);
    Position p = start();
    for (; (t->result = outcome(p)) == OPEN; t->plies++) {
        t->legal[p.ply] = legal_moves(p);
        t->moves[p.ply] = random_move(blockIdx.x % 2 ? legal_moves(p) : PLAYOUT_MOVES(p), &random);
        Position mapped = map_position(p, p.ply % SYMMETRIES);
        for (int i = 0; i < INPUTS; i++) t->inputs = t->inputs * 31 + input(mapped, i);
        p = play(p, t->moves[p.ply]);
    }
    t->last_mover = mover(p);
}

// A game to a line: the winner, the hash, and for each ply MOVE:LEGAL,LEGAL,...
static void games(void) {
    Trace *there = ALLOCATE(Trace, settings.games, "");
    LAUNCH(play_randomly, settings.games, 32, 0, there);
    Trace *traces = FETCH(Trace, there, settings.games);
    for (const Trace *t = traces; t < traces + settings.games; t++) {
        printf("%s %u",
               t->result == DRAW                            ? "draw"
               : (t->result == WIN) == (t->last_mover == 0) ? "black"
                                                            : "white",
               t->inputs);
        for (Position p = start(); p.ply < t->plies; p = play(p, t->moves[p.ply])) {
            char name[NAME_SIZE];
            move_name(p, t->moves[p.ply], name);
            printf(" %s", name);
            for (int move = 0, listed = 0; move < MOVES; move++) {
                move_name(p, move, name);
                if (has(t->legal[p.ply], move)) printf("%c%s", listed++ ? ',' : ':', name);
            }
        }
        printf("\n");
    }
    free(traces);
}

static void result(void) {
    Position p = read_start(settings.operands, settings.operand_count).position;
    Outcome end = outcome(p);
    puts(end == OPEN                       ? "open"
         : end == DRAW                     ? "draw"
         : (end == WIN) == (mover(p) == 0) ? "black"
                                           : "white");
}

// Every run of bits with a line's spacing is a line exactly when its coordinates say so.
static void test_lines(void) {
    static const int directions[4][2] = {{1, 0}, {0, 1}, {1, 1}, {-1, 1}};
    int lines = 0;
    for (int length = 3; length <= 6; length++)
        for (int cell = 0; cell < CELLS; cell++)
            for (int d = 0; d < 4; d++) {
                int spacing = directions[d][1] * COLUMNS + directions[d][0];
                int last_x = cell % COLUMNS + (length - 1) * directions[d][0];
                Bits stones = nothing();
                for (int i = 0; i < length && cell + i * spacing < CELLS; i++)
                    stones = with(stones, cell + i * spacing);
                bool on_board = count(stones) == length && last_x >= 0 && last_x < COLUMNS;
                EXPECT(has_line(stones, length) == on_board);
                EXPECT(!has_line(stones, length + 1));
                EXPECT(!on_board || has_line(stones, length - 1));
                lines += on_board;
            }
    EXPECT(lines > CELLS);
}

// A quarter turn is not its own inverse, so it shows a map that runs the wrong way.
static void test_quarter_turn(void) {
    int top_right = COLUMNS - 1;
    EXPECT(map_cell(0, 6) == top_right && map_cell(top_right, 6) == CELLS - 1 &&
           map_cell(top_right, 5) == 0);
    for (int index = 0; index < 50; index++) {
        Position p = some_position(index);
        Position turned = map_position(p, 6);
        for (int cell = 0; cell < CELLS; cell++) {
            int image = cell % COLUMNS * COLUMNS + (ROWS - 1 - cell / COLUMNS);
            EXPECT(map_move(cell, 6) == image);
            EXPECT(input(turned, image) == input(p, cell) &&
                   input(turned, CELLS + image) == input(p, CELLS + cell));
        }
    }
    EXPECT(map_move(MOVES - 1, 6) == ((int)MOVES > CELLS ? (int)CELLS : CELLS - COLUMNS));
}

static uint64_t hash_picture(Position p) {
    char picture[2000] = "";
    FILE *file = fmemopen(picture, sizeof picture, "w");
    draw(p, file);
    fclose(file);
    return hash_text(mover(p), picture);
}

// Positions that look different to a person, or have the other side to move, differ in their
// inputs. Reversi is the exception for the side to move: it is the same game for both colours.
static void test_encoding(void) {
    enum { N = 1500 };
    uint64_t pictures[N];
    uint64_t inputs[N];
    int plies[N];
    int repeats = 0;
    for (int i = 0; i < N; i++) {
        Position p = some_position(i);
        pictures[i] = hash_picture(p);
        inputs[i] = hash_inputs(p);
        plies[i] = p.ply;
        for (int j = 0; j < i; j++) {
            if (inputs[i] != inputs[j] ||
                (!strncmp(GAME, "reversi", 7) && (plies[i] + plies[j]) % 2))
                continue;
            EXPECT(pictures[i] == pictures[j]);
            repeats++;
        }
    }
    EXPECT(repeats > 0);
}

int main(int argc, char **argv) {
    const Test tests[] = {{"games", games},           {"result", result},
                          {"perft", perft_command},   {"check", check_command},
                          {"lines", test_lines},      {"quarter_turn", test_quarter_turn},
                          {"encoding", test_encoding}};
    return run_test(tests, LENGTH(tests), argc, argv);
}
