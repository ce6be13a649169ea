// What the CPU's half of device.h asks of the system. tests/test_build.py gives the arguments.
#include "../support/device.h"

enum { BLOCKS = 1000 };

KERNEL void count_visits(int *visits) { visits[blockIdx.x]++; }

#if defined(_OPENMP) && !ON_GPU
// Sleeping stands for a thread that has lost its core.
KERNEL void note_team(int *size, bool stalls) {
    if (blockIdx.x) return;
    *size = omp_get_num_threads();
    if (stalls) usleep(100000);
}

static void print_teams(void) {
    int size = 0;
    LAUNCH(note_team, 2, 1, 0, &size, true);
    printf("%d", size);
    LAUNCH(note_team, 2, 1, 0, &size, false);
    printf(" %d", size);
    usleep(2100000);
    LAUNCH(note_team, 2, 1, 0, &size, false);
    printf(" %d\n", size);
}
#else
static void print_teams(void) { puts("no OpenMP"); }
#endif

int main(int argc, char **argv) {
    if (argc < 2) die("which test?");
    open_device();
    if (same(argv[1], "available")) printf("%zu\n", available_memory(argv[2]));
    if (same(argv[1], "teams")) print_teams();
    if (same(argv[1], "resident")) {
        int *there = ALLOCATE(int, 16 << 20, "");
        printf("%.0f\n", number_after("/proc/self", "status", "VmRSS:", 0));
        LAUNCH(count_visits, 1, 1, 0, there);
        printf("%.0f\n", number_after("/proc/self", "status", "VmRSS:", 0));
    }
    if (same(argv[1], "blocks")) {
        int *there = ALLOCATE(int, BLOCKS, "");
        for (int blocks = 0; blocks <= BLOCKS; blocks++) LAUNCH(count_visits, blocks, 1, 0, there);
        int *visits = FETCH(int, there, BLOCKS);
        for (int b = 0; b < BLOCKS; b++) printf("%d\n", visits[b]);
        free(visits);
    }
    return 0;
}
