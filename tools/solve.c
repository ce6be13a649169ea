// An exact Connect 4 solver. For each move string on standard input it prints
//
//     MOVES v1 ... v7        1 a win, 0 a draw, -1 a loss for the player to move; -1000 full
//
// It shares no rules with games.h, so each can judge the other. The method is alpha-beta over
// win, draw and loss, with the ideas of Pascal Pons's tutorial (blog.gamesolver.org): never try a
// move that loses at once, try first the move that makes most threats, and remember bounds.
#include "../support/cores.h"
#include "../support/lines.h"

// Bit 7 * column + row, with row 0 at the bottom. Row 6 stays empty, so lines cannot wrap.
typedef struct {
    uint64_t mine, all;
} Board;

enum { COLUMNS = 7, CELLS = 42, FULL = -1000 };
static const uint64_t BOTTOM = 0x40810204081;
static const uint64_t PLAYABLE = 0x40810204081 * 63;

static uint64_t column(int c) { return (uint64_t)63 << 7 * c; }
static uint64_t landing_cells(Board b) { return (b.all + BOTTOM) & PLAYABLE; }
static Board drop(Board b, uint64_t cell) { return (Board){b.mine ^ b.all, b.all | cell}; }

// The empty cells that would complete four for `stones`.
static uint64_t threats(uint64_t stones, uint64_t all) {
    uint64_t cells = stones << 1 & stones << 2 & stones << 3;
    for (int d = 6; d <= 8; d++) {
        cells |= stones << d & stones << 2 * d & (stones << 3 * d | stones >> d);
        cells |= stones >> d & stones >> 2 * d & (stones >> 3 * d | stones << d);
    }
    return cells & PLAYABLE & ~all;
}

// ---- The table of known bounds, shared by all positions and threads ----------------------------

// An entry is one word, so a thread never sees half of one: key << 10 | effort << 4 | bounds.
// Entries come in pairs: the first keeps the costliest result, the second the newest.
#ifndef TABLE_BITS
#define TABLE_BITS 25
#endif
static uint64_t table[1 << TABLE_BITS];
static _Thread_local uint64_t nodes;

// The same for a board and its mirror image, and different for all others.
static uint64_t key_of(Board b) {
    uint64_t key = b.mine + b.all + BOTTOM;
    uint64_t mirrored = 0;
    for (int c = 0; c < COLUMNS; c++) mirrored |= (key >> 7 * c & 127) << 7 * (6 - c);
    return MIN(key, mirrored);
}

static uint64_t *pair_of(uint64_t key) {
    return table + (key * 0x9e3779b97f4a7c15 >> (64 - TABLE_BITS) & ~(uint64_t)1);
}

static void recall(uint64_t key, int *low, int *high) {
    for (int i = 0; i < 2; i++) {
        uint64_t entry = __atomic_load_n(pair_of(key) + i, __ATOMIC_RELAXED);
        if (entry >> 10 != key) continue;
        *low = MAX(*low, (int)(entry & 3) - 1);
        *high = MIN(*high, (int)(entry >> 2 & 3) - 1);
    }
}

static void remember(uint64_t key, int low, int high, uint64_t work) {
    uint64_t *pair = pair_of(key);
    uint64_t effort = 64 - __builtin_clzll(work);
    uint64_t first = __atomic_load_n(pair, __ATOMIC_RELAXED);
    bool costliest = first >> 10 == key || effort >= (first >> 4 & 63);
    uint64_t entry = key << 10 | effort << 4 | (high + 1) << 2 | (low + 1);
    __atomic_store_n(pair + !costliest, entry, __ATOMIC_RELAXED);
}

// ---- Search ------------------------------------------------------------------------------------

// Whether the player to move, who cannot win at once, gets at least `goal` (0 draw, 1 win).
static bool reaches(Board b, int goal) {
    uint64_t before = nodes++;
    uint64_t danger = threats(b.mine ^ b.all, b.all);
    uint64_t moves = landing_cells(b);
    if (!moves) return goal == 0;
    uint64_t forced = moves & danger;
    if (forced & (forced - 1)) return false;
    moves = (forced ? forced : moves) & ~(danger >> 1);
    if (!moves) return false;
    if (__builtin_popcountll(b.all) >= CELLS - 2) return goal == 0;
    if (!(moves & (moves - 1))) return !reaches(drop(b, moves), 1 - goal);

    uint64_t key = key_of(b);
    int low = -1;
    int high = 1;
    recall(key, &low, &high);
    if (low >= goal || high < goal) return low >= goal;

    static const int centre_first[COLUMNS] = {3, 2, 4, 1, 5, 0, 6};
    uint64_t order[COLUMNS];
    int promise[COLUMNS];
    int count = 0;
    for (int c = 0; c < COLUMNS; c++) {
        uint64_t cell = moves & column(centre_first[c]);
        if (!cell) continue;
        __builtin_prefetch(pair_of(key_of(drop(b, cell))));
        int made = __builtin_popcountll(threats(b.mine | cell, b.all | cell));
        int i = count++;
        for (; i && promise[i - 1] < made; i--) {
            order[i] = order[i - 1];
            promise[i] = promise[i - 1];
        }
        order[i] = cell;
        promise[i] = made;
    }
    bool reached = false;
    for (int i = 0; i < count && !reached; i++) reached = !reaches(drop(b, order[i]), 1 - goal);
    remember(key, reached ? goal : low, reached ? high : goal - 1, nodes - before);
    return reached;
}

