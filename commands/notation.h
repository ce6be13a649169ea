// Games as text: a record of moves, and reading and writing one by the game's own move names.
#pragma once
#include "../games.h"
#include "../support/lines.h"

typedef struct {
    Position position;
    Move moves[MAX_PLIES]; // that led there
    Position first;        // from here: the start, or stones that were set up
} Record;

static Record record_from(Position first) { return (Record){first, {0}, first}; }
static Record new_record(void) { return record_from(start()); }
static int length_of(const Record *record) { return record->position.ply - record->first.ply; }

static void add_move(Record *record, int move) {
    if (length_of(record) >= MAX_PLIES) die("a game outlasted MAX_PLIES; run the check command");
    record->moves[length_of(record)] = move;
    record->position = play(record->position, move);
}

// 0 if Black has won this finished game, 1 if White has, or -1 for a draw.
static int winning_side(Position p) {
    return outcome(p) == DRAW ? -1 : outcome(p) == WIN ? mover(p) : 1 - mover(p);
}

// The record as it stood at that ply, or at its first.
static Record rewound(const Record *record, int ply) {
    Record earlier = record_from(record->first);
    while (earlier.position.ply < ply) add_move(&earlier, record->moves[length_of(&earlier)]);
    return earlier;
}

// The move with the longest name that `text` starts with, legal or not; or -1.
static int move_named(Position p, const char *text, int *length) {
    int found = -1;
    *length = 0;
    for (int move = 0; move < MOVES; move++) {
        char name[NAME_SIZE];
        move_name(p, move, name);
        int size = (int)strlen(name);
        if (size <= *length || strncasecmp(text, name, size) != 0) continue;
        found = move;
        *length = size;
    }
    return found;
}

static int pass_move(Position p) {
    int length;
    return move_named(p, "pass", &length);
}

static bool must_pass(Position p) {
    return outcome(p) == OPEN && count(legal_moves(p)) == 1 && last(legal_moves(p)) == pass_move(p);
}

// A move as GTP spells it. The protocol's vertices are Go's, and Gobang's programs follow it; those
// of Hex and Reversi keep their games' own names.
static void gtp_name(Position p, int move, char *name) {
#ifdef GOBANG
    vertex_name(move, name);
#else
    move_name(p, move, name);
#endif
}

// The move that GTP spells so, legal or not; or -1.
static int gtp_move(Position p, const char *vertex) {
    for (int move = 0; move < MOVES; move++) {
        char name[NAME_SIZE];
        gtp_name(p, move, name);
        if (!strcasecmp(name, vertex)) return move;
    }
    return -1;
}

#define NO_SGF "SGF is read only by --sgf FILE; here a game is its moves in order"

// Whether this is SGF, or the name of such a file.
static bool is_sgf(const char *text) {
    const char *dot = strrchr(text, '.');
    return (text[0] == '(' && strchr(text, '[')) || (dot && !strcasecmp(dot, ".sgf"));
}

// Reads one legal move and steps past it. Returns NULL, or else what is wrong.
static const char *read_move(Position p, const char **text, int *move) {
    static char fault[100];
    int length;
    *move = move_named(p, *text, &length);
    // "a10" on a small board is no move, rather than a1 and then some.
    bool runs_on =
        *move >= 0 && isalpha((unsigned char)**text) && isdigit((unsigned char)(*text)[length]);
    if (outcome(p) != OPEN)
        snprintf(fault, sizeof fault, "the game is over after move %d", p.ply);
    else if (*move < 0 || runs_on)
        snprintf(fault, sizeof fault, "'%.*s' is not a move in " GAME,
                 (int)MIN(strcspn(*text, " "), 12), *text);
    else if (!has(legal_moves(p), *move))
        snprintf(fault, sizeof fault, "move %d, '%.*s', is illegal", p.ply + 1, length, *text);
    else {
        *text += length;
        return NULL;
    }
    return fault;
}

// Transcripts leave out forced passes, so one is played whenever the next move is something else.
static void skip_unwritten_pass(Record *record, const char *next) {
    if (must_pass(record->position) && strncasecmp(next, "pass", 4) != 0)
        add_move(record, pass_move(record->position));
}

// Plays moves written with or without spaces; "-" is no moves. Returns NULL, or else what is wrong.
static const char *read_moves(Record *record, const char *text) {
    text += strspn(text, " ");
    if (is_sgf(text)) return NO_SGF;
    if (text[0] == '-' && !text[1 + strspn(text + 1, " ")]) return NULL;
    while (*(text += strspn(text, " \t,;"))) {
        int move;
        skip_unwritten_pass(record, text);
        const char *fault = read_move(record->position, &text, &move);
        if (fault) return fault;
        add_move(record, move);
    }
    return NULL;
}

// Where all moves are one character they run together, as Connect 4's do.
static void write_moves(FILE *file, const Record *record, int from) {
    bool spaced = false;
    for (int move = 0; move < MOVES; move++) {
        char name[NAME_SIZE];
        move_name(start(), move, name);
        spaced |= strlen(name) > 1;
    }
    Position p = record->first;
    for (int i = 0; i < length_of(record); p = play(p, record->moves[i++])) {
        char name[NAME_SIZE];
        move_name(p, record->moves[i], name);
        if (p.ply >= from) fprintf(file, "%s%s", i && p.ply > from && spaced ? " " : "", name);
    }
}

static Lines *open_lines(const char *path) {
    if (is_sgf(path)) die("%s: " NO_SGF, path);
    Lines *in = NEW(Lines, 1);
    in->name = path;
    in->file = fopen(path, "r");
    if (!in->file) die("cannot read %s: %s", path, strerror(errno));
    return in;
}

static void close_lines(Lines *in) {
    fclose(in->file);
    free(in);
}
