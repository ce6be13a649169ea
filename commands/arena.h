// The arena command: a match between two players of any kind.
#pragma once
#include "match.h"
#include "report.h"

static Side make_side(const char *name, Search search, int boards, Player *player) {
    Side side = {NULL, NULL};
    if (same(name, "random")) return side;
    if (!strncmp(name, "gtp:", 4)) {
        side.engine = start_engine(name + 4);
        return side;
    }
    bool playouts = same(name, "rollout");
    if (!playouts && access(name, F_OK))
        die("there is no net '%s'; a player is a net, a run's directory, random, rollout or gtp:COMMAND",
            name);
    Net none = {{0}};
    if (playouts) search.evaluation = BY_PLAYOUT;
    if (playouts) search.leaves = 1; // with no net to feed, waves would only weaken it
    *player = new_judge(playouts ? none : load_net(name), search, boards);
    side.player = player;
    return side;
}

// Each opening of the file is played with both colours: once, or round and round for --games.
static Bout *read_bouts(const char *path, int *games) {
    Record *openings = NULL;
    int n = 0;
    Lines *in = open_lines(path);
    for (; next_line(in); n++) {
        GROW(Record, openings, n);
        openings[n] = new_record();
        if (in->label_count)
            DIE_AT(in, "'%s' follows the opening; a line is only its moves, run together",
                   in->labels);
        const char *fault = read_moves(&openings[n], in->text);
        if (fault) DIE_AT(in, "%s", fault);
        if (outcome(openings[n].position) != OPEN)
            DIE_AT(in, "the game is over after move %d", openings[n].position.ply);
    }
    if (!n) die("%s holds no openings", path);
    close_lines(in);
    if (!was_given(&settings.games)) *games = 2 * n;
    Bout *bouts = NEW(Bout, *games);
    for (int i = 0; i < *games; i++) {
        bouts[i].record = openings[i / 2 % n];
        bouts[i].black = i % 2;
    }
    free(openings);
    return bouts;
}

// Two nets that are given the same opening play the same game. So unless the user has chosen their
// length, openings grow until few of them repeat.
static Bout *varied_bouts(int n) {
    for (int plies = settings.opening;; plies++) {
        Bout *bouts = random_bouts(n, plies, 0);
        bool varied = score_bouts(bouts, n).distinct >= 0.9 * n;
        if (varied || was_given(&settings.opening) || plies >= EXTENT / 4) return bouts;
        free(bouts);
    }
}

// Bouts come in pairs, of which --side keeps one.
static Bout *choose_bouts(int *games) {
    bool one_side = was_given(&settings.side);
    *games = one_side ? 2 * settings.games : settings.games;
    if (*games % 2) die("--games must be even: each opening is played with both colours");
    Bout *bouts = settings.openings ? read_bouts(settings.openings, games) : varied_bouts(*games);
    if (one_side) *games /= 2;
    for (int i = 0; i < *games && one_side; i++) bouts[i] = bouts[2 * i + settings.side];
    return bouts;
}

// The result so far, marked if it is not yet that of all the games. The caller frees it.
static char *describe_score(Score s, int games) {
    int unplayed = games - games_of(s);
    double low = elo_bound(s, -1);
    double high = elo_bound(s, 1);
    char mark[64] = "";
    if (unplayed)
        snprintf(mark, sizeof mark, settings.csv ? ",%d" : "; partial, with %d unplayed", unplayed);
    if (settings.csv)
        return format("wins,draws,losses,distinct_games,elo,elo_low,elo_high%s\n"
                      "%d,%d,%d,%d,%.0f,%.0f,%.0f%s\n",
                      unplayed ? ",unplayed" : "", s.wins, s.draws, s.losses, s.distinct,
                      elo_of(share_of(s), games_of(s)), low, high, mark);
    return format(
        "%s against %s: %d wins, %d draws, %d losses (%.1f%%) in %d games, %d distinct%s\n"
        "Elo %+.0f (95%% interval %+.0f to %+.0f)\n",
        settings.operands[0], settings.operands[1], s.wins, s.draws, s.losses, 100 * share_of(s),
        games_of(s), s.distinct, mark, elo_of(share_of(s), games_of(s)), low, high);
}

// What the match prints, however it ends. A signal may come to any thread at any time, so the text
// is kept ready, and belongs to whoever swaps it out.
static char *last_words;
static bool bar_showing;

static char *swap_last_words(char *text) {
    return __atomic_exchange_n(&last_words, text, __ATOMIC_SEQ_CST);
}

static void say_last_words(void) {
    const char *text = swap_last_words(NULL);
    if (text && bar_showing) (void)!write(STDERR_FILENO, "\r\033[K", 4);
    if (text) (void)!write(STDOUT_FILENO, text, strlen(text));
}

static void stop_match(int number) {
    static bool stopping;
    if (__atomic_exchange_n(&stopping, true, __ATOMIC_SEQ_CST)) return;
    say_last_words();
    signal(number, SIG_DFL);
    raise(number);
}

static void play_match(const Side sides[2], Bout *bouts, int games) {
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU};
    for (int i = 0; i < LENGTH(signals); i++) // but nohup's are left ignored
        if (signal(signals[i], stop_match) == SIG_IGN) signal(signals[i], SIG_IGN);
    atexit(say_last_words);
    bar_showing = isatty(STDERR_FILENO);

    Scorer scorer = new_scorer(games);
    uint32_t moment = 0;
    double began = now();
    for (int done = 0; done < games;) {
        // Only whole batches count, since the games that end first are no fair sample. So batches
        // start small, to have a score soon, and grow, to keep the device busy.
        int n = MIN(MAX(3 * done, BY_DEVICE(1024, 64)), BY_DEVICE(1 << 16, 256));
        n = sides[0].engine || sides[1].engine || settings.seconds > 0 ? 1 : MIN(n, games - done);
        play_bouts(sides, bouts + done, n, &moment);
        add_bouts(&scorer, bouts + done, n);
        done += n;
        Score s = scorer.score;
        free(swap_last_words(describe_score(s, games)));
        char note[64];
        snprintf(note, sizeof note, "; +%d =%d -%d", s.wins, s.draws, s.losses);
        show_progress((double)done / games, (now() - began) / done * (games - done), note);
    }
    clear_bar();
    free(scorer.seen);
}

static void arena_command(void) {
    int games;
    Bout *bouts = choose_bouts(&games);
    const int *rollouts[2] = {&settings.rollouts_a, &settings.rollouts_b};
    const float *cpucts[2] = {&settings.cpuct_a, &settings.cpuct_b};
    Player players[2];
    Side sides[2];
    for (int i = 0; i < 2; i++) {
        // Playouts are far noisier than a net's values, and need more exploring.
        bool noisy = same(settings.operands[i], "rollout") && !was_given(&settings.cpuct);
        bool own = was_given(rollouts[i]);
        Search search = own ? judging_search(*rollouts[i], true) : usual_search();
        search.cpuct = was_given(cpucts[i]) ? *cpucts[i] : noisy ? 1 : settings.cpuct;
        search.moment = (int64_t)i << 30; // so that the two draw different numbers
        sides[i] = make_side(settings.operands[i], search, CEIL_DIV(games, 2), &players[i]);
    }
    fprintf(stderr, "azero " GAME " on the %s\n", device.name);
    play_match(sides, bouts, games);
    for (int i = 0; i < 2; i++)
        if (sides[i].engine) stop_engine(sides[i].engine);
    char *result = swap_last_words(NULL);
    if (result) fputs(result, stdout);
    free(result);
    free(bouts);
}
