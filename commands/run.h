// Looks after a training run: its directory, its reports, and saving it so that it cannot be lost.
#pragma once
#include "grow.h"
#include "health.h"
#include "state.h"
#include <signal.h>
#include <sys/file.h>

static struct {
    char *directory, *net_path, *state_path, *log_path;
    Archive *resumed;   // open from prepare_run to open_run
    bool once_finished; // and now being extended, so that net stays until the extension ends
    History history;
    FILE *log;
    Exam exam; // the project's own positions, if this game has any
    Player examiner;
    uint64_t untrained;                   // the fingerprint of the net before its first update
    float *last_good;                     // on the device: the net at the last sound report
    int64_t good_turn;                    // when that was
    double next_save;                     // in the run's seconds
    double first_progress, first_seconds; // where this process took over
    bool foretold;                        // how long the run will take
    int rows_shown;                       // in 25ths of the run
} keeper;

static volatile sig_atomic_t stop_signal;
static void note_signal(int number) { stop_signal = number; }

// A signal that is ignored stays so: that is how nohup protects a program.
static void stop_on(int number) {
    if (signal(number, SIG_IGN) != SIG_IGN) signal(number, note_signal);
}

static void set_directory(char *directory) {
    keeper.directory = directory;
    keeper.net_path = format("%s/net.safetensors", directory);
    keeper.state_path = format("%s/state.safetensors", directory);
    keeper.log_path = format("%s/log.csv", directory);
    // The lock lasts as long as this process, however that ends.
    int descriptor = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) die("cannot open the directory %s: %s", directory, strerror(errno));
    if (flock(descriptor, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        die("another run is using %s", directory);
}

static void make_parents(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        if (access(path, F_OK) && mkdir(path, 0777) && errno != EEXIST)
            die("cannot make the directory %s: %s", path, strerror(errno));
        *slash = '/';
    }
}

static void make_directory(void) {
    for (int number = 1; !keeper.directory; number++) {
        char *path = settings.out ? format("%s", settings.out) : format("runs/" GAME "-%d", number);
        make_parents(path);
        if (mkdir(path, 0777) == 0 || (errno == EEXIST && settings.out))
            set_directory(path);
        else if (errno == EEXIST)
            free(path);
        else
            die("cannot make the directory %s: %s", path, strerror(errno));
    }
    if (!access(keeper.state_path, F_OK) || !access(keeper.net_path, F_OK) ||
        !access(keeper.log_path, F_OK))
        die("%s already holds a run; continue it with --resume, or choose another --out",
            keeper.directory);
}

// Settles the settings, before anything is allocated by them.
static void prepare_run(void) {
    if (was_given(&settings.generations) && settings.minutes > 0)
        die("--generations and --minutes both set the length of the run; give one");
    if (settings.resume) {
        char *directory =
            settings.out ? format("%s", settings.out) : newest_run("state.safetensors", false);
        if (!directory)
            die("there is no " GAME " run in runs/ to resume; name its directory with --out");
        set_directory(directory);
        if (access(keeper.state_path, F_OK))
            die("%s holds no run to resume; start one without --resume", directory);
        keeper.resumed = open_state(keeper.state_path);
        if (was_given(&settings.generations)) settings.minutes = 0;
    }
    double samples = (double)settings.games * settings.window * MAX_PLIES;
    if (samples > INT32_MAX)
        die("the replay window would take %.0f bytes and pass its limit of %d samples; lower --games or --window",
            samples * sizeof(Sample), INT32_MAX);
}

static Net saved_net(const Run *run) { return settings.gate ? run->champion : run->net; }

// A finished net gives way only to another.
static void keep_net(Net net, bool finished) {
    if (finished || !keeper.once_finished)
        save_net(&net, keeper.net_path, finished, keeper.history.earlier_settings);
}

