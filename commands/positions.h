// Labelled positions, and how many of them a player gets wrong. A line is one of
//
//     MOVES v1 ... vN       a score for each move: only its sign counts, and -1000 is "illegal"
//     MOVES | GOOD MOVES    the moves that keep the best result
#pragma once
#include "nets.h"
#include "notation.h"

typedef struct {
    int count;
    Position *positions;
    Bits *good;
} Exam;

static Bits read_good_moves(const Lines *in, Record *record) {
    const char *text = in->labels;
    Bits good = nothing();
    skip_unwritten_pass(record, text);
    while (*(text += strspn(text, " "))) {
        int move;
        const char *fault = read_move(record->position, &text, &move);
        if (fault) DIE_AT(in, "among the good moves, %s", fault);
        good = with(good, move);
    }
    if (!any(good)) DIE_AT(in, "no good move follows the |");
    return good;
}

static Bits read_scores(const Lines *in, Position p) {
    const char *text = in->labels;
    Bits by_sign[3] = {nothing(), nothing(), nothing()};
    for (int move = 0; move < MOVES; move++) {
        double score = read_score(in, &text);
        if ((score != -1000) != has(legal_moves(p), move))
            DIE_AT(in, "score %d is %g, but -1000 marks the illegal moves and no others", move + 1,
                   score);
        int sign = (score > 0) - (score < 0);
        if (score != -1000) by_sign[sign + 1] = with(by_sign[sign + 1], move);
    }
    return any(by_sign[2]) ? by_sign[2] : any(by_sign[1]) ? by_sign[1] : by_sign[0];
}

static void read_exam(Exam *exam, const char *path) {
    Lines *in = open_lines(path);
    int before = exam->count;
    while (next_line(in)) {
        if (!in->barred && in->label_count == 1 && same(GAME, "connect4"))
            DIE_AT(
                in,
                "one score, as in Pons's own files, and each move needs one; label the file with 'solve' first");
        if (!in->barred && in->label_count != MOVES)
            DIE_AT(
                in,
                "%d scores; a line is the moves run together and %d scores, or MOVES | GOOD MOVES",
                in->label_count, MOVES);
        Record record = new_record();
        const char *fault = read_moves(&record, in->text);
        if (fault) DIE_AT(in, "%s", fault);
        if (outcome(record.position) != OPEN)
            DIE_AT(in, "the game is over after move %d", record.position.ply);
        GROW(Position, exam->positions, exam->count);
        GROW(Bits, exam->good, exam->count);
        exam->good[exam->count] =
            in->barred ? read_good_moves(in, &record) : read_scores(in, record.position);
        exam->positions[exam->count++] = record.position;
    }
    if (exam->count == before) die("%s holds no positions", path);
    close_lines(in);
}

// The project's own sets for this game, data/GAME-*.txt. The caller frees the list with globfree.
static glob_t own_sets(void) {
    char *directory = data_path("");
    glob_t found = files_in(directory, GAME "-*.txt");
    free(directory);
    return found;
}

// Returns -1 if the net overflowed.
static int count_mistakes(Player *player, const Exam *exam) {
    int *moves = NEW(int, exam->count);
    bool sound = think(player, exam->positions, exam->count, moves, NULL);
    int mistakes = 0;
    for (int i = 0; i < exam->count; i++) mistakes += !has(exam->good[i], moves[i]);
    free(moves);
    return sound ? mistakes : -1;
}
