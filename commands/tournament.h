// The tournament command: everyone against everyone, on one Elo scale.
#pragma once
#include "../support/ratings.h"
#include "match.h"

enum { MAX_ENTRANTS = MAX_OPERANDS, MAX_BOUTS = 1 << 26 };

typedef struct {
    char *player, *name; // the name ends in @ROLLOUTS, if it has its own
    int rollouts;        // or 0
} Entrant;

typedef struct {
    Entrant entrants[MAX_ENTRANTS];
    int count;
} Field;

static void enter(Field *field, char *player, int rollouts) {
    if (field->count == MAX_ENTRANTS) die("a tournament takes at most %d players", MAX_ENTRANTS);
    char *name = rollouts ? format("%s@%d", player, rollouts) : format("%s", player);
    field->entrants[field->count++] = (Entrant){player, name, rollouts};
}

static int by_generation(const void *a, const void *b) {
    const char *x = *(char *const *)a;
    const char *y = *(char *const *)b;
    return strlen(x) != strlen(y) ? (int)strlen(x) - (int)strlen(y) : strcmp(x, y);
}

// Reads PLAYER or PLAYER@ROLLOUTS. A run's directory stands for its kept nets, if it has any.
static void read_entry(Field *field, const char *word) {
    char *player = format("%s", word);
    char *at = strrchr(player, '@');
    long rollouts = 0;
    if (at && !at[1 + strspn(at + 1, "0123456789")] && strncmp(word, "gtp:", 4) != 0 &&
        access(word, F_OK)) {
        rollouts = strtol(at + 1, NULL, 10);
        if (rollouts < 1 || rollouts > MAX_ROLLOUTS)
            die("in '%s', @ takes rollouts from 1 to %d", word, MAX_ROLLOUTS);
        *at = 0;
    }
    glob_t kept = files_in(player, "net-*[0-9].safetensors");
    int found = (int)kept.gl_pathc;
    if (found) qsort((void *)kept.gl_pathv, found, sizeof(char *), by_generation);
    for (int i = 0; i < found; i++) enter(field, format("%s", kept.gl_pathv[i]), (int)rollouts);
    globfree(&kept);
    if (found)
        free(player);
    else
        enter(field, player, (int)rollouts);
}

// scores[i * n + j] is that of j against a later player i. Repeats of a game add no evidence.
static Rating *rate(const Score *scores, int n) {
    Meeting *met = NEW(Meeting, n * n);
    Rating *ratings = NEW(Rating, n);
    EACH_PAIR(i, j, n) {
        Score s = scores[i * n + j];
        double weight = (double)s.distinct / games_of(s);
        met[j * n + i] = (Meeting){weight * s.wins, weight * s.draws};
        met[i * n + j] = (Meeting){weight * s.losses, weight * s.draws};
    }
    fit_ratings(met, n, ratings);
    free(met);
    return ratings;
}

// The table so far, marked if each player has games `unplayed`. The caller frees it.
static char *describe_field(const Side *sides, const Score *scores, int n, int played,
                            int unplayed) {
    char *text;
    size_t size;
    FILE *file = (FILE *)allocated(open_memstream(&text, &size));
    Rating *ratings = rate(scores, n);
    if (settings.csv) fprintf(file, "player,elo,low,high,games%s\n", unplayed ? ",unplayed" : "");
    if (!settings.csv) fputs("   Elo    95% interval   games  player\n", file);
    for (int i = 0; i < n; i++) {
        Rating r = ratings[i];
        if (settings.csv) write_csv_field(file, sides[i].name);
        fprintf(file, settings.csv ? ",%.0f,%.0f,%.0f,%d" : "%6.0f  %5.0f to %5.0f  %6d  ",
                round(r.elo) + 0, round(r.low) + 0, round(r.high) + 0, played); // + 0 prints no -0
        if (settings.csv && unplayed) fprintf(file, ",%d", unplayed);
        fprintf(file, "%s\n", settings.csv ? "" : sides[i].name);
    }
    if (!settings.csv && unplayed) fprintf(file, "partial, with %d unplayed for each\n", unplayed);
    fclose(file);
    free(ratings);
    return text;
}

// In a *round* every pair plays an opening of its own, with both colours.
static void play_rounds(Hall *hall, int round) {
    int n = hall->count;
    int games = round * (settings.games / 2);
    int plies = opening_length(settings.games);
    Score *scores = NEW(Score, n * n);
    Known known = new_known(games);
    for (int done = 0; done < games;) {
        int batch = next_batch(hall, done, games, round);
        Bout *bouts = NEW(Bout, batch);
        for (int b = 0; b < batch;) EACH_PAIR(i, j, n) {
                Record opening = random_record(plies, (done + b) / round, i * (i - 1) / 2 + j);
                bouts[b++] = new_bout(opening, j, i, false);
                bouts[b++] = new_bout(opening, j, i, true);
            }
        play_bouts(hall, bouts, batch);
        for (const Bout *b = bouts; b < bouts + batch; b++)
            add_bout(&scores[MAX(b->sides[0], b->sides[1]) * n + MIN(b->sides[0], b->sides[1])],
                     known, b);
        free(bouts);
        done += batch;
        char *table = describe_field(hall->sides, scores, n, 2 * done / n, 2 * (games - done) / n);
        post_result(hall, table, done, games, "");
    }
    free(known.hashes);
    free(scores);
}

static void tournament_command(void) {
    static Field field;
    static Side sides[MAX_ENTRANTS];
    for (int i = 0; i < settings.operand_count; i++) read_entry(&field, settings.operands[i]);
    int n = field.count;
    if (n < 2)
        die("a tournament needs two players; a run's directory has more than one with --keep");
    if (settings.games % 2) die("--games must be even: each opening is played with both colours");
    if ((double)n * (n - 1) / 2 * settings.games > MAX_BOUTS)
        die("a tournament has at most %d games in all; lower --games", MAX_BOUTS);
    int boards = MIN((n - 1) * settings.games, 2 * (LARGEST_BATCH / n + n));
    for (int i = 0; i < n; i++) {
        Entrant e = field.entrants[i];
        Search search = e.rollouts ? judging_search(e.rollouts, true) : usual_search();
        search.cpuct = usual_cpuct(e.player);
        make_side(sides, i, e.player, search, boards);
        sides[i].name = e.name;
    }
    Hall hall = open_hall(sides, n);
    play_rounds(&hall, n * (n - 1));
    close_hall(&hall);
}