// Stops the run with the last net that was sound. The last checkpoint stays as it is.
static void diverge(const Run *run, const char *sign) {
    Net net = run->net;
    net.weights = keeper.last_good;
    keep_net(net, false);
    char kept[64] = "still the net that the run last finished with";
    if (!keeper.once_finished)
        snprintf(kept, sizeof kept, "the net after generation %lld",
                 (long long)keeper.good_turn / MAX_PLIES);
    die("training diverged in generation %lld (%s); %s is %s; try a lower --lr",
        (long long)CEIL_DIV(run->turn, MAX_PLIES), sign, keeper.net_path, kept);
}

// Moves the device's tallies into the sums, and makes sure that the newest weights are sound.
static void take_stock(const Run *run) {
    Sums *sums = &keeper.history.sums;
    Tally *tallies = FETCH(Tally, run->self_play.tallies, settings.games);
    Loss *losses = FETCH(Loss, run->trainer.losses, settings.batchsize);
    clear(run->self_play.tallies, settings.games * sizeof(Tally));
    clear(run->trainer.losses, settings.batchsize * sizeof(Loss));
    for (const Tally *t = tallies; t < tallies + settings.games; t++) {
        sums->games += t->games;
        sums->plies += t->plies;
        sums->first_player_wins += t->first_player_wins;
        sums->entropy += t->entropy;
    }
    for (const Loss *loss = losses; loss < losses + settings.batchsize; loss++) {
        sums->policy_loss += loss->policy;
        sums->value_loss += loss->value;
    }
    free(tallies);
    free(losses);
    // Guessing costs under 7. Floats take long to overflow, so a CPU run would go on for ever.
    double loss = (sums->policy_loss + sums->value_loss) / fmax(sums->samples, 1);
    if (!is_finite((float)loss) || loss > 100) diverge(run, "the loss blew up");
    const char *sign = ailment(&keeper.examiner);
    if (sign) diverge(run, sign);
}

// The saved net's share of mistakes, or NaN for a game with no positions of ours.
static double examine(const Run *run) {
    if (!keeper.exam.count) return NAN;
    Player examiner = keeper.examiner;
    examiner.net = saved_net(run);
    int mistakes = count_mistakes(&examiner, &keeper.exam);
    if (mistakes < 0) diverge(run, "the net's numbers overflowed");
    return (double)mistakes / keeper.exam.count;
}

// Saving takes at most 3% of the time. Its cost grows as the window fills, so until the window is
// full the wait is doubled. The net goes first, so that a state at its end has its net beside it.
static void checkpoint(const Run *run, bool finished) {
    double began = now();
    take_stock(run);
    if (run->turn) keep_net(saved_net(run), finished);
    save_state(run, &keeper.history, keeper.state_path);
    keeper.next_save =
        now() - run->origin + (now() - began) / 0.03 * (run->turn < run->self_play.turns ? 2 : 1);
}

static void check_log(void) {
    if (fflush(keeper.log) || ferror(keeper.log))
        die("cannot write %s: %s", keeper.log_path, strerror(errno));
}

static void resume_run(Run *run) {
    load_state(run, &keeper.history, keeper.resumed);
    keeper.once_finished = is_finished(keeper.net_path);
    char *recipe = list_flags(SAVED, true);
    char *saved = saved_settings(keeper.resumed);
    close_archive(keeper.resumed);
    if (progress(run) >= 1 && !same(recipe, saved))
        die("the run has done %lld generations in %.3g minutes; to go on, give more than that with "
            "--generations or --minutes",
            (long long)run->turn / MAX_PLIES, run->seconds / 60);
    if (progress(run) >= 1 && keeper.once_finished) {
        fputs("This run is finished already; a larger --generations or --minutes extends it.\n",
              stderr);
        exit(0);
    }
    if (run->turn && !same(recipe, saved)) {
        char *before = keeper.history.earlier_settings;
        keeper.history.earlier_settings = format("%s%s%s until turn %lld", before ? before : "",
                                                 before ? "; " : "", saved, (long long)run->turn);
        free(before);
    }
    free(recipe);
    free(saved);
}

