// The gtp command: an engine that speaks version 2 of the Go Text Protocol on standard input and
// output, for any game. Black is the player who moves first.
#pragma once
#include "play.h"

#define GTP_COMMANDS                                                                               \
    "protocol_version|name|version|known_command|list_commands|quit|boardsize|clear_board|komi|"   \
    "play|genmove|reg_genmove|undo|showboard|time_settings|time_left|final_score|"                 \
    "final_status_list|loadsgf|hexgui-analyze_commands"

// Canadian byo-yomi: some main time, and then periods in each of which so many stones are due.
typedef struct {
    bool running;
    double main, period;
    int period_stones;
    double left[2]; // for each colour,
    int stones[2];  // which in main time has 0 here
} Clock;

static void reset_clock(Clock *c) {
    for (int colour = 0; colour < 2; colour++) {
        c->left[colour] = c->main > 0 ? c->main : c->period;
        c->stones[colour] = c->main > 0 ? 0 : c->period_stones;
    }
}

// Main time is spread over the moves that may be left. A fifth is kept back for the search's last
// wave and for the controller's delays.
static double time_for_move(const Clock *c, int colour, Position p) {
    double moves = c->stones[colour] ? c->stones[colour] : MAX(10, (MAX_PLIES - p.ply) / 2);
    double overtime = !c->stones[colour] && c->period_stones ? c->period / c->period_stones : 0;
    return MAX(0.8 * (c->left[colour] / moves + overtime), 1e-6);
}

// Our own reckoning, for controllers that send no time_left.
static void charge(Clock *c, int colour, double seconds) {
    c->left[colour] -= seconds;
    bool renewed = c->stones[colour] ? !--c->stones[colour] : c->left[colour] < 0;
    if (!renewed || !c->period_stones) return;
    c->left[colour] = c->period + MIN(c->left[colour], 0);
    c->stones[colour] = c->period_stones;
}

typedef struct {
    Player *player;
    Position position;
    Position *earlier; // (moves): as things stood before each play or genmove
    int moves;
    Clock clock;
    double extra_komi; // beyond the game's own; only the score heeds it
} Session;

// 0 for Black, 1 for White, -1 for neither.
static int colour_named(const char *word) {
    int index = index_in("b|w|black|white", word, strlen(word));
    return index < 0 ? -1 : index % 2;
}

// Makes it this colour's turn, since GTP lets either move at any time. In a game that cannot be
// set up, the other must be able to pass.
static bool give_turn(Position *p, int colour) {
    if (mover(*p) == colour) return true;
#ifdef SET_UP
    *p = set_up(stones_of(*p, 0), stones_of(*p, 1), colour);
#else
    if (pass_move(*p) >= 0 && has(legal_moves(*p), pass_move(*p))) *p = play(*p, pass_move(*p));
#endif
    return mover(*p) == colour && outcome(*p) == OPEN;
}

// The position to go on from. In Go it is for the controller to end a game: it knows nothing of
// MAX_PLIES, and may play a stone after two passes.
static Position resumed(Position p, bool after_passes) {
#ifdef GO
    if (p.ply >= MAX_PLIES) p.ply = set_up(p.me, p.you, mover(p)).ply;
    if (after_passes) p.passes = 0;
#endif
    return p;
}

static void commit(Session *s, Position next) {
    GROW(Position, s->earlier, s->moves);
    s->earlier[s->moves++] = s->position;
    s->position = next;
}

// Each of these writes its answer to `reply` and returns NULL, or returns why it failed.
static const char *gtp_play(Session *s, int colour, const char *vertex) {
    if (colour < 0 || !*vertex) return "syntax error";
    if (same(vertex, "resign")) return NULL;
    Position p = resumed(s->position, !same(vertex, "pass"));
    if (outcome(p) != OPEN && same(vertex, "pass")) {
        commit(s, p);
        return NULL;
    }
    if (outcome(p) != OPEN || !give_turn(&p, colour)) return "illegal move";
    int move = gtp_move(p, vertex);
    if (move < 0 || !has(legal_moves(p), move)) return "illegal move";
    commit(s, play(p, move));
    return NULL;
}

// Under a clock the search takes its share of the time, unless a flag stops it sooner.
static int timed_move(Session *s, Position p, int colour, bool playing) {
    Player player = *s->player;
    if (s->clock.running) {
        float share = (float)time_for_move(&s->clock, colour, p);
        player.search.seconds = settings.seconds > 0 ? MIN(settings.seconds, share) : share;
        player.search.rollouts = player.forest.nodes_each;
    }
    double began = now();
    int move = move_for(&player, p, settings.temperature);
    if (playing) charge(&s->clock, colour, now() - began);
    s->player->search.moment = player.search.moment;
    return move;
}

