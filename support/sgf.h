// Reads the main line of an SGF file's first game (red-bean.com/sgf). It takes the first branch at
// every fork, so it is simply all that comes before the first closing bracket.
#pragma once
#include "base.h"

enum { SGF_MEGABYTES = 16, SGF_NESTING = 10000 };

typedef struct {
    char name[4]; // its first three capitals, since old files spell AB as AddBlack
    char *value;  // one of its values, without escapes, and without spaces at its ends
} Property;

typedef struct {
    char *text;
    Property *line;
    int count, games;
} Sgf;

// Rewrites in place the value that begins at `c`. Returns where its ] was, or else `end`.
static inline char *unescape_value(char *c, const char *end) {
    char *first = c;
    char *to = c;
    for (; c < end && *c != ']'; c++) {
        c += *c == '\\' && c + 1 < end;
        if (to > first || !isspace((unsigned char)*c)) *to++ = *c;
    }
    while (to > first && isspace((unsigned char)to[-1])) to--;
    *to = 0;
    return c;
}

static inline const char *parse_sgf(Sgf *sgf, const char *end) {
    Property property = {""};
    int depth = 0;
    bool main_line = true;
    for (char *c = sgf->text; c < end; c++) {
        if (!depth && (*c != '(' || c[1 + strspn(c + 1, " \t\r\n")] != ';')) continue;
        sgf->games += !depth;
        depth += (*c == '(') - (*c == ')');
        if (depth > SGF_NESTING) return "its variations nest more than 10000 deep";
        main_line &= *c != ')';
        if (*c == ';' || (isupper((unsigned char)*c) && property.value)) property = (Property){""};
        if (isupper((unsigned char)*c) && !property.name[2]) *strchr(property.name, 0) = *c;
        if (*c != '[') continue;
        property.value = c + 1;
        c = unescape_value(c + 1, end);
        if (!main_line) continue;
        GROW(Property, sgf->line, sgf->count);
        sgf->line[sgf->count++] = property;
        if (c == end) break;
    }
    return depth ? "it is cut short" : sgf->games ? NULL : "it is not SGF, which begins with (;";
}

// Returns NULL, or else what is wrong. Either way the caller frees `text` and `line`.
static inline const char *read_sgf(Sgf *sgf, FILE *file) {
    size_t most = (size_t)SGF_MEGABYTES << 20;
    size_t size = 0;
    for (size_t room = 4096; size <= most && !feof(file); room = MIN(2 * room, most + 1)) {
        sgf->text = (char *)allocated(realloc(sgf->text, room + 1));
        size += fread(sgf->text + size, 1, room - size, file);
        sgf->text[size] = 0;
        if (ferror(file)) return strerror(errno);
    }
    return size > most ? "it is larger than 16 MB" : parse_sgf(sgf, sgf->text + size);
}

// The first value of that name in the main line.
static inline const char *sgf_value(const Sgf *sgf, const char *name, const char *otherwise) {
    for (int i = 0; i < sgf->count; i++)
        if (same(sgf->line[i].name, name) && *sgf->line[i].value) return sgf->line[i].value;
    return otherwise;
}
