// The table of commands, and the way from the command line to one of them.
#pragma once
#include "check.h"
#if !defined(__clang__) && !ON_GPU && defined(__OPTIMIZE__)
#pragma GCC optimize("O1") // the rest is plumbing, and a quick rebuild is worth more than its speed
#endif
#include "analyze.h"
#include "arena.h"
#include "bench.h"
#include "eval.h"
#include "export.h"
#include "gtp.h"
#include "play.h"
#include "tournament.h"
#include "train.h"

// The convolutional net costs far more for each position, and learns far more from it.
#define CONV_DEFAULTS                                                                              \
    BY_DEVICE("--width=64 --depth=10 --games=4096 --rollouts=16 --batchsize=2048 --lr=0.004 "      \
              "--decay=0.05 --reuse=3 --cpuct=0.25",                                               \
              "--width=32 --depth=4 --games=64 --rollouts=8 --batchsize=128 --lr=0.008 "           \
              "--decay=0.05 --reuse=4 --cpuct=0.25")

// A width of 128 or more without a model speaks of the MLP, even in a game whose default is conv:
// that is how release 1.1 asks for one, and as channels it would cost four times the usual or more.
static void settle_model(void) {
    if (was_given(&settings.width) && settings.width >= 128) apply_settings("--model=mlp", false);
    if (settings.from) adopt_shape();
    if (settings.model != MODEL_CONV) return;
    char *defaults = format("%s --window=%d --generations=%d", CONV_DEFAULTS,
                            CEIL_DIV(300, MAX_PLIES), CEIL_DIV(BY_DEVICE(4000, 3000), MAX_PLIES));
    apply_settings(defaults, false);
    free(defaults);
}

typedef struct {
    const char *name, *operands;
    int fewest, most; // operands
    int who;          // its bit in the table of flags
    const char *defaults;
    void (*run)(void);
    const char *help;
} Command;

static const Command commands[] = {
    {"train", "", 0, 0, TRAIN, "--proofs=0", train_command,
     "learn the game from nothing (the default)"},
    {"eval", " [FILE...]", 0, 64, EVAL, JUDGING, eval_command,
     "mistake rates on labelled positions"},
    {"play", " [MOVES]", 0, 64, PLAY, JUDGING, play_command, "play against the net"},
    {"analyze", " [MOVES]", 0, 64, ANALYZE, JUDGING, analyze_command,
     "prior, visits and value of each move"},
    {"arena", " A B", 2, 2, ARENA, JUDGING " --games=100 --opening=2", arena_command,
     "a match; a player is a net, random, rollout or gtp:COMMAND"},
    {"tournament", " PLAYER...", 1, MAX_OPERANDS, TOURNAMENT, JUDGING " --games=100 --opening=2",
     tournament_command, "everyone against everyone, in Elo above the first"},
    {"gtp", "", 0, 0, GTP, JUDGING, gtp_command, "act as an engine, in the Go Text Protocol"},
    {"export", " RUN FILE.npy", 2, 2, EXPORT, "", export_command,
     "write a run's replay window for NumPy"},
    {"perft", " DEPTH [MOVES]", 1, 64, PERFT, "", perft_command,
     "count the move sequences of that length"},
    {"check", "", 0, 0, CHECK, MAX_PLIES > 200 ? "--games=200" : "--games=2000", check_command,
     "test the game against the contract in games.h"},
    {"bench", "", 0, 0, BENCH, "--rollouts=64 --minutes=0.05 --proofs=0", bench_command,
     "measure speed"},
};

static void print_help(const Command *command, bool overview) {
    if (overview) {
        printf("usage: %s [COMMAND] [flags]\n\n", settings.program);
        for (const Command *c = commands; c < commands + LENGTH(commands); c++)
            printf("  %s%-*s%s\n", c->name, 22 - (int)strlen(c->name), c->operands, c->help);
        printf("  %-22s%s\n", "solve",
               "label Connect 4 positions exactly (through run.sh, or azero-solve)");
        printf("  %-22s%s\n", "sweep", "train a grid of settings (through run.sh, or azero-sweep)");
        printf("\nCOMMAND --help lists the flags of a command. Those of train:\n\n");
    } else {
        printf("usage: %s %s%s [flags]\n%s\n\n", settings.program, command->name, command->operands,
               command->help);
    }
    print_flag_help(command->who);
}

#ifndef TESTING
// These would change nothing, and the result would pass for their effect.
static void refuse_idle_flags(int who) {
    if (who & JUDGE && settings.dirichlet > 0 && !was_given(&settings.noise))
        die("--dirichlet shapes the noise, and here there is none; add --noise, such as 0.25");
    if (who & (EVAL | ANALYZE) && settings.temperature > 0 && settings.search != GUMBEL)
        die("this command takes the best move, so --temperature needs --search gumbel");
    if (settings.openings && was_given(&settings.opening))
        die("--opening and --openings both give the openings; give one");
}

int main(int argc, char **argv) {
    settings.program = getenv("AZERO_COMMAND") ? getenv("AZERO_COMMAND") : argv[0]; // see run.sh
    bool named = argc > 1 && argv[1][0] != '-' && !same(argv[1], "help");
    const Command *command = commands;
    while (named && !same(command->name, argv[1]))
        if (++command == commands + LENGTH(commands))
            die("there is no command '%s'; there are train, eval, play, analyze, arena, tournament, gtp, export, perft, check, bench, solve and sweep",
                argv[1]);

    reset_flags();
    if (command->who & (TRAIN | BENCH))
        apply_settings(BY_DEVICE(GPU_DEFAULTS, CPU_DEFAULTS), false);
    apply_settings(command->defaults, false);
    int words = 0; // those that do not ask for help, moved to the front
    for (int i = 1 + named; i < argc; i++)
        if (index_in("--help|-h|help", argv[i], strlen(argv[i])) < 0) argv[words++] = argv[i];
    parse_flags(words, argv, command->who);
    if (command->who & (TRAIN | BENCH)) settle_model();
    if (words < argc - 1 - named) {
        print_help(command, !named);
        return 0;
    }
    if (settings.operand_count < command->fewest)
        die("usage: %s %s%s [flags]", settings.program, command->name, command->operands);
    if (settings.operand_count > command->most)
        die("%s does not take '%s'; flags begin with --", command->name,
            settings.operands[command->most]);
    refuse_idle_flags(command->who);

    if (command->who & SEARCH) {
        open_device();
        device.shared_bytes = MIN(device.shared_bytes, (size_t)settings.shared_kb << 10);
    }
    command->run();
    if (command->who != TRAIN && (fflush(stdout) || ferror(stdout)))
        die("cannot write the output: %s", strerror(errno));
    return 0;
}
#endif
