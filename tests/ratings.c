// Fits ratings to simulated games between players of known strength. For each kind of tournament it
// prints how often the intervals hold the truth, and the mean fitted and true Elo of the strongest.
#include "../support/ratings.h"

enum { PLAYERS = 8, TRIALS = 400 };

// Up to `drawn` of the games are draws, taken equally from both sides: the expected score is kept.
static void simulate(Meeting *met, double gap, int games, double drawn) {
    memset(met, 0, sizeof(Meeting) * PLAYERS * PLAYERS);
    EACH_PAIR(i, j, PLAYERS) {
        double score = 1 / (1 + pow(10, (j - i) * gap / 400));
        double draw = drawn * 4 * score * (1 - score);
        for (int game = 0; game < games; game++) {
            double luck = drand48();
            if (luck < draw)
                met[j * PLAYERS + i].draws = ++met[i * PLAYERS + j].draws;
            else
                met[luck < score + draw / 2 ? i * PLAYERS + j : j * PLAYERS + i].wins++;
        }
    }
}

int main(void) {
    const struct {
        double gap;
        int games;
        double drawn;
    } kinds[] = {{50, 100, 0}, {50, 100, 0.5}, {150, 10, 0.2}, {400, 40, 0.2}, {1000, 20, 0}};
    srand48(1);
    puts("gap,covered,fitted,true");
    for (int k = 0; k < LENGTH(kinds); k++) {
        double covered = 0;
        double strongest = 0;
        for (int trial = 0; trial < TRIALS; trial++) {
            Meeting met[PLAYERS * PLAYERS];
            Rating r[PLAYERS];
            simulate(met, kinds[k].gap, kinds[k].games, kinds[k].drawn);
            fit_ratings(met, PLAYERS, r);
            for (int i = 1; i < PLAYERS; i++)
                covered += r[i].low <= i * kinds[k].gap && i * kinds[k].gap <= r[i].high;
            strongest += r[PLAYERS - 1].elo;
        }
        printf("%g,%.3f,%.0f,%g\n", kinds[k].gap, covered / TRIALS / (PLAYERS - 1),
               strongest / TRIALS, kinds[k].gap * (PLAYERS - 1));
    }
    return 0;
}
