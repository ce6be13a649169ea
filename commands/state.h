// state.safetensors: everything that a run needs to go on exactly as if it had never stopped.
#pragma once
#include "report.h"

// Sums over the generation in progress. All are doubles, as is everything in `counters` below.
typedef struct {
    double turns, samples, games, plies, first_player_wins, entropy, policy_loss, value_loss, since;
} Sums;

typedef struct {
    Sums sums;
    Report *reports; // the rows of log.csv
    int report_count;
    char *earlier_settings; // or NULL, if they have never changed
} History;

typedef struct {
    double turn, updates, owed, seconds, elo, champion_elo;
    Sums sums;
} Counters;

// Training on a sample costs three forward passes.
static double flop_spent(const Run *run, double simulations, double samples) {
    return flop_of(&run->net) * (simulations + 3 * samples);
}

// The arrays that are shaped like the weights.
static const char *const array_names[] = {"", "champion", "momentum", "variance"};

static float *array_of(const Run *run, int i) {
    float *arrays[] = {run->net.weights, run->champion.weights, run->trainer.optimiser.momentum,
                       run->trainer.optimiser.variance};
    return arrays[i];
}

static void save_state(const Run *run, const History *history, const char *path) {
    Counters counters = {(double)run->turn, (double)run->updates, run->owed,    run->seconds,
                         run->elo,          run->champion_elo,    history->sums};
    const SelfPlay *sp = &run->self_play;
    char *recipe = list_flags(SAVED, true);
    char *keep = format("%d", settings.keep);
    Archive *a = new_archive("azero run");
    add_note(a, "keep", keep);
    add_note(a, "settings", recipe);
    add_note(a, "probe", probe_text(run->net.shape));
    if (history->earlier_settings) add_note(a, "earlier_settings", history->earlier_settings);
    add_tensor(a, "counters", "F64", (Dimensions){2, {1, sizeof counters / sizeof(double)}},
               &counters);
    add_tensor(a, "log", "F64", (Dimensions){2, {history->report_count, FIGURES}},
               history->reports);
    float *copies[LENGTH(array_names)];
    for (int i = 0; i < LENGTH(copies); i++)
        copies[i] = add_layers(a, array_names[i], &run->net, array_of(run, i));
    add_tensor(a, "games", "U8", (Dimensions){2, {sp->count, sizeof(Game)}}, sp->games);
    int64_t samples = MIN(run->turn, sp->turns) * sp->count;
    add_tensor(a, "window", "U8", (Dimensions){2, {samples, sizeof(Sample)}}, sp->window);
    write_archive(a, path);
    for (int i = 0; i < LENGTH(copies); i++) free(copies[i]);
    free(a);
    free(keep);
    free(recipe);
}

static void read_exactly(const Archive *a, const char *name, void *to, size_t bytes) {
    const Stored *t = get_tensor(a, name);
    if (t->end - t->begin != bytes)
        die("%s: '%s' has the wrong size; has the game's Position changed since?", a->path, name);
    if (bytes) copy(to, t->data, bytes);
}

// With the flags that came after the run was saved, at the values that it went by. Release 1.0 had
// no restarts and no resigning. The caller frees it.
static char *saved_settings(const Archive *a) {
    const char *text = get_note(a, "settings");
    return format(
        "%s%s%s", text, strstr(text, "--restart=") ? "" : " --restart=0 --resign=0",
        strstr(text, "--model=")
            ? ""
            : " --model=mlp --dirichlet=0 --temperature=1 --explore=0.01 --unvisited=parent --proofs=0");
}

// The saved settings, under those on the command line. The caller passes the archive to load_state.
static Archive *open_state(const char *path) {
    Archive *a = open_ours(path, "azero run");
    get_note(a, "checksum");
    verify_checksum(a);
    char *saved = saved_settings(a);
    apply_settings(saved, true);
    free(saved);
    if (find_note(a, "keep") && !was_given(&settings.keep))
        set_flag(find_flag("--keep", TRAIN), find_note(a, "keep"));
    return a;
}

// The rows of release 1.1 end before POSITIONS. What they lack follows from the rest.
static void load_log(const Run *run, History *history, const Stored *log) {
    bool old = log->shape.size[1] == POSITIONS;
    size_t size = old ? POSITIONS * sizeof(double) : sizeof(Report);
    double simulations = 0;
    double since = 0;
    for (uint64_t at = 0; at + size <= log->end - log->begin; at += size) {
        GROW(Report, history->reports, history->report_count);
        double *row = history->reports[history->report_count++].figure;
        memcpy(row, (const char *)log->data + at, size);
        if (!old) continue;
        double turns = fmin(row[GENERATION] * MAX_PLIES, (double)run->turn);
        double samples = (double)run->updates * run->recipe.batch * turns / (double)run->turn;
        simulations += row[SPEED] * (row[SECONDS] - since);
        since = row[SECONDS];
        row[POSITIONS] = turns * run->recipe.games;
        row[FLOP] = flop_spent(run, simulations, samples);
    }
}

static void load_state(Run *run, History *history, const Archive *a) {
    Counters c;
    read_exactly(a, "counters", &c, sizeof c);
    if (!(c.turn >= 0 && c.turn < 1e12 && c.updates >= 0 && c.updates < 1e15 && c.owed >= 0 &&
          c.owed < 1e7))
        die("%s: its counters are out of range", a->path);
    run->turn = (int64_t)c.turn;
    run->updates = (int64_t)c.updates;
    run->owed = c.owed;
    run->seconds = c.seconds;
    run->elo = c.elo;
    run->champion_elo = c.champion_elo;
    history->sums = c.sums;
    const char *earlier = find_note(a, "earlier_settings");
    if (earlier) history->earlier_settings = format("%s", earlier);

    load_log(run, history, get_tensor(a, "log"));
    check_probe(a, run->net.shape);
    for (int i = 0; i < LENGTH(array_names); i++) {
        float *array = read_layers(a, array_names[i], &run->net);
        copy(array_of(run, i), array, run->net.size * sizeof(float));
        free(array);
    }
    repack(&run->net);
    repack(&run->champion);
    const SelfPlay *sp = &run->self_play;
    read_exactly(a, "games", sp->games, sp->count * sizeof(Game));
    read_exactly(a, "window", sp->window, MIN(run->turn, sp->turns) * sp->count * sizeof(Sample));
}
