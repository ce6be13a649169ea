// ON_EVERY_CORE(count, statement) runs the statement for each `job` from 0 to count - 1, and
// shares the jobs out among the cores. The statement may read local variables, but not write them,
// and may reach a local array only through a pointer.
#pragma once
#include "base.h"

#if defined(_OPENMP) // ----------------------------------------------------------------------------
#include <omp.h>

static inline int count_cores(void) { return omp_get_max_threads(); }

// OpenMP's threads wait for each other after every loop, so on a busy machine they all wait for
// whichever has lost its core. When a team has taken longer than one thread would have, one thread
// goes on alone for twenty times the loss, and then the team gets another try.
static struct {
    double lost, alone_until; // seconds
} team;

static inline void judge_team(double began, double worked) {
    double ended = now();
    team.lost = MAX(team.lost + (ended - began) - worked, -0.1); // old gains excuse only a hiccup
    if (team.lost < 0.01) return;
    team.alone_until = ended + MIN(20 * team.lost, 2);
    team.lost = 0;
}

static inline double thread_seconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

#define ON_EVERY_CORE(count, ...)                                                                  \
    do {                                                                                           \
        int jobs = (count);                                                                        \
        double team_began = now();                                                                 \
        double team_worked = 0;                                                                    \
        bool together = jobs > 1 && count_cores() > 1 && team_began >= team.alone_until;           \
        _Pragma("omp parallel if (together) reduction(+ : team_worked)") {                         \
            if (together) team_worked -= thread_seconds();                                         \
            _Pragma("omp for schedule(guided) nowait") for (int job = 0; job < jobs; job++) {      \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
            if (together) team_worked += thread_seconds();                                         \
        }                                                                                          \
        if (together) judge_team(team_began, team_worked);                                         \
    } while (0)

#elif defined(__BLOCKS__) // Apple's compiler has no OpenMP, but its C has closures ----------------
#include <dispatch/dispatch.h>

static inline int count_cores(void) {
    const char *text = getenv("OMP_NUM_THREADS");
    long wanted = text ? strtol(text, NULL, 10) : 0;
    return (int)(wanted > 0 ? wanted : sysconf(_SC_NPROCESSORS_ONLN));
}

static inline void share_out(int jobs, void (^run)(int)) {
    _Atomic int taken = 0;
    _Atomic int *next = &taken; // a closure gets copies of the variables around it
    dispatch_apply(MIN(jobs, count_cores()), DISPATCH_APPLY_AUTO, ^(size_t core) {
      for (int job; (job = (*next)++) < jobs;) run(job);
    });
}
#define ON_EVERY_CORE(count, ...)                                                                  \
    share_out(count, ^(int job) {                                                                  \
      __VA_ARGS__;                                                                                 \
    })

#else // -------------------------------------------------------------------------------------------

static inline int count_cores(void) { return 1; }
#define ON_EVERY_CORE(count, ...)                                                                  \
    for (int job = 0, jobs = (count); job < jobs; job++) {                                         \
        __VA_ARGS__;                                                                               \
    }

#endif
