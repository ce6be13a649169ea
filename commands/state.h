// state.safetensors: everything that a run needs to go on exactly as if it had never stopped.
#pragma once
#include "report.h"

// Sums over the generation in progress. All are doubles, as is everything in `counters` below.
typedef struct {
    double turns, samples, games, plies, first_player_wins, entropy, policy_loss, value_loss, since;
} Sums;

typedef struct {
    Sums sums;
    Row *rows; // of log.csv
    int row_count;
    char *earlier_settings; // or NULL, if they have never changed
} History;

typedef struct {
    double turn, step, owed, seconds, elo, champion_elo;
    Sums sums;
} Counters;

static void save_state(const Run *run, const History *history, const char *path) {
    Counters counters = {(double)run->turn, (double)run->step, run->owed,    run->seconds,
                         run->elo,          run->champion_elo, history->sums};
    const Forest *forest = &run->forest;
    char *recipe = list_flags(SAVED, true);
    Archive *a = new_archive("azero run");
    add_note(a, "settings", recipe);
    if (history->earlier_settings) add_note(a, "earlier_settings", history->earlier_settings);
    add_tensor(a, "counters", "F64", (Shape){2, {1, sizeof counters / sizeof(double)}}, &counters);
    add_tensor(a, "log", "F64", (Shape){2, {history->row_count, FIGURES}}, history->rows);
    add_layers(a, "layer", run->net, run->net.weights);
    add_layers(a, "champion", run->net, run->champion.weights);
    add_layers(a, "momentum", run->net, run->trainer.momentum);
    add_layers(a, "variance", run->net, run->trainer.variance);
    add_tensor(a, "games", "U8", (Shape){2, {forest->count, sizeof(Game)}}, forest->games);
    int64_t samples = MIN(run->turn, forest->turns) * forest->count;
    add_tensor(a, "window", "U8", (Shape){2, {samples, sizeof(Sample)}}, forest->window);
    write_archive(a, path);
    free(a);
    free(recipe);
}

static void read_exactly(const Archive *a, const char *name, void *to, size_t bytes) {
    const Tensor *t = get_tensor(a, name);
    if (t->end - t->begin != bytes)
        die("%s: '%s' has the wrong size; has the game's Position changed since?", a->path, name);
    if (bytes) copy(to, t->data, bytes);
}

// Release 1.0 had no restarts and no resigning, so its runs go on without them. The caller frees
// it.
static char *saved_settings(const Archive *a) {
    const char *text = get_note(a, "settings");
    return format("%s%s", text, strstr(text, "--restart=") ? "" : " --restart=0 --resign=0");
}

// The saved settings, under those on the command line. The caller passes the archive to load_state.
static Archive *open_state(const char *path) {
    Archive *a = open_ours(path, "azero run");
    get_note(a, "checksum");
    verify_checksum(a);
    char *saved = saved_settings(a);
    apply_settings(saved, true);
    free(saved);
    return a;
}

static void load_state(Run *run, History *history, const Archive *a) {
    Counters c;
    read_exactly(a, "counters", &c, sizeof c);
    if (!(c.turn >= 0 && c.turn < 1e12 && c.step >= 0 && c.step < 1e15 && c.owed >= 0 &&
          c.owed < 1e7))
        die("%s: its counters are out of range", a->path);
    run->turn = (int64_t)c.turn;
    run->step = (int64_t)c.step;
    run->owed = c.owed;
    run->seconds = c.seconds;
    run->elo = c.elo;
    run->champion_elo = c.champion_elo;
    history->sums = c.sums;
    const char *earlier = find_note(a, "earlier_settings");
    if (earlier) history->earlier_settings = format("%s", earlier);

    const Tensor *log = get_tensor(a, "log");
    for (uint64_t at = 0; at + sizeof(Row) <= log->end - log->begin; at += sizeof(Row)) {
        GROW(Row, history->rows, history->row_count);
        memcpy(&history->rows[history->row_count++], (const char *)log->data + at, sizeof(Row));
    }

    const char *names[] = {"layer", "champion", "momentum", "variance"};
    float *arrays[] = {run->net.weights, run->champion.weights, run->trainer.momentum,
                       run->trainer.variance};
    for (int i = 0; i < LENGTH(names); i++) {
        float *array = read_layers(a, names[i], run->net);
        if (i < 2)
            set_weights(i ? run->champion : run->net, array);
        else
            copy(arrays[i], array, weight_bytes(run->net));
        free(array);
    }
    const Forest *forest = &run->forest;
    read_exactly(a, "games", forest->games, forest->count * sizeof(Game));
    read_exactly(a, "window", forest->window,
                 MIN(run->turn, forest->turns) * forest->count * sizeof(Sample));
}