// After the end only a loser resigns, and only in a game without passes.
static const char *gtp_genmove(Session *s, int colour, bool playing, FILE *reply) {
    if (colour < 0) return "syntax error";
    Position p = resumed(s->position, false);
    char name[NAME_SIZE] = "pass";
    if (outcome(p) == OPEN) {
        if (!give_turn(&p, colour)) return "it is the other colour's turn";
        int move = timed_move(s, p, colour, playing);
        gtp_name(p, move, name);
        p = play(p, move);
    } else if (winning_side(p) == 1 - colour && pass_move(p) < 0) {
        fputs("resign", reply);
        return NULL;
    }
    fputs(name, reply);
    if (playing) commit(s, p);
    return NULL;
}

// By our rules every stone is alive. Each group gets a line.
static const char *gtp_final_status_list(Position p, const char *status, FILE *reply) {
    if (index_in("alive|dead|seki", status, strlen(status)) < 0) return "syntax error";
#ifdef GO
    for (Bits left = either(p.me, p.you); same(status, "alive") && any(left);) {
        Bits group = flood(only(last(left)), has(p.me, last(left)) ? p.me : p.you);
        left = without(left, group);
        for (; any(group); group = all_but_last(group)) {
            char name[NAME_SIZE];
            gtp_name(p, last(group), name);
            fprintf(reply, "%s%c", name, count(group) > 1 ? ' ' : '\n');
        }
    }
    return NULL;
#else
    return same(status, "alive") ? "only Go has a status for its stones" : NULL;
#endif
}

static void gtp_showboard(Position p, FILE *reply) {
    fputs("\n", reply);
#ifdef GOBANG
    draw_stones(reply, p.me, p.you, p.ply, GO_COLUMNS, ROWS);
#else
    draw(p, reply);
#endif
}

static const char *gtp_final_score(const Session *s, FILE *reply) {
    Position p = s->position;
#ifdef KOMI
    double black_lead = (mover(p) ? -lead(p) : lead(p)) - s->extra_komi;
    fprintf(reply, "%s%g", black_lead > 0 ? "B+" : black_lead < 0 ? "W+" : "", fabs(black_lead));
#else
    if (outcome(p) == OPEN) return "cannot score";
    fputs(outcome(p) == DRAW ? "0" : winning_side(p) ? "W+" : "B+", reply);
#endif
    return NULL;
}

static bool is_number(const char *word, double number) {
    char *end;
    return strtod(word, &end) == number && *word && !*end;
}

// The protocol's "int": digits, and less than 2^31.
static bool is_int(const char *word) {
    return *word && !word[strspn(word, "0123456789")] && strtod(word, NULL) <= INT32_MAX;
}

// The protocol says that any komi must be accepted.
static const char *gtp_komi(Session *s, const char *word) {
    double komi = strtod(word, NULL);
    if (!is_number(word, komi) || isinf(komi)) return "syntax error";
#ifdef KOMI
    s->extra_komi = komi - KOMI;
    if (komi != KOMI)
        fprintf(stderr, "azero: scoring with komi %g, but playing for %g\n", komi, KOMI);
#endif
    return NULL;
}

static const char *gtp_time(Clock *c, const char *const request[4]) {
    bool setting = same(request[0], "time_settings");
    int colour = colour_named(request[1]);
    if (!(setting ? is_int(request[1]) : colour >= 0) || !is_int(request[2]) || !is_int(request[3]))
        return "syntax error";
    double seconds = strtod(request[2], NULL);
    int stones = (int)strtol(request[3], NULL, 10);
    if (setting) { // a period in which no stones are due means no limit at all
        *c = (Clock){seconds == 0 || stones > 0, strtod(request[1], NULL), seconds,
                     seconds > 0 ? stones : 0};
        reset_clock(c);
    } else {
        c->running |= c->period == 0;
        c->left[colour] = seconds;
        c->stones[colour] = stones;
    }
    return NULL;
}

// The position before move `number`, or after the last; its moves can be undone.
static const char *gtp_loadsgf(Session *s, const char *path, const char *number) {
    if (!*path || (*number && !is_int(number))) return "syntax error";
    Record record = new_record();
    double komi = NAN;
    const char *fault =
        load_sgf(path, *number ? MAX(1, strtol(number, NULL, 10)) : 0, &record, &komi);
    if (fault) fprintf(stderr, "azero: %s: %s\n", path, fault);
    if (fault) return "cannot load file";
#ifdef KOMI
    if (!isnan(komi)) s->extra_komi = komi - KOMI;
#endif
    s->position = record.first;
    s->moves = 0;
    for (int i = 0; i < length_of(&record); i++) commit(s, play(s->position, record.moves[i]));
    return NULL;
}