// `run` is as it would be before its first turn.
static void open_run(Run *run, const char *why_this_rung) {
    glob_t sets = own_sets();
    for (size_t i = 0; i < sets.gl_pathc; i++) read_exam(&keeper.exam, sets.gl_pathv[i]);
    globfree(&sets);
    keeper.examiner = new_judge(run->net, net_alone(), MAX(keeper.exam.count, PROBES));
    keeper.last_good = ALLOCATE(float, run->net.size, "--width or --depth");
    keeper.untrained = fingerprint(run->net);

    if (settings.from) keeper.history.earlier_settings = grow(run);
    if (keeper.resumed)
        resume_run(run);
    else
        make_directory();
    copy(keeper.last_good, saved_net(run).weights, run->net.size * sizeof(float));
    keeper.good_turn = run->turn;
    run->origin = now() - run->seconds;
    keeper.first_seconds = run->seconds;
    keeper.first_progress = -1;
    stop_on(SIGINT);
    stop_on(SIGTERM);
    stop_on(SIGHUP);
    signal(SIGXFSZ, SIG_IGN); // a write past the size limit then fails like one to a full disk
    signal(SIGPIPE, SIG_IGN); // the run outlives whoever reads its table
    checkpoint(run, false);

    // Rows after the checkpoint are about to be made again, so the log starts from the saved ones.
    FILE *log = begin_replacing(keeper.log_path);
    write_log_head(log);
    for (int i = 0; i < keeper.history.report_count; i++)
        write_log_row(log, &keeper.history.reports[i]);
    finish_replacing(log, keeper.log_path);
    keeper.log = fopen(keeper.log_path, "a");
    if (!keeper.log) die("cannot write %s: %s", keeper.log_path, strerror(errno));

    char *recipe = list_flags(SAVED, true);
    fprintf(stderr, "azero " GAME " on the %s\n%s\n", device.name, recipe);
    describe_player(&run->player, run->recipe.rung, why_this_rung);
    if (settings.from) fprintf(stderr, "starting from %s\n", settings.from);
    fprintf(stderr, "%s %s\n", keeper.resumed ? "resuming" : "writing to", keeper.directory);
    free(recipe);
}

// By the pace since this process's first turn, which is slow.
static double seconds_left(const Run *run) {
    double done = progress(run);
    if (done >= 1 || keeper.first_progress < 0) return 0;
    return (1 - done) * (run->seconds - keeper.first_seconds) / (done - keeper.first_progress);
}

// Ends the banner, once there is a pace to go by.
static void foretell(const Run *run) {
    if (keeper.foretold) return;
    keeper.foretold = true;
    double left = seconds_left(run);
    clear_bar();
    if (left > 0)
        fprintf(stderr, "expected to take about %.0f %s\n", ceil(left < 100 ? left : left / 60),
                left < 100 ? "s" : "minutes");
    fputs("\n", stderr);
    print_table_head();
}

// After each turn, with its updates.
static void watch_run(const Run *run, int64_t updates) {
    if (overflowed(&run->player)) diverge(run, "the net's numbers overflowed");
    keeper.history.sums.turns++;
    keeper.history.sums.samples += (double)updates * settings.batchsize;
}

// How many of the --keep nets are due by this row, if the run goes on after it.
static int nets_due(const Report *row) {
    double done = settings.minutes > 0 ? row->figure[SECONDS] / (60 * settings.minutes)
                                       : row->figure[GENERATION] / settings.generations;
    return (int)fmin(settings.keep * done + 1e-9, settings.keep - 1);
}

static void keep_if_due(const Run *run, const Report *before, const Report *row) {
    if (!settings.keep || (progress(run) < 1 && nets_due(row) == nets_due(before))) return;
    char *path = format("%s/net-%.0f.safetensors", keeper.directory, row->figure[GENERATION]);
    Net net = saved_net(run);
    save_net(&net, path, false, keeper.history.earlier_settings);
    free(path);
}

