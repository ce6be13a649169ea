// What a run tells its user: the table, log.csv and the progress bar.
#pragma once
#include "positions.h"

enum {
    GENERATION,
    SECONDS,
    GAMES,
    SPEED,
    POLICY_LOSS,
    VALUE_LOSS,
    ENTROPY,
    LENGTH_OF_GAME,
    FIRST_PLAYER_WINS,
    ELO,
    MISTAKES,
    POSITIONS, // from here on, only in the log
    FLOP,
    FIGURES
};

static const struct {
    const char *in_log, *in_table;
    int decimals;
    double unit; // of the table's column
} figures[FIGURES] = {
    {"generation", " gen", 0, 1},
    {"seconds", "seconds", 1, 1},
    {"games", "    games", 0, 1},
    {"simulations_per_second", "M sims/s", 3, 1e6},
    {"policy_loss", "policy", 3, 1},
    {"value_loss", "value", 3, 1},
    {"policy_entropy", "entropy", 3, 1},
    {"game_length", "length", 1, 1},
    {"first_player_wins", "1st wins%", 1, 0.01},
    {"elo", "  Elo", 0, 1},
    {"mistakes", "mistakes%", 1, 0.01},
    {"positions", NULL, 0, 1},
    {"flop", NULL, 0, 1},
};

typedef struct {
    double figure[FIGURES]; // NaN where there is nothing to say
} Report;

static void clear_bar(void) {
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
}

static void print_table_head(void) {
    for (int i = 0; i < POSITIONS; i++)
        printf("%s%s", figures[i].in_table, i + 1 < POSITIONS ? "  " : "\n");
    fflush(stdout);
}

static void print_table_row(const Report *row) {
    clear_bar();
    for (int i = 0; i < POSITIONS; i++) {
        int width = (int)strlen(figures[i].in_table);
        if (isnan(row->figure[i]))
            printf("%*s", width, "-");
        else
            printf(i == SPEED ? "%*.*g" : "%*.*f", width, figures[i].decimals,
                   row->figure[i] / figures[i].unit);
        fputs(i + 1 < POSITIONS ? "  " : "\n", stdout);
    }
    fflush(stdout);
}

static void write_log_head(FILE *log) {
    for (int i = 0; i < FIGURES; i++)
        fprintf(log, "%s%s", figures[i].in_log, i + 1 < FIGURES ? "," : "\n");
}

static void write_log_row(FILE *log, const Report *row) {
    for (int i = 0; i < FIGURES; i++) {
        bool whole = i == GENERATION || i == GAMES || i == SPEED || i >= POSITIONS;
        int decimals = whole ? 0 : figures[i].decimals + 2;
        if (!isnan(row->figure[i]))
            fprintf(log, "%.*f", decimals + (figures[i].unit < 1), row->figure[i]);
        fputs(i + 1 < FIGURES ? "," : "\n", log);
    }
}

// A terminal gets a bar, ten times a second. A file gets a plain line every ten seconds.
static void show_progress(double done, double seconds_left, const char *note) {
    static double shown;
    bool terminal = isatty(STDERR_FILENO);
    if (shown == 0 && !terminal) shown = now();
    if (now() - shown < (terminal ? 0.1 : 10)) return;
    shown = now();
    clear_bar();
    for (int i = 0; i < 30 && terminal; i++) fputs(i < 30 * done ? "#" : ".", stderr);
    long left = lround(seconds_left);
    fprintf(stderr, "%s%.0f%% done, %ld:%02ld left%s%s", terminal ? " " : "", 100 * done, left / 60,
            left % 60, note, terminal ? "" : "\n");
}

static void describe_player(const Player *p, Rung rung, const char *why) {
    int n = p->forest.count;
    fprintf(stderr, "kernels: %s (%s); ", rung_names[rung], why);
    if (is_fused(p))
        fprintf(stderr, "%d games a block, with %d nodes of each tree in %s; ",
                choose_rows(p->net.shape, n), count_near_nodes(p, n),
                ON_GPU ? "shared memory" : "the core's own memory");
    fprintf(stderr, "%.0f MB allocated\n", (double)device.taken / 1e6);
}
