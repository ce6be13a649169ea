// Games in: a position to start from, by --sgf or --board.
#pragma once
#include "../support/sgf.h"
#include "records.h"

// Each function here that returns text returns NULL, or else what is wrong.
PRINTF_LIKE static const char *fault_of(const char *pattern, ...) {
    static char fault[200];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(fault, sizeof fault, pattern, arguments);
    va_end(arguments);
    for (char *c = fault; *c; c++)
        if (iscntrl((unsigned char)*c)) *c = '?';
    return fault;
}

// Begins the record anew from these stones, unless it has them already, with this colour to move.
static const char *place_stones(Record *record, const Bits stones[2], int colour) {
    Position p = record->position;
    if (has_stones(p, stones) && mover(p) == colour && outcome(p) == OPEN) return NULL;
#ifdef SET_UP
    p = set_up(stones[0], stones[1], colour);
    if (outcome(set_up(stones[0], stones[1], 1 - colour)) == LOSS && outcome(p) != WIN)
        return fault_of("%c is to move, but has won already", "XO"[colour]);
#ifdef CONNECT4
    Bits empty = empty_cells(stones[0], stones[1]);
    if (any(without(step(empty, 0, -1), empty))) return "a stone has an empty cell below it";
#endif
#ifdef GO
    for (int c = 0; c < 2; c++)
        if (any(without(stones[c], flood(beside(empty_cells(p.me, p.you)), stones[c]))))
            return "a group has no liberty";
#endif
    *record = record_from(p);
    return NULL;
#else
    return GAME " cannot be set up: its moves must come in turn, from the start";
#endif
}

// Whose turn the stones alone show it to be, or -1. Where some get taken, their numbers do not.
static int turn_by_stones(const Bits stones[2]) {
    if (has_stones(start(), stones)) return 0;
    if (SGF_GAME == SGF_GO || SGF_GAME == SGF_REVERSI) return -1;
    int more = count(stones[0]) - count(stones[1]);
    return more == 0 || more == 1 ? more : -1;
}

// ---- SGF ---------------------------------------------------------------------------------------

// The cell at the start of `text`, written as two letters or as a letter and a number; or -1.
static int read_cell(const char *text) {
    if (!isalpha((unsigned char)text[0])) return -1;
    char *end = (char *)text + 2;
    int x = tolower((unsigned char)text[0]) - 'a';
    long y = isdigit((unsigned char)text[1]) ? strtol(text + 1, &end, 10) - 1
                                             : tolower((unsigned char)text[1]) - 'a';
    return x < COLUMNS && y >= 0 && y < ROWS && (!*end || *end == ':') ? (int)y * COLUMNS + x : -1;
}

// AB, AW or AE, with one cell or the corners of a rectangle.
static const char *add_stones(Bits stones[2], Property property) {
    const char *colon = strchr(property.value, ':');
    int from = read_cell(property.value);
    int to = colon ? read_cell(colon + 1) : from;
    if (from < 0 || to < from || to % COLUMNS < from % COLUMNS)
        return fault_of("%s[%.12s] is not on the board", property.name, property.value);
    for (int cell = from; cell <= to; cell++) {
        if (cell % COLUMNS < from % COLUMNS || cell % COLUMNS > to % COLUMNS) continue;
        for (int c = 0; c < 2; c++)
            stones[c] = property.name[1] == "BW"[c] ? with(stones[c], cell)
                                                    : without(stones[c], only(cell));
    }
    return NULL;
}

static int sgf_move(Position p, const char *text) {
    char name[NAME_SIZE];
    int length;
    if (!*text || !strcasecmp(text, "tt")) return pass_move(p);
    if (SGF_GAME != 0 && read_cell(text) >= 0 && !strchr(text, ':')) {
        if (SGF_LETTERS) return read_cell(text);
        cell_name(read_cell(text), name);
        text = name;
    } else if (SGF_GAME != 0 && strcasecmp(text, "pass") != 0) {
        return -1;
    }
    int move = move_named(p, text, &length);
    return text[length] ? -1 : move;
}

