// Reads files of positions as people and spreadsheets save them: any line ending, a byte-order
// mark, blank lines, # comments, titles, upper case, and fields parted by spaces, tabs, commas or
// semicolons. Where a line's position ends is decided here, for every command alike.
#pragma once
#include "base.h"

enum { LONGEST_LINE = 4096 };

typedef struct {
    FILE *file;
    const char *name;
    int number;                  // of the current line, from 1
    int titles, positions;       // met so far
    char text[LONGEST_LINE + 1]; // the position: in lower case, with single spaces between fields
    char *labels;                // the fields after it, likewise
    int label_count;
    bool barred; // whether a | parted the two
} Lines;

#define DIE_AT(lines, pattern, ...)                                                                \
    die("%s, line %d: " pattern, (lines)->name, (lines)->number, ##__VA_ARGS__)

#define SEPARATORS " \t,;\""
#define LETTERS "abcdefghijklmnopqrstuvwxyz"

// What a spreadsheet leaves in a damaged cell looks like a comment: #N/A, #NAME?, #DIV/0!, #WERT!.
static inline void refuse_damaged_cell(const Lines *in, const char *cell) {
    int length = (int)strcspn(cell, SEPARATORS);
    bool shouted = length > 3 && strcspn(cell, LETTERS) >= (size_t)length && cell[1] != '#';
    if (shouted && (strchr("?!", cell[length - 1]) || !strncmp(cell, "#N/", 3)))
        DIE_AT(in, "'%.*s' is a spreadsheet's error, where a value was lost", length, cell);
}

static inline bool read_line(Lines *in) {
    char raw[LONGEST_LINE + 1] = "";
    int c;
    in->number++;
    for (int read = 0; (c = getc(in->file)) != EOF && c != '\n' && c != '\r'; read++) {
        if (c == 0) DIE_AT(in, "this is not plain text; save the file as UTF-8");
        if (read == LONGEST_LINE) DIE_AT(in, "longer than %d characters", LONGEST_LINE);
        raw[read] = (char)c;
    }
    if (ferror(in->file)) die("cannot read %s: %s", in->name, strerror(errno));
    if (c == '\r' && (c = getc(in->file)) != '\n') ungetc(c, in->file);

    int length = 0;
    const char *next = raw + (strncmp(raw, "\xef\xbb\xbf", 3) ? 0 : 3);
    for (; *next && *next != '#'; next++) {
        if (!strchr(SEPARATORS, *next))
            in->text[length++] = (char)tolower((unsigned char)*next);
        else if (length && in->text[length - 1] != ' ')
            in->text[length++] = ' ';
    }
    refuse_damaged_cell(in, next);
    if (length && in->text[length - 1] == ' ') length--;
    in->text[length] = 0;
    return length || c != EOF;
}

// The position is all that comes before a |. Without one it is the first field, since a number
// after that may be a score; unless the fields are plainly moves, as in "c1 b2 a3" or "4 4 5".
static inline char *end_of_position(char *text) {
    if (strchr(text, '|')) return strchr(text, '|');
    size_t length = strlen(text);
    bool lone_digits = length >= 5;
    for (size_t i = 0; i < length; i++)
        lone_digits &= i % 2 ? text[i] == ' ' : text[i] >= '1' && text[i] <= '9';
    if (lone_digits) return text + length;
    char *end = text + strcspn(text, " ");
    while (*end && strspn(text, LETTERS) && strspn(end + 1, LETTERS))
        end += 1 + strcspn(end + 1, " ");
    return end;
}

// A title opens with a word, which no position does: a move has a digit among its first two
// characters. Only the first may end with a number, for a row with a damaged position would too.
static inline bool is_title(const Lines *in) {
    const char *space = strrchr(in->text, ' ');
    char *rest;
    strtod(space ? space : in->text, &rest);
    return !in->positions && strspn(in->text, LETTERS) > 1 && strncmp(in->text, "pass", 4) != 0 &&
           (!in->titles || (*rest && !strchr(in->text, '|')));
}

// Moves to the next position.
static inline bool next_line(Lines *in) {
    while (read_line(in)) {
        if (!in->text[0] || !strncmp(in->text, "```", 3)) continue;
        if (is_title(in)) {
            fprintf(stderr, "%s, line %d: skipped as a title\n", in->name, in->number);
            in->titles++;
            continue;
        }
        in->positions++;
        char *end = end_of_position(in->text);
        in->barred = *end == '|';
        in->labels = end + in->barred + strspn(end + in->barred, " ");
        in->label_count = *in->labels != 0;
        for (const char *c = in->labels; *c; c++) in->label_count += *c == ' ';
        *end = 0;
        if (strstr(in->text, "e+"))
            DIE_AT(in, "a spreadsheet has rounded the moves to %s; make their column text",
                   in->text);
        return true;
    }
    return false;
}

// Reads one of the labels as a number, and steps past it.
static inline double read_score(const Lines *in, const char **text) {
    char *end;
    int length = (int)strcspn(*text, " ");
    double score = strtod(*text, &end);
    if (end != *text + length || strspn(*text, "0123456789.e+-") != (size_t)length)
        DIE_AT(in, "'%.*s' is not a score", length, *text);
    *text = end + (*end == ' ');
    return score;
}

// A path as one field of CSV.
static inline void write_csv_field(FILE *file, const char *text) {
    bool formula = strchr("=+-@", text[0]); // a spreadsheet would run it; ./ names the same file
    bool quoted = strpbrk(text, ",\"\r\n");
    fprintf(file, "%s%s", quoted ? "\"" : "", formula ? "./" : "");
    for (const char *c = text; *c; c++) fprintf(file, *c == '"' ? "\"%c" : "%c", *c);
    fputs(quoted ? "\"" : "", file);
}