static const char *gtp_answer(Session *s, const char *const request[4], FILE *reply) {
    const char *command = request[0];
    const char *first = request[1];
    const char *second = request[2];
    int colour = colour_named(first);
    if (index_in(GTP_COMMANDS, command, strlen(command)) < 0) return "unknown command";
    if (same(command, "play")) return gtp_play(s, colour, second);
    if (same(command, "genmove")) return gtp_genmove(s, colour, true, reply);
    if (same(command, "reg_genmove")) return gtp_genmove(s, colour, false, reply);
    if (same(command, "final_score")) return gtp_final_score(s, reply);
    if (same(command, "final_status_list")) return gtp_final_status_list(s->position, first, reply);
    if (same(command, "loadsgf")) return gtp_loadsgf(s, first, second);
    if (same(command, "komi")) return gtp_komi(s, first);
    if (same(command, "time_settings") || same(command, "time_left"))
        return gtp_time(&s->clock, request);
    if (same(command, "protocol_version")) fputs("2", reply);
    if (same(command, "name")) fputs("azero", reply);
    if (same(command, "version")) fputs(VERSION, reply);
    if (same(command, "showboard")) gtp_showboard(s->position, reply);
    if (same(command, "known_command"))
        fputs(index_in(GTP_COMMANDS, first, strlen(first)) < 0 ? "false" : "true", reply);
    if (same(command, "list_commands"))
        for (const char *c = GTP_COMMANDS; *c; c++) fputc(*c == '|' ? '\n' : *c, reply);
    if (same(command, "boardsize") && !is_int(first)) return "syntax error";
    if (same(command, "boardsize") &&
        (!is_number(first, COLUMNS) || (*second && !is_number(second, ROWS))))
        return "unacceptable size";
    if (same(command, "boardsize") || same(command, "clear_board")) {
        s->position = start();
        s->moves = 0;
        reset_clock(&s->clock);
    }
    if (!same(command, "undo")) return NULL;
    if (!s->moves) return "cannot undo";
    s->position = s->earlier[--s->moves];
    return NULL;
}

// As the protocol asks, drops the comment and every control character but tabs. All goes into
// lower case, up to the name of a file.
static void clean_request(char *line, ssize_t length) {
    char *end = line;
    for (const char *c = line; c < line + length && *c != '#'; c++)
        if (*c == '\t' || !iscntrl((unsigned char)*c)) *end++ = *c;
    *end = 0;
    if (strcasestr(line, "loadsgf")) end = strcasestr(line, "loadsgf") + strlen("loadsgf");
    for (char *c = line; c < end; c++) *c = (char)tolower((unsigned char)*c);
}

static void serve_gtp(Player *player, FILE *in, FILE *out) {
    Session session = {player, start()};
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length;
    for (bool quit = false; !quit && (length = getline(&line, &capacity, in)) >= 0;) {
        clean_request(line, length);
        const char *words[5] = {"", "", "", "", ""};
        char *rest;
        int n = 0;
        for (char *word = strtok_r(line, " \t", &rest); word && n < LENGTH(words);
             word = strtok_r(NULL, " \t", &rest))
            words[n++] = word;
        if (n == 0) continue;
        bool numbered = is_int(words[0]);
        char *text;
        size_t size;
        FILE *reply = (FILE *)allocated(open_memstream(&text, &size));
        const char *fault = gtp_answer(&session, words + numbered, reply);
        fclose(reply);
        size -= size && text[size - 1] == '\n';
        fprintf(out, "%c%s %.*s\n\n", fault ? '?' : '=', numbered ? words[0] : "",
                fault ? (int)strlen(fault) : (int)size, fault ? fault : text);
        fflush(out);
        free(text);
        quit = same(words[numbered], "quit");
    }
    free(line);
    free(session.earlier);
}

static void gtp_command(void) {
    Search search = opponents_search();
    int usual = search.rollouts;
    if (!was_given(&settings.rollouts)) search.rollouts = MAX_ROLLOUTS; // room, in case of a clock
    Player player = new_player(choose_net(), search, 1);
    player.search.rollouts = usual;
    serve_gtp(&player, stdin, stdout);
}
