// An outside engine, spoken to in GTP over pipes.
#pragma once
#include "flags.h"
#include "notation.h"
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

typedef struct {
    const char *command;
    pid_t process;
    int to, from, lifeline;
    int known;        // plies of the current game that it has been told
    bool cleaning;    // whether it has been told to capture dead stones before it passes
    char reply[4096]; // to the last request, after the = or ?
} Engine;

enum { RESIGN = -1 };

// Sends one request. Returns whether the engine accepted it.
static bool ask(Engine *e, const char *request) {
    double deadline = now() + settings.timeout;
    char text[sizeof e->reply];
    size_t length = 0;
    bool alive = dprintf(e->to, "%s\n", request) > 0;
    while (alive && (length < 2 || memcmp(text + length - 2, "\n\n", 2) != 0)) {
        struct pollfd readable = {e->from, POLLIN, 0};
        bool late =
            now() > deadline || poll(&readable, 1, (int)(1000 * (deadline - now())) + 1) == 0;
        if (late || length == sizeof text - 1) {
            kill(-e->process, SIGKILL);
            if (!late) die("engine '%s' gave an endless answer to '%s'", e->command, request);
            die("engine '%s' did not answer '%s' in %g s; --timeout allows more", e->command,
                request, settings.timeout);
        }
        alive = read(e->from, text + length, 1) == 1;
        length += alive && text[length] != '\r' && (length || text[0] != '\n');
    }
    if (!alive)
        die("engine '%s' died, or never started, before answering '%s'", e->command, request);
    while (length && isspace((unsigned char)text[length - 1])) length--;
    text[length] = 0;
    if (text[0] != '=' && text[0] != '?')
        die("engine '%s' does not speak GTP: it said '%.60s'", e->command, text);
    snprintf(e->reply, sizeof e->reply, "%s", text + 1 + strspn(text + 1, " \t"));
    return text[0] == '=';
}

static void insist(Engine *e, const char *request) {
    if (!ask(e, request)) die("engine '%s' refused '%s': %s", e->command, request, e->reply);
}

static bool open_pipe(int ends[2]) {
    return !pipe(ends) && !fcntl(ends[0], F_SETFD, FD_CLOEXEC) &&
           !fcntl(ends[1], F_SETFD, FD_CLOEXEC);
}

// The command is the user's own, for the shell. It runs in a process group of its own, beside a
// watcher that kills the whole group when the lifeline closes, as it does however azero ends.
static Engine *start_engine(const char *command) {
    const char *script = "( (read line <&3; kill -s KILL 0) >/dev/null 2>&1 & );"
                         "exec /bin/sh -c \"$1\" 3<&-";
    int to[2];
    int from[2];
    int lifeline[2];
    Engine *e = NEW(Engine, 1);
    if (!open_pipe(to) || !open_pipe(from) || !open_pipe(lifeline) || (e->process = fork()) < 0)
        die("cannot start engine '%s': %s", command, strerror(errno));
    if (e->process == 0) {
        signal(SIGPIPE, SIG_DFL);
        dup2(to[0], STDIN_FILENO);
        dup2(from[1], STDOUT_FILENO);
        dup2(lifeline[0], 3);
        if (!setpgid(0, 0)) execl("/bin/sh", "sh", "-c", script, "sh", command, (char *)NULL);
        _exit(127);
    }
    signal(SIGPIPE, SIG_IGN);
    close(to[0]);
    close(from[1]);
    close(lifeline[0]);
    e->command = command;
    e->to = to[1];
    e->from = from[0];
    e->lifeline = lifeline[1];
    char request[32];
    snprintf(request, sizeof request, "boardsize %d %d", COLUMNS, ROWS);
    if (ROWS == COLUMNS) *strrchr(request, ' ') = 0; // the standard form, which all engines know
    insist(e, request);
#ifdef KOMI
    snprintf(request, sizeof request, "komi %g", KOMI);
    insist(e, request);
#endif
    return e;
}

static void stop_engine(Engine *e) {
    dprintf(e->to, "quit\n");
    close(e->to);
    for (int wait = 0; wait < 100 && !waitpid(e->process, NULL, WNOHANG); wait++) usleep(10000);
    close(e->lifeline);
    close(e->from);
    free(e);
}

static void new_engine_game(Engine *e) {
    insist(e, "clear_board");
    e->known = 0;
    e->cleaning = false;
}

static const char *const gtp_colours[] = {"black", "white"};

// Tells the engine the moves that it has missed.
static void catch_up(Engine *e, const Record *record) {
    for (; e->known < record->position.ply; e->known++) {
        Position p = rewound(record, e->known).position;
        char name[NAME_SIZE];
        char request[64];
        gtp_name(p, record->moves[e->known], name);
        snprintf(request, sizeof request, "play %s %s", gtp_colours[mover(p)], name);
        if (must_pass(p))
            ask(e, request); // some engines make forced passes unasked, and refuse to be told
        else
            insist(e, request);
    }
}

static int engine_move(Engine *e, const Record *record) {
    Position p = record->position;
    catch_up(e, record);
    if (must_pass(p)) return pass_move(p);
    char request[64];
    snprintf(request, sizeof request, "%s %s", e->cleaning ? "kgs-genmove_cleanup" : "genmove",
             gtp_colours[mover(p)]);
    insist(e, request);
    e->known++;
    if (!strcasecmp(e->reply, "resign")) return RESIGN;
    int move = gtp_move(p, e->reply);
    if (move < 0 || !has(legal_moves(p), move))
        die("engine '%s' played '%s', which is illegal at move %d", e->command, e->reply,
            p.ply + 1);
#ifdef GO
    // Most engines pass with dead stones on the board, which our rules count as alive. The KGS
    // server's command for playing on makes them capture those first.
    if (move == PASS && !e->cleaning && ask(e, "known_command kgs-genmove_cleanup") &&
        same(e->reply, "true")) {
        new_engine_game(e); // to take the pass back
        e->cleaning = true;
        return engine_move(e, record);
    }
#endif
    return move;
}

#ifdef GO
// Whether the engine, as this colour, would have won if the stones that it calls dead were taken.
static bool claims_to_win(Engine *e, Position p, int colour) {
    if (!ask(e, "final_status_list dead"))
        return ask(e, "final_score") && toupper((unsigned char)e->reply[0]) == "BW"[colour];
    Bits dead = nothing();
    char *rest;
    for (char *word = strtok_r(e->reply, " \t\n", &rest); word;
         word = strtok_r(NULL, " \t\n", &rest))
        if (gtp_move(p, word) >= 0) dead = with(dead, gtp_move(p, word));
    return lead(set_up(without(stones_of(p, 0), dead), without(stones_of(p, 1), dead), colour)) > 0;
}
#endif

// An engine must not lose a finished game for stones that it took to be dead. Once it has been told
// to capture them and has passed instead, they are alive.
static void confirm_result(Engine *e, const Record *record, int colour) {
#ifdef GO
    Position p = record->position;
    if (winning_side(p) == colour || (e->cleaning && p.passes == 2)) return;
    catch_up(e, record);
    if (claims_to_win(e, p, colour))
        die("engine '%s' disputes a loss at move %d: all stones count as alive, so it must be set to capture dead ones",
            e->command, p.ply);
#endif
}
