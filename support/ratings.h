// Ratings of n players, fitted to all their games together. In the model of Bradley and Terry, i's
// expected score against j is 1 / (1 + exp(r[j] - r[i])). Player 0 is held at 0.
#pragma once
#include "base.h"

typedef struct {
    double wins, draws; // of one player against another
} Meeting;

typedef struct {
    double elo, low, high; // with its 95% interval
} Rating;

#define EACH_PAIR(i, j, n)                                                                         \
    for (int i = 0; i < (n); i++)                                                                  \
        for (int j = 0; j < i; j++)

// Gauss-Jordan elimination in place, of all but row and column 0, which become 0. The matrix is
// positive definite, so any pivot will do.
static inline void invert_rest(double *m, int n) {
    for (int i = 0; i < n; i++) m[i] = m[i * n] = 0;
    for (int k = 1; k < n; k++) {
        double pivot = m[k * n + k];
        m[k * n + k] = 1;
        for (int j = 1; j < n; j++) m[k * n + j] /= pivot;
        for (int i = 1; i < n; i++) {
            if (i == k) continue;
            double factor = m[i * n + k];
            m[i * n + k] = 0;
            for (int j = 1; j < n; j++) m[i * n + j] -= factor * m[k * n + j];
        }
    }
}

typedef struct {
    double surprise; // i's points, less those expected
    double weight;   // their variance, if there were no draws
    double imagined; // games
} Pairing;

// `c` is the inverse of the information matrix. To keep whitewashes finite, each pair gets a share
// of an imagined draw: its *leverage*, which also removes the fit's bias (Firth 1993).
static inline Pairing pairing(const Meeting *met, const double *r, const double *c, int n, int i,
                              int j) {
    Meeting m = met[i * n + j];
    double games = m.wins + m.draws + met[j * n + i].wins;
    double p = 1 / (1 + exp(r[j] - r[i]));
    double weight = games * p / (1 + exp(r[i] - r[j]));
    double imagined = weight * (c[i * n + i] + c[j * n + j] - 2 * c[i * n + j]);
    return (Pairing){m.wins + (m.draws + imagined) / 2 - (games + imagined) * p, weight, imagined};
}

// One step of Newton's method, which also renews c. Returns how far the ratings wanted to move.
static inline double improve_ratings(const Meeting *met, double *r, double *c, int n) {
    double *information = NEW(double, (size_t)n *n);
    double *step = NEW(double, n);
    EACH_PAIR(i, j, n) {
        double weight = pairing(met, r, c, n, i, j).weight;
        information[i * n + j] = information[j * n + i] = -weight;
        information[i * n + i] += weight;
        information[j * n + j] += weight;
    }
    invert_rest(information, n);
    memcpy(c, information, sizeof(double) * n * n);
    EACH_PAIR(i, j, n) {
        double surprise = pairing(met, r, c, n, i, j).surprise;
        for (int k = 0; k < n; k++) step[k] += surprise * (c[i * n + k] - c[j * n + k]);
    }
    double longest = 0;
    for (int k = 0; k < n; k++) longest = fmax(longest, fabs(step[k]));
    for (int k = 0; k < n; k++) r[k] += step[k] / (2 + longest); // full steps can overshoot
    free(information);
    free(step);
    return longest;
}

// Marks all whom player i took points from, and whom they did, and so on; or the reverse.
static inline void follow_points(const Meeting *met, int n, int i, bool reverse, bool *marks) {
    marks[i] = true;
    for (int j = 0; j < n; j++) {
        Meeting m = met[reverse ? j * n + i : i * n + j];
        if (!marks[j] && m.wins + m.draws > 0) follow_points(met, n, j, reverse, marks);
    }
}

// `met` is (n, n), and every pair has played. Draws narrow the intervals. A rating has no upper
// bound unless a chain of points leads to it from player 0, and no lower one unless one leads back.
static inline void fit_ratings(const Meeting *met, int n, Rating *ratings) {
    double *r = NEW(double, n);
    double *c = NEW(double, (size_t)n *n);
    double *variance = NEW(double, n);
    bool *capped = NEW(bool, n);
    bool *floored = NEW(bool, n);
    for (int round = 0; round < 1000 && improve_ratings(met, r, c, n) > 1e-4;) round++;
    EACH_PAIR(i, j, n) {
        Pairing p = pairing(met, r, c, n, i, j);
        double noise = fmax(p.weight - met[i * n + j].draws / 4, fmin(p.weight, p.imagined / 4));
        for (int k = 0; k < n; k++) variance[k] += noise * pow(c[i * n + k] - c[j * n + k], 2);
    }
    follow_points(met, n, 0, false, capped);
    follow_points(met, n, 0, true, floored);
    for (int k = 0; k < n; k++) {
        double elo = 400 / log(10) * r[k];
        double margin = 400 / log(10) * 1.96 * sqrt(variance[k]);
        ratings[k] = (Rating){elo, floored[k] ? elo - margin : -INFINITY,
                              capped[k] ? elo + margin : INFINITY};
    }
    free(r);
    free(c);
    free(variance);
    free(capped);
    free(floored);
}
