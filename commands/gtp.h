// The gtp command: an engine that speaks version 2 of the Go Text Protocol on standard input and
// output, for any game. Black is the player who moves first.
#pragma once
#include "play.h"

#define GTP_COMMANDS                                                                               \
    "protocol_version|name|version|known_command|list_commands|quit|boardsize|clear_board|komi|"   \
    "play|genmove|undo|showboard|final_score|hexgui-analyze_commands"

typedef struct {
    const Thinker *thinker;
    Record record;
    int undo_to[MAX_PLIES + 1], undo_count; // the ply before each play or genmove
    int late_passes; // made after the end of the game, and so not in the record
    uint32_t moment;
    double extra_komi; // beyond the game's own; only the score heeds it
} Session;

// 0 for Black, 1 for White, -1 for neither.
static int colour_named(const char *word) {
    int index = index_in("b|w|black|white", word, strlen(word));
    return index < 0 ? -1 : index % 2;
}

// Makes it this colour's turn. A colour that moves twice running implies a pass by the other, which
// is how Reversi programs leave passes out and how Go programs set up positions.
static bool give_turn(Record *record, int colour) {
    Position p = record->position;
    if (mover(p) == colour) return true;
    if (outcome(p) != OPEN || pass_move(p) < 0 || !has(legal_moves(p), pass_move(p))) return false;
    add_move(record, pass_move(p));
    return true;
}

static void commit(Session *s, const Record *record) {
    s->undo_to[s->undo_count++] = s->record.position.ply;
    s->record = *record;
}

// Each of these writes its answer to `reply` and returns NULL, or returns why it failed.
static const char *gtp_play(Session *s, const char *colour, const char *vertex) {
    Record record = s->record;
    int move;
    if (colour_named(colour) < 0 || !*vertex) return "syntax error";
    if (same(vertex, "resign")) return NULL;
    if (outcome(record.position) != OPEN && same(vertex, "pass") &&
        pass_move(record.position) >= 0) {
        s->late_passes++;
        return NULL;
    }
    if (!give_turn(&record, colour_named(colour)) || read_move(record.position, &vertex, &move) ||
        *vertex)
        return "illegal move";
    add_move(&record, move);
    commit(s, &record);
    return NULL;
}

static const char *gtp_genmove(Session *s, const char *colour, FILE *reply) {
    Record record = s->record;
    if (colour_named(colour) < 0) return "syntax error";
    if (outcome(record.position) == OPEN && !give_turn(&record, colour_named(colour)))
        return "it is the other colour's turn";
    if (outcome(record.position) !=
        OPEN) { // where passing exists, to resign would throw away a win
        fputs(pass_move(record.position) < 0 ? "resign" : "pass", reply);
        s->late_passes += pass_move(record.position) >= 0;
        return NULL;
    }
    char name[NAME_SIZE];
    int move = polite_move(s->thinker, record.position, false, s->moment++);
    move_name(record.position, move, name);
    fputs(name, reply);
    add_move(&record, move);
    commit(s, &record);
    return NULL;
}

static const char *gtp_final_score(const Session *s, FILE *reply) {
    Position p = s->record.position;
#ifdef KOMI
    double black_lead = (mover(p) ? -lead(p) : lead(p)) - s->extra_komi;
    fprintf(reply, "%s%g", black_lead > 0 ? "B+" : black_lead < 0 ? "W+" : "", fabs(black_lead));
#else
    if (outcome(p) == OPEN) return "cannot score";
    fputs(outcome(p) == DRAW ? "0" : winner(p) ? "W+" : "B+", reply);
#endif
    return NULL;
}

static bool is_number(const char *word, double number) {
    char *end;
    return strtod(word, &end) == number && *word && !*end;
}

// The protocol says that any komi must be accepted.
static const char *gtp_komi(Session *s, const char *word) {
    double komi = strtod(word, NULL);
    if (!is_number(word, komi)) return "syntax error";
#ifdef KOMI
    s->extra_komi = komi - KOMI;
    if (komi != KOMI)
        fprintf(stderr, "azero: scoring with komi %g, but playing for %g\n", komi, KOMI);
#endif
    return NULL;
}

static const char *gtp_answer(Session *s, const char *command, const char *first,
                              const char *second, FILE *reply) {
    if (index_in(GTP_COMMANDS, command, strlen(command)) < 0) return "unknown command";
    if (same(command, "play")) return gtp_play(s, first, second);
    if (same(command, "genmove")) return gtp_genmove(s, first, reply);
    if (same(command, "final_score")) return gtp_final_score(s, reply);
    if (same(command, "protocol_version")) fputs("2", reply);
    if (same(command, "name")) fputs("azero", reply);
    if (same(command, "version")) fputs(VERSION, reply);
    if (same(command, "known_command"))
        fputs(index_in(GTP_COMMANDS, first, strlen(first)) < 0 ? "false" : "true", reply);
    if (same(command, "list_commands"))
        for (const char *c = GTP_COMMANDS; *c; c++) fputc(*c == '|' ? '\n' : *c, reply);
    if (same(command, "boardsize") &&
        (!is_number(first, COLUMNS) || (*second && !is_number(second, ROWS))))
        return "unacceptable size";
    if (same(command, "boardsize") || same(command, "clear_board")) {
        s->record = new_record();
        s->undo_count = s->late_passes = 0;
    }
    if (same(command, "komi")) return gtp_komi(s, first);
    if (same(command, "undo") && s->late_passes) {
        s->late_passes--;
    } else if (same(command, "undo")) {
        if (!s->undo_count) return "cannot undo";
        s->record = rewound(&s->record, s->undo_to[--s->undo_count]);
    }
    if (same(command, "showboard")) {
        fputs("\n", reply);
        draw(s->record.position, reply);
    }
    return NULL;
}

static void serve_gtp(const Thinker *thinker, FILE *in, FILE *out) {
    Session session = {thinker, new_record()};
    char *line = NULL;
    size_t capacity = 0;
    for (bool quit = false; !quit && getline(&line, &capacity, in) >= 0;) {
        line[strcspn(line, "#")] = 0;
        for (char *c = line; *c; c++) *c = (char)tolower((unsigned char)*c);
        const char *words[5] = {"", "", "", "", ""};
        char *rest;
        int n = 0;
        for (char *word = strtok_r(line, " \t\r\n", &rest); word && n < 4;
             word = strtok_r(NULL, " \t\r\n", &rest))
            words[n++] = word;
        if (n == 0) continue;
        bool numbered = !words[0][strspn(words[0], "0123456789")];
        const char **request = words + numbered;
        char *text;
        size_t size;
        FILE *reply = (FILE *)allocated(open_memstream(&text, &size));
        const char *fault = gtp_answer(&session, request[0], request[1], request[2], reply);
        fclose(reply);
        size -= size && text[size - 1] == '\n';
        fprintf(out, "%c%s %.*s\n\n", fault ? '?' : '=', numbered ? words[0] : "",
                fault ? (int)strlen(fault) : (int)size, fault ? fault : text);
        fflush(out);
        free(text);
        quit = same(request[0], "quit");
    }
    free(line);
}

static void gtp_command(void) {
    Thinker thinker = new_thinker(new_player(choose_net()), 1);
    serve_gtp(&thinker, stdin, stdout);
}
