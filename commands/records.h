// Games out to a file: --record.
#pragma once
#include "flags.h"
#include "notation.h"
#include <fcntl.h>

// SGF numbers its games. One that has no number is written as 0, with its name as its rules.
enum { SGF_GO = 1, SGF_REVERSI = 2, SGF_GOBANG = 4, SGF_HEX = 11 };
#if defined(GO)
#define SGF_GAME SGF_GO
#elif defined(REVERSI)
#define SGF_GAME SGF_REVERSI
#elif defined(GOBANG)
#define SGF_GAME SGF_GOBANG
#elif defined(HEX)
#define SGF_GAME SGF_HEX
#else
#define SGF_GAME 0
#endif
#define SGF_RULES (SGF_GAME == SGF_GO ? "Chinese" : GAME)
#define SGF_LETTERS (SGF_GAME != 0 && SGF_GAME != SGF_HEX) // a cell is two letters, not its name

// Black's and White's. A game that cannot be set up shows none.
static void get_stones(Position p, Bits stones[2]) {
#ifdef SET_UP
    for (int colour = 0; colour < 2; colour++) stones[colour] = stones_of(p, colour);
#else
    stones[0] = stones[1] = nothing();
#endif
}

static bool same_bits(Bits a, Bits b) { return !any(without(either(a, b), both(a, b))); }

static bool has_stones(Position p, const Bits stones[2]) {
    Bits own[2];
    get_stones(p, own);
    return same_bits(own[0], stones[0]) && same_bits(own[1], stones[1]);
}

static bool is_set_up(const Record *record) {
    Bits usual[2];
    get_stones(start(), usual);
    return record->first.ply > 0 || !has_stones(record->first, usual);
}

static void sgf_cell(int cell, char *name) {
    cell_name(cell, name);
    if (SGF_LETTERS) snprintf(name, NAME_SIZE, "%c%c", 'a' + cell % COLUMNS, 'a' + cell / COLUMNS);
    if (cell >= CELLS) *name = 0; // a pass
}

// On one line, and with a backslash before each `special` character.
static void write_text(FILE *file, const char *before, const char *text, const char *special) {
    fputs(before, file);
    for (const char *c = text; *c; c++)
        fprintf(file, strchr(special, *c) ? "\\%c" : "%c", iscntrl((unsigned char)*c) ? ' ' : *c);
}

static void write_set_up(FILE *file, Position p) {
    Bits lists[3];
    Bits usual[2];
    get_stones(p, lists);
    get_stones(start(), usual);
    lists[2] = without(either(usual[0], usual[1]), either(lists[0], lists[1]));
    for (int i = 0; i < 3; i++) {
        if (any(lists[i])) fprintf(file, "A%c", "BWE"[i]);
        for (Bits left = lists[i]; any(left); left = all_but_last(left)) {
            char name[NAME_SIZE];
            sgf_cell(last(left), name);
            fprintf(file, "[%s]", name);
        }
    }
    fprintf(file, "PL[%c]", "BW"[mover(p)]);
}

static void write_sgf(FILE *file, const Record *record, const char *black, const char *white,
                      const char *result) {
    fprintf(file, "(;FF[4]GM[%d]CA[UTF-8]AP[azero:" VERSION "]RU[%s]", SGF_GAME, SGF_RULES);
    fprintf(file, "SZ[%d", COLUMNS);
    if (ROWS != COLUMNS) fprintf(file, ":%d", ROWS);
    fputc(']', file);
#ifdef KOMI
    fprintf(file, "KM[%g]", KOMI);
#endif
    write_text(file, "PB[", black, "]\\");
    write_text(file, "]PW[", white, "]\\");
    fprintf(file, "]RE[%s]", result);
    if (is_set_up(record)) write_set_up(file, record->first);
    Position p = record->first;
    for (int i = 0; i < length_of(record); p = play(p, record->moves[i++])) {
        char name[NAME_SIZE];
        move_name(p, record->moves[i], name);
        if (SGF_LETTERS) sgf_cell(record->moves[i], name);
        fprintf(file, ";%c[", "BW"[mover(p)]);
        write_text(file, "", name, "]\\");
        fputc(']', file);
    }
    fputs(")\n", file);
}

// Games are added to what the file holds, on a new line. Returns NULL without --record.
static FILE *open_games(void) {
    if (!settings.record) return NULL;
    FILE *file = fopen(settings.record, "a");
    if (!file || fcntl(fileno(file), F_SETFD, FD_CLOEXEC) || setvbuf(file, NULL, _IOFBF, 1 << 16))
        die("cannot write %s: %s", settings.record, strerror(errno));
    FILE *old = fseek(file, 0, SEEK_END) || ftell(file) <= 0 ? NULL : fopen(settings.record, "r");
    if (old && !fseek(old, -1, SEEK_END) && getc(old) != '\n') fputc('\n', file);
    if (old) fclose(old);
    return file;
}

// Results are spelt as in SGF. Each game is written at once, so a signal leaves only whole ones.
static void write_game(FILE *file, const Record *record, const char *black, const char *white,
                       bool resigned) {
    if (!file) return;
    Position p = record->position;
    char result[16] = "Void";
    if (resigned)
        snprintf(result, sizeof result, "%c+R", "WB"[mover(p)]);
    else if (outcome(p) != OPEN)
        snprintf(result, sizeof result, "%s",
                 outcome(p) == DRAW ? "0"
                 : winning_side(p)  ? "W+"
                                    : "B+");
#ifdef KOMI
    if (!resigned && outcome(p) != OPEN)
        snprintf(result + 2, sizeof result - 2, "%g", fabsf(lead(p)));
#endif
    if (is_sgf(settings.record)) {
        write_sgf(file, record, black, white, result);
    } else {
        write_moves(file, record, 0);
        fprintf(file, "%s # %s", length_of(record) ? "" : "-", result);
        write_text(file, "\t", black, "");
        write_text(file, "\t", white, "");
        fputc('\n', file);
    }
    if (fflush(file) || ferror(file)) die("cannot write %s: %s", settings.record, strerror(errno));
}