// B or W, after `stones` have been set up. Either colour may move at any time.
static const char *add_sgf_move(Record *record, Bits stones[2], Property property, int number) {
    int colour = property.name[0] == 'W';
    Position p = record->position;
    const char *text = property.value;
    if (!strcasecmp(text, "resign") || !strcasecmp(text, "forfeit") ||
        !strcasecmp(text, "swap-sides"))
        return NULL;
    if (SGF_GAME == SGF_HEX &&
        !strcasecmp(text, "swap-pieces")) { // each takes the other's, mirrored
        Bits swapped[2] = {map_cells(stones[1], 4), map_cells(stones[0], 4)};
        return place_stones(record, swapped, 1 - colour);
    }
    if (has_stones(p, stones) && outcome(p) != OPEN) { // but Go may go on after two passes
        if (pass_move(p) >= 0 && sgf_move(p, text) == pass_move(p)) return NULL;
        if (SGF_GAME != SGF_GO) return fault_of("the game is over before move %d", number);
    }
    if (mover(p) != colour && must_pass(p)) add_move(record, pass_move(p));
    const char *fault = place_stones(record, stones, colour);
    if (fault) return fault;
    p = record->position;
    int move = sgf_move(p, text);
    if (move < 0 || outcome(p) != OPEN || !has(legal_moves(p), move))
        return fault_of("move %d, %s[%.12s], is illegal", number, property.name, text);
    add_move(record, move);
    return NULL;
}

static const char *check_sgf_game(const Sgf *sgf) {
    static const char *const names[] = {"", "Go", "Reversi", "chess", "Gobang", "",
                                        "", "",   "",        "",      "",       "Hex"};
    long game = strtol(sgf_value(sgf, "GM", "1"), NULL, 10);
    const char *rules = sgf_value(sgf, "RU", SGF_RULES);
    const char *name = game == 0 ? rules : game > 0 && game < LENGTH(names) ? names[game] : "";
    if (game != SGF_GAME || (game == 0 && !same(rules, GAME)))
        return fault_of("it is for %.20s (GM[%ld]), not " GAME, *name ? name : "another game",
                        game);
    char *end;
    const char *usual = game == SGF_GO        ? "19"
                        : game == SGF_HEX     ? "11"
                        : game == SGF_REVERSI ? "8"
                                              : "15";
    long columns = strtol(sgf_value(sgf, "SZ", usual), &end, 10);
    long rows = *end == ':' ? strtol(end + 1, NULL, 10) : columns;
    if (columns != COLUMNS || rows != ROWS)
        return fault_of("its board is %ldx%ld, and that of " GAME " is %dx%d", columns, rows,
                        COLUMNS, ROWS);
    return NULL;
}

// Plays the main line, up to but not including move number `stop`.
static const char *follow_sgf(const Sgf *sgf, Record *record, long stop) {
    Bits stones[2];
    int turn = -1; // as PL has it
    int number = 0;
    *record = new_record();
    get_stones(record->position, stones);
    for (const Property *p = sgf->line; p < sgf->line + sgf->count; p++) {
        const char *fault = NULL;
        if (index_in("AB|AW|AE", p->name, strlen(p->name)) >= 0 && *p->value)
            fault = add_stones(stones, *p);
        if (same(p->name, "PL"))
            turn = toupper((unsigned char)*p->value) == 'W' || *p->value == '2';
        if (same(p->name, "B") || same(p->name, "W")) {
            turn = p->name[0] == 'W';
            if (++number == stop) break;
            fault = add_sgf_move(record, stones, *p, number);
            get_stones(record->position, stones);
            turn = -1;
        }
        if (fault) return fault;
    }
    bool kept = has_stones(record->position, stones);
    if (kept && (turn < 0 || outcome(record->position) != OPEN)) return NULL;
    bool handicap = SGF_GAME == SGF_GO && !any(stones[1]);
    if (turn < 0) turn = number ? mover(record->position) : handicap || turn_by_stones(stones) == 1;
    return place_stones(record, stones, turn);
}

// `komi` receives the file's, if it has one. Notices go to standard error.
static const char *load_sgf(const char *path, long stop, Record *record, double *komi) {
    FILE *file = fopen(path, "rb");
    if (!file) return strerror(errno);
    Sgf sgf = {NULL};
    const char *fault = read_sgf(&sgf, file);
    fclose(file);
    if (!fault) fault = check_sgf_game(&sgf);
    if (!fault) fault = follow_sgf(&sgf, record, stop);
    if (!fault && sgf.games > 1)
        fprintf(stderr, "azero: taking the first of %d games\n", sgf.games);
    const char *rules = fault ? SGF_RULES : sgf_value(&sgf, "RU", SGF_RULES);
    if (strcasecmp(rules, SGF_RULES) != 0)
        fprintf(stderr, "azero: %s\n",
                fault_of("the file's rules are %.30s; playing by those of " GAME, rules));
#ifdef KOMI
    double stated = fault ? NAN : strtod(sgf_value(&sgf, "KM", "nan"), NULL);
    if (isfinite(stated)) *komi = stated;
    if (isfinite(stated) && stated != KOMI)
        fprintf(stderr, "azero: the file's komi is %g; playing for %g\n", stated, KOMI);
#endif
    free(sgf.text);
    free(sgf.line);
    return fault;
}

