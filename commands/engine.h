// An outside engine, spoken to in GTP over a pair of pipes.
#pragma once
#include "notation.h"
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

typedef struct {
    const char *command;
    pid_t process;
    int to, from;
    int known;        // plies of the current game that it has been told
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

// The command is the user's own, for the shell.
static Engine *start_engine(const char *command) {
    int to[2];
    int from[2];
    Engine *e = NEW(Engine, 1);
    if (pipe2(to, O_CLOEXEC) || pipe2(from, O_CLOEXEC) || (e->process = fork()) < 0)
        die("cannot start engine '%s': %s", command, strerror(errno));
    if (e->process == 0) {
        setpgid(0, 0); // so that a hung engine can be ended along with its shell
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(to[0], STDIN_FILENO);
        dup2(from[1], STDOUT_FILENO);
        execl("/bin/sh", "sh", "-c", command, (char *)NULL);
        _exit(127);
    }
    signal(SIGPIPE, SIG_IGN);
    close(to[0]);
    close(from[1]);
    e->command = command;
    e->to = to[1];
    e->from = from[0];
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
    kill(-e->process, SIGKILL);
    close(e->from);
    free(e);
}

static void new_engine_game(Engine *e) {
    insist(e, "clear_board");
    e->known = 0;
}

// Tells the engine the moves that it has missed, and asks for its own.
static int engine_move(Engine *e, const Record *record) {
    static const char *const colours[] = {"black", "white"};
    char request[64];
    for (; e->known < record->position.ply; e->known++) {
        Position p = rewound(record, e->known).position;
        char name[NAME_SIZE];
        move_name(p, record->moves[e->known], name);
        snprintf(request, sizeof request, "play %s %s", colours[mover(p)], name);
        if (must_pass(p))
            ask(e, request); // some engines make forced passes unasked, and refuse to be told
        else
            insist(e, request);
    }
    if (must_pass(record->position)) return pass_move(record->position);
    snprintf(request, sizeof request, "genmove %s", colours[mover(record->position)]);
    e->known++;
    insist(e, request);
    if (!strcasecmp(e->reply, "resign")) return RESIGN;
    int move;
    const char *text = e->reply;
    if (read_move(record->position, &text, &move) || *text)
        die("engine '%s' played '%s', which is illegal at move %d", e->command, e->reply,
            record->position.ply + 1);
    return move;
}