static int value_of_move(Board b, int c) {
    uint64_t cell = landing_cells(b) & column(c);
    if (!cell) return FULL;
    if (cell & threats(b.mine, b.all)) return 1;
    Board next = drop(b, cell);
    if (landing_cells(next) & threats(next.mine, next.all) || reaches(next, 1)) return -1;
    return reaches(next, 0) ? 0 : 1;
}

// ---- Input and output --------------------------------------------------------------------------

typedef struct {
    char moves[CELLS + 1];
    Board board;
} Question;

// One score or seven may follow a position. Pons's lone score counts the winner's unplayed stones.
static void check_scores(const Lines *in, int plies) {
    static bool told;
    if (in->label_count > 1 && in->label_count != COLUMNS)
        DIE_AT(in, "%d fields; write the columns run together, as in 4453", in->label_count + 1);
    for (const char *text = in->labels; *text;)
        if (fabs(read_score(in, &text)) > 0.5 * (CELLS + 1 - plies) && in->label_count == 1)
            DIE_AT(in, "no score can be %s here; write the columns run together, as in 4453",
                   in->labels);
    if (told || !in->label_count || in->labels[strspn(in->labels, "1234567 ")]) return;
    fprintf(stderr, "%s, line %d: here and below, what follows '%s' is read as scores, not moves\n",
            in->name, in->number, in->text);
    told = true;
}

static Question parse(const Lines *in) {
    Question q = {.moves = "-"};
    int plies = 0;
    for (const char *move = in->text + (same(in->text, "-") || same(in->text, "- ")); *move;
         move++) {
        if (*move == ' ') continue;
        int c = *move - '1';
        q.moves[plies++] = *move;
        if (c < 0 || c >= COLUMNS) DIE_AT(in, "move %d is not a column from 1 to 7", plies);
        uint64_t cell = landing_cells(q.board) & column(c);
        if (!cell) DIE_AT(in, "move %d is illegal: column %d is full", plies, c + 1);
        if (cell & threats(q.board.mine, q.board.all) || plies == CELLS)
            DIE_AT(in, "the game is over after move %d", plies);
        q.board = drop(q.board, cell);
    }
    if (!in->barred) check_scores(in, plies);
    return q;
}

// Some moves take far longer than others, so each core takes one at a time.
static void find_values(const Question *questions, int *values, int count) {
    _Atomic int taken = 0;
    _Atomic int *next = &taken;
    ON_EVERY_CORE(count_cores(), {
        for (int i; (i = (*next)++) < count;)
            values[i] = value_of_move(questions[i / COLUMNS].board, i % COLUMNS);
    });
}

int main(int argc, char **argv) {
    if (argc == 2 && same(argv[1], "--help")) {
        puts("usage: solve < FILE\n"
             "Labels each Connect 4 position (its columns run together, as in 4453; - for the\n"
             "empty board) as MOVES v1 ... v7: 1 win, 0 draw, -1 loss, -1000 full column.");
        return 0;
    }
    if (argc > 1) die("solve takes no '%s': it reads positions on standard input", argv[1]);
    Lines in = {.file = stdin, .name = "standard input"};
    Question *questions = NULL;
    int count = 0;
    while (next_line(&in)) {
        GROW(Question, questions, count);
        questions[count++] = parse(&in);
    }
    // Batches keep every core busy and the answers in order.
    enum { BATCH = 64 };
    for (int first = 0; first < count; first += BATCH) {
        int values[BATCH * COLUMNS] = {0};
        int size = MIN(BATCH, count - first) * COLUMNS;
        find_values(questions + first, values, size);
        for (int i = 0; i < size; i++) {
            if (i % COLUMNS == 0) fputs(questions[first + i / COLUMNS].moves, stdout);
            printf(i % COLUMNS == COLUMNS - 1 ? " %d\n" : " %d", values[i]);
        }
        if (fflush(stdout)) die("cannot write the answers: %s", strerror(errno));
    }
    free(questions);
    return 0;
}
