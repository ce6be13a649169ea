// The arena command: a match between two players of any kind.
#pragma once
#include "nets.h"

static Side make_side(const char *name, int rollouts, float cpuct, Thinker *thinker) {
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
    Player player = playouts ? netless_player(BY_PLAYOUT) : new_player(load_net(name));
    player.rollouts = rollouts;
    player.cpuct = cpuct;
    *thinker = new_thinker(player, CEIL_DIV(settings.games, 2));
    side.thinker = thinker;
    return side;
}

// Each opening of the file is played with both colours: once, or round and round for --games.
static Bout *read_bouts(const char *path) {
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
    if (!was_given(&settings.games)) settings.games = 2 * n;
    Bout *bouts = NEW(Bout, settings.games);
    for (int i = 0; i < settings.games; i++) {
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
static Bout *choose_bouts(void) {
    bool one_side = was_given(&settings.side);
    if (one_side) settings.games *= 2;
    if (settings.games % 2) die("--games must be even: each opening is played with both colours");
    Bout *bouts = settings.openings ? read_bouts(settings.openings) : varied_bouts(settings.games);
    if (one_side) settings.games /= 2;
    for (int i = 0; i < settings.games && one_side; i++) bouts[i] = bouts[2 * i + settings.side];
    return bouts;
}

static void arena_command(void) {
    Bout *bouts = choose_bouts();
    const int *rollouts[2] = {&settings.rollouts_a, &settings.rollouts_b};
    const float *cpucts[2] = {&settings.cpuct_a, &settings.cpuct_b};
    Thinker thinkers[2];
    Side sides[2];
    for (int i = 0; i < 2; i++) {
        // Playouts are far noisier than a net's values, and need more exploring.
        bool noisy = same(settings.operands[i], "rollout") && !was_given(&settings.cpuct);
        float cpuct = noisy ? 1 : settings.cpuct;
        sides[i] = make_side(settings.operands[i],
                             was_given(rollouts[i]) ? *rollouts[i] : settings.rollouts,
                             was_given(cpucts[i]) ? *cpucts[i] : cpuct, &thinkers[i]);
    }
    fprintf(stderr, "azero " GAME " on the %s\n", device.name);

    // An outside engine has one board, so its games come one after another.
    int together =
        sides[0].engine || sides[1].engine ? 1 : MIN(settings.games, BY_DEVICE(1 << 16, 256));
    uint32_t moment = 0;
    double began = now();
    for (int done = 0; done < settings.games;) {
        int n = MIN(together, settings.games - done);
        play_bouts(sides, bouts + done, n, &moment);
        done += n;
        show_progress((double)done / settings.games,
                      (now() - began) / done * (settings.games - done));
    }
    clear_bar();
    for (int i = 0; i < 2; i++) {
        if (sides[i].engine) stop_engine(sides[i].engine);
        if (sides[i].thinker && overflowed(thinkers[i].forest)) die(OVERFLOW_MESSAGE);
    }

    Score s = score_bouts(bouts, settings.games);
    if (settings.csv) {
        puts("wins,draws,losses,distinct_games,elo,elo_low,elo_high");
        printf("%d,%d,%d,%d,%.0f,%.0f,%.0f\n", s.wins, s.draws, s.losses, s.distinct, elo_of(s),
               elo_bound(s, -1), elo_bound(s, 1));
    } else {
        printf("%s against %s: %d wins, %d draws, %d losses (%.1f%%) in %d games, %d distinct\n",
               settings.operands[0], settings.operands[1], s.wins, s.draws, s.losses,
               100 * share_of(s), settings.games, s.distinct);
        printf("Elo %+.0f (95%% interval %+.0f to %+.0f)\n", elo_of(s), elo_bound(s, -1),
               elo_bound(s, 1));
    }
    free(bouts);
}
