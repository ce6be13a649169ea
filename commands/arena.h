// The arena command: a match between two players of any kind.
#pragma once
#include "match.h"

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
    for (int i = 0; i < *games; i++) bouts[i] = new_bout(openings[i / 2 % n], 0, 1, i % 2);
    free(openings);
    return bouts;
}

// Bouts come in pairs, of which --side keeps one.
static Bout *choose_bouts(int *games) {
    bool one_side = was_given(&settings.side);
    *games = one_side ? 2 * settings.games : settings.games;
    if (*games % 2) die("--games must be even: each opening is played with both colours");
    Bout *bouts = settings.openings ? read_bouts(settings.openings, games)
                                    : random_bouts(*games, opening_length(*games));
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

static void arena_command(void) {
    int games;
    Bout *bouts = choose_bouts(&games);
    const int *rollouts[2] = {&settings.rollouts_a, &settings.rollouts_b};
    const float *cpucts[2] = {&settings.cpuct_a, &settings.cpuct_b};
    Side sides[2];
    for (int i = 0; i < 2; i++) {
        Search search =
            was_given(rollouts[i]) ? judging_search(*rollouts[i], true) : usual_search();
        search.cpuct = was_given(cpucts[i]) ? *cpucts[i] : usual_cpuct(settings.operands[i]);
        make_side(sides, i, settings.operands[i], search, games);
    }
    Hall hall = open_hall(sides, 2);
    Known known = new_known(games);
    Score s = {0};
    for (int done = 0; done < games;) {
        int n = next_batch(&hall, done, games, 1);
        play_bouts(&hall, bouts + done, n);
        while (n--) add_bout(&s, known, &bouts[done++]);
        char note[64];
        snprintf(note, sizeof note, "; +%d =%d -%d", s.wins, s.draws, s.losses);
        post_result(&hall, describe_score(s, games), done, games, note);
    }
    close_hall(&hall);
    free(known.hashes);
    free(bouts);
}