// ---- A board as text ---------------------------------------------------------------------------

// Takes one line's symbols, in lower case, without spaces, row numbers, brackets or Hex's edges.
// A line of column labels has none.
static int read_symbols(const char **text, char *symbols, bool *labelled) {
    int n = 0;
    bool numbered = false;
    for (; **text && !strchr("\n/", **text); ++*text) {
        numbered |= isdigit((unsigned char)**text) != 0;
        if (!strchr("0123456789 \t\r()|,", **text))
            symbols[n++] = (char)tolower((unsigned char)**text);
    }
    *text += **text != 0;
    symbols[n] = 0;
    bool edged = SGF_GAME == SGF_HEX && *labelled;
    bool labels = !strncmp(symbols, "ab", 2);
    *labelled |= labels;
    if (edged && n == COLUMNS + 2 && symbols[0] == 'o') memmove(symbols, symbols + 1, n -= 2);
    if (labels || (edged && !numbered && n == COLUMNS && (int)strspn(symbols, "x") == n)) n = 0;
    symbols[n] = 0;
    return n;
}

// Reversi's picture marks the mover's moves with *. Returns whose those are, or -1.
static int turn_by_marks(const Bits stones[2], Bits marks) {
#ifdef REVERSI
    bool black = same_bits(marks, placements(stones[0], stones[1]));
    if (any(marks) && black != same_bits(marks, placements(stones[1], stones[0]))) return !black;
#endif
    return turn_by_stones(stones);
}

// The cells, row by row, and then perhaps whose turn it is.
static const char *read_board(Record *record, const char *text) {
    if (strlen(text) > LONGEST_LINE)
        return fault_of("it is longer than %d characters", LONGEST_LINE);
    char symbols[LONGEST_LINE + 1] = "";
    int n = 0;
    for (bool labelled = false; *text;) {
        int added = read_symbols(&text, symbols + n, &labelled);
        if (added && n + added < CELLS && added != COLUMNS)
            return fault_of("%d cells are neither a row of %d nor a board of %d", added, COLUMNS,
                            CELLS);
        n += added;
    }
    if (n < CELLS) return fault_of("it has %d cells, and " GAME " has %d", n, CELLS);
    Bits found[3] = {nothing(), nothing(), nothing()};
    for (int cell = 0; cell < CELLS; cell++) {
        int kind = index_in("x|o|*|b|w|.|-|_|+", &symbols[cell], 1);
        if (kind < 0)
            return fault_of("'%c' is no cell; a cell is X, O or .",
                            isprint((unsigned char)symbols[cell]) ? symbols[cell] : '?');
        if (kind < 5) found[kind % 3] = with(found[kind % 3], cell);
    }
    if (!any(found[0])) SWAP(Bits, found[0], found[2]); // Edax may write * for X
    char *rest = symbols + CELLS;
    size_t length = strstr(rest, "to") ? (size_t)(strstr(rest, "to") - rest) : strlen(rest);
    int named = index_in("x|o|b|w|black|white|*", rest, MIN(length, strcspn(rest, ";")));
    if (*rest && named < 0)
        return fault_of("after its %d cells only X or O may follow, for the side to move", CELLS);
    int turn = *rest ? named % 2 : turn_by_marks(found, found[2]);
    if (turn < 0) return "the stones do not show whose turn it is; put X or O after them";
    *record = new_record();
    return place_stones(record, found, turn);
}

// Where the command line leads: --sgf or --board, and then the moves in these operands.
static Record read_start(char **operands, int operand_count) {
    Record record = new_record();
    double komi;
    if (settings.sgf && settings.board) die("--sgf and --board both give a position; give one");
    const char *fault = settings.sgf     ? load_sgf(settings.sgf, 0, &record, &komi)
                        : settings.board ? read_board(&record, settings.board)
                                         : NULL;
    if (fault) die("%s: %s", settings.sgf ? settings.sgf : "--board", fault);
    for (int i = 0; i < operand_count; i++)
        if ((fault = read_moves(&record, operands[i]))) die("%s", fault);
    if (settings.record && !is_sgf(settings.record) && is_set_up(&record))
        die("a line of moves cannot hold set-up stones; --record needs a name that ends in .sgf");
    return record;
}