static void report_generation(const Run *run) {
    double done = progress(run);
    History *history = &keeper.history;
    Report row;
    Report before = {{0}};
    if (history->report_count) before = history->reports[history->report_count - 1];
    take_stock(run);
    row.figure[MISTAKES] = examine(run);
    Sums sums = history->sums;
    double moves = sums.turns * settings.games;
    row.figure[GENERATION] = (double)CEIL_DIV(run->turn, MAX_PLIES);
    row.figure[SECONDS] = now() - run->origin;
    row.figure[GAMES] = before.figure[GAMES] + sums.games;
    row.figure[SPEED] = moves * settings.rollouts / (row.figure[SECONDS] - sums.since);
    row.figure[POLICY_LOSS] = sums.policy_loss / sums.samples;
    row.figure[VALUE_LOSS] = sums.value_loss / sums.samples;
    row.figure[ENTROPY] = sums.entropy / moves;
    row.figure[LENGTH_OF_GAME] = sums.plies / sums.games;
    row.figure[FIRST_PLAYER_WINS] = sums.first_player_wins / sums.games;
    row.figure[ELO] = settings.gate ? run->champion_elo : run->elo;
    row.figure[POSITIONS] = (double)run->turn * settings.games;
    row.figure[FLOP] =
        before.figure[FLOP] + flop_spent(run, moves * settings.rollouts, sums.samples);
    keep_if_due(run, &before, &row);
    GROW(Report, history->reports, history->report_count);
    history->reports[history->report_count++] = row;
    memset(&history->sums, 0, sizeof history->sums);
    history->sums.since = row.figure[SECONDS];

    write_log_row(keeper.log, &row);
    check_log();
    foretell(run);
    if (history->report_count == 1 || (int)(25 * done + 1e-9) > keeper.rows_shown)
        print_table_row(&row);
    keeper.rows_shown = (int)(25 * done + 1e-9);
    copy(keeper.last_good, saved_net(run).weights, run->net.size * sizeof(float));
    keeper.good_turn = run->turn;
}

static void checkpoint_if_due(const Run *run) {
    double done = progress(run);
    if (done >= 1) return;
    if (keeper.first_progress < 0) {
        keeper.first_progress = done;
        keeper.first_seconds = run->seconds;
    } else {
        if (run->seconds > keeper.first_seconds + 2) foretell(run);
        show_progress(done, seconds_left(run), "");
    }
    int stop = stop_signal;
    if (stop || run->seconds >= keeper.next_save) checkpoint(run, false);
    if (!stop) return;
    clear_bar();
    fprintf(stderr, "\nStopped and saved. To go on:\n    %s train --resume --out %s\n",
            settings.program, for_shell(keeper.directory));
    exit(128 + stop);
}

// A net that is still the untrained one is never finished, so no command takes it unasked. That
// is a failure too, unless --lr asked for it.
static void close_run(const Run *run) {
    bool trained = run->updates && fingerprint(saved_net(run)) != keeper.untrained;
    checkpoint(run, trained);
    fclose(keeper.log);
    clear_bar();
    if (!run->updates)
        die("the net in %s is untrained: the games did not fill one batch; lengthen the run, or lower --batchsize",
            keeper.directory);
    if (!trained && settings.gate)
        die("the net in %s is untrained: --gate promoted none; lengthen the run", keeper.directory);
    if (!trained)
        fputs("With this --lr the net is untrained; only --net will choose it.\n", stderr);
    char *net = for_shell(keeper.net_path);
    printf("\nThe net is in %s. Next:\n", keeper.net_path);
    if (keeper.exam.count)
        printf("    %s eval --net %s\n", settings.program, net);
    else
        printf("    %s arena %s rollout\n", settings.program, net);
    printf("    %s play --net %s\n", settings.program, net);
    free(net);
}
