// Every flag, declared once. The table below becomes the `settings` struct, the parser, the help
// and the settings that a run prints and saves. Like all of commands/, it follows azero.cu.
#pragma once
#include "../games.h"

// Who takes a flag; and whether it is part of a run's recipe, and if so whether --resume may change
// it.
enum {
    TRAIN = 1 << 0,
    EVAL = 1 << 1,
    PLAY = 1 << 2,
    ANALYZE = 1 << 3,
    ARENA = 1 << 4,
    GTP = 1 << 5,
    BENCH = 1 << 6,
    CHECK = 1 << 7,
    PERFT = 1 << 8,
    SAVED = 1 << 9,
    FIXED = 1 << 10,
    TOURNAMENT = 1 << 15,
    EXPORT = 1 << 16,
    MATCH = ARENA | TOURNAMENT,
    USE_NET = EVAL | PLAY | ANALYZE | GTP | BENCH,
    SEARCH = TRAIN | USE_NET | MATCH,
    JUDGE = EVAL | PLAY | ANALYZE | GTP | MATCH,
    RECIPE = TRAIN | SAVED,
};

enum { MAX_OPERANDS = 512 };
enum { MODEL_MLP, MODEL_CONV };
enum { UNVISITED_PARENT, UNVISITED_LOSS };
enum { LEVELS = 5 }; // in levels.h
#define BY_DEVICE(gpu, cpu) (ON_GPU ? (gpu) : (cpu))

// These defaults suit a game that gives none of its own: about a minute on an H100, or a few on two
// cores, with some millions of positions in the window.
enum {
    USUAL_GENERATIONS = CEIL_DIV(EXTENT <= 16   ? 600
                                 : EXTENT <= 49 ? 6400
                                 : EXTENT <= 81 ? 5400
                                                : 3600,
                                 MAX_PLIES),
    USUAL_WINDOW = CEIL_DIV(BY_DEVICE(80, 240), MAX_PLIES),
    // A result does not travel back across a chance move, so few are best. 8 was found by trial.
    USUAL_OPENING = MIN(MIN(EXTENT / 4, 8), MAX_PLIES),
};

// X(kind, field, names, default, lowest, highest, choices, who, help)
// clang-format off
#define FLAGS(X) \
    X(REAL, cpuct, "cpuct", 0.5, 0, 100, NULL, SEARCH | SAVED, \
      "how far search trusts the prior p over the values q, which lie in [0, 1]. With N a node's\n" \
      "visits and n a move's, it descends by the highest q + cpuct p sqrt(N) / (1 + n), and concludes\n" \
      "    pi = trust p / (alpha - q),  trust = cpuct sqrt(N) / (legal moves + N)\n" \
      "where alpha makes pi sum to 1") \
    X(REAL, noise, "noise", 0.25, 0, 1, NULL, SEARCH | SAVED, \
      "the share of the root's prior given to noise: p = (1 - noise) p + noise / legal moves,\n" \
      "unless --dirichlet gives it a shape") \
    X(INTEGER, rollouts, "rollouts|rollout", 32, 1, MAX_ROLLOUTS, NULL, SEARCH | SAVED, \
      "simulations for each move; 1 is the net alone") \
    X(CHOICE, search, "search", 0, 0, 0, "regularised|puct|gumbel", SEARCH | SAVED, \
      "what search concludes: the regularised policy pi above, or as in AlphaZero, PUCT's visits.\n" \
      "gumbel also shares out the root's rollouts by sequential halving") \
    X(INTEGER, games, "games|samples", BY_DEVICE(32768, 512), 1, 1 << 22, NULL, RECIPE | FIXED | MATCH | BENCH | CHECK, \
      "how many games: side by side in self-play, in all in a match or a check, and for each pair\n" \
      "in a tournament") \
    X(INTEGER, generations, "generations|generation", USUAL_GENERATIONS, 1, 1000000, NULL, RECIPE, \
      "length of the run; a generation is as many moves of every game as the longest game has") \
    X(REAL, minutes, "minutes", 0, 0, 100000, NULL, RECIPE | BENCH, \
      "if above 0, fit the run to the clock instead; such a run cannot be repeated exactly.\n" \
      "For bench, how long it first trains a net, if it is given none") \
    X(INTEGER, width, "width", BY_DEVICE(512, 128), 16, MAX_WIDTH, NULL, RECIPE | FIXED | BENCH, \
      "features in each hidden layer, or for conv in each of its cells: a multiple of 16") \
    X(INTEGER, depth, "depth", 4, 1, MAX_DEPTH, NULL, RECIPE | FIXED | BENCH, "hidden layers") \
    X(INTEGER, batchsize, "batchsize", BY_DEVICE(16384, 1024), 1, 1 << 20, NULL, RECIPE | BENCH, \
      "samples in each training step") \
    X(REAL, lr, "lr", 0.004, 0, 1000, NULL, RECIPE, "Adam's peak learning rate; Muon's is 6 times that, or for conv 3") \
    X(REAL, decay, "decay", 0.05, 0, 10, NULL, RECIPE, "weight decay: a step shrinks weights by rate x decay") \
    X(REAL, reuse, "reuse", 3, 0.01, 100, NULL, RECIPE, "how often the average sample is trained on") \
    X(INTEGER, window, "window", USUAL_WINDOW, 1, 1000, NULL, RECIPE | FIXED, \
      "generations that the replay window holds") \
    X(REAL, lambda, "lambda", 0.85, 0, 1, NULL, RECIPE, \
      "how far the value target follows the game (1) rather than the search (0).\n" \
      "At 1 it is the game's result and nothing else") \
    X(INTEGER, opening, "opening", USUAL_OPENING, 0, 1000, NULL, RECIPE | MATCH, \
      "opening plies that are random: 3 in 10 of them in self-play, all in the arena, which by\n" \
      "default takes more if too many openings would repeat") \
    X(INTEGER, sampled, "sampled", USUAL_OPENING, 0, 1000, NULL, RECIPE, \
      "plies for which self-play draws from the improved policy, before it takes the best move") \
    X(SWITCH, gate, "gate", 0, 0, 1, NULL, RECIPE, \
      "self-play with, and save, the last net that scored 55% in its match, not the newest") \
    X(INTEGER, seed, "seed", 1, 0, INT32_MAX, NULL, SEARCH | CHECK | SAVED | FIXED, "of all random numbers; a net's search draws them only for --dirichlet and --temperature") \
    X(REAL, restart, "restart", 0.8, 0, 0.95, NULL, RECIPE, \
      "the share of self-play's games that begin one random move from a position in the window.\n" \
      "Some must begin at the start, or all would drift to the end of the game") \
    X(REAL, resign, "resign", 0.04, 0, 0.5, NULL, RECIPE, \
      "while a value is this near to 0 or 1, each move of self-play has a 30% chance of ending the game") \
    X(CHOICE, model, "model", 0, 0, 0, "mlp|conv", RECIPE | FIXED | BENCH, \
      "a residual MLP, or a convolutional net, which has other defaults for most of these flags") \
    X(REAL, dirichlet, "dirichlet", 0, 0, 1000, NULL, SEARCH | SAVED, \
      "if above 0, each search draws the shares of --noise from a Dirichlet distribution with this\n" \
      "alpha: the lower it is, the fewer moves get most of the noise") \
    X(REAL, temperature, "temperature", 1, 0, 100, NULL, SEARCH | SAVED, \
      "moves are drawn in proportion to pi ^ (1 / temperature), in self-play for --sampled plies;\n" \
      "0 takes the best. With --search gumbel it scales the Gumbel noise instead") \
    X(REAL, explore, "explore", 0.01, 0, 1, NULL, RECIPE, "the chance of a random move after --opening") \
    X(CHOICE, unvisited, "unvisited", 0, 0, 0, "parent|loss", SEARCH | SAVED, \
      "the q of a move that has no visits: its parent's value, or as in AlphaZero, a loss") \
    X(INTEGER, proofs, "proofs", 1, 0, 1, NULL, SEARCH | SAVED, \
      "1 backs up proven wins, draws and losses; with 0, as in AlphaZero, they are only estimates.\n" \
      "Self-play learns no faster with them") \
    X(REAL, seconds, "seconds", 0, 0, 86400, NULL, JUDGE, \
      "if above 0, a time for each move. The search also ends at 65,535 rollouts, or at --rollouts") \
    X(INTEGER, leaves, "leaves", MAX_LEAVES, 1, MAX_LEAVES, NULL, JUDGE, \
      "the most leaves that a tree sends to the net at once; at most 1 for every 64 rollouts so far") \
    X(CHOICE, kernels, "kernels", 0, 0, 0, "fastest|plain|matmul|fused|fused8", SEARCH, \
      "nn.h as written, or with a fast matmul, or fused, or that with self-play in 8 bits;\n" \
      "by default the fastest that agrees with nn.h") \
    X(TEXT, out, "out", 0, 0, 0, NULL, TRAIN, "the run's directory; by default a new one in runs/") \
    X(SWITCH, resume, "resume", 0, 0, 1, NULL, TRAIN, "continue the run in --out, or else the newest in runs/") \
    X(TEXT, from, "from", 0, 0, 0, NULL, TRAIN, \
      "begin with this net's shape and weights; a convolutional one may be for another size of board") \
    X(INTEGER, keep, "keep", 0, 0, 1000000, NULL, TRAIN, \
      "also keep this many nets, spread evenly over the run, as net-GENERATION.safetensors") \
    X(TEXT, record, "record", 0, 0, 0, NULL, PLAY | MATCH, \
      "a file to add the games to: SGF if its name ends in .sgf, or else a line for each") \
    X(TEXT, sgf, "sgf", 0, 0, 0, NULL, PLAY | ANALYZE | PERFT, "start where this file's main line ends; MOVES go on from there") \
    X(TEXT, board, "board", 0, 0, 0, NULL, PLAY | ANALYZE | PERFT, \
      "start from this board: as drawn, or rows of X, O and . and then X or O for the side to move") \
    X(TEXT, net, "net", 0, 0, 0, NULL, USE_NET, \
      "a net file or a run's directory; by default the newest finished run, or the shipped net") \
    X(SWITCH, csv, "csv", 0, 0, 1, NULL, EVAL | ANALYZE | BENCH | MATCH, "print comma-separated values") \
    X(CHOICE, side, "side", 0, 0, 0, "first|second", PLAY | ARENA, \
      "whether you move first or second; in the arena A has both sides, unless this is given") \
    X(INTEGER, level, "level", 0, 0, LEVELS, NULL, PLAY, \
      "from 1, which a beginner can beat, to 5; with 0 the strength is that of --rollouts") \
    X(TEXT, dot, "dot", 0, 0, 0, NULL, ANALYZE, "a file to write the search tree to, for Graphviz") \
    X(SWITCH, trace, "trace", 0, 0, 1, NULL, ANALYZE, \
      "print each rollout's path, with the two terms of the rule that chose it; implies --leaves 1") \
    X(TEXT, openings, "openings", 0, 0, 0, NULL, ARENA, "a file of openings, one a line, in place of random ones") \
    X(INTEGER, rollouts_a, "rollouts-a", 600, 1, MAX_ROLLOUTS, NULL, ARENA, "--rollouts for A alone") \
    X(INTEGER, rollouts_b, "rollouts-b", 600, 1, MAX_ROLLOUTS, NULL, ARENA, "--rollouts for B alone") \
    X(REAL, cpuct_a, "cpuct-a", 0.5, 0, 100, NULL, ARENA, "--cpuct for A alone; the player 'rollout' has 1 unless told") \
    X(REAL, cpuct_b, "cpuct-b", 0.5, 0, 100, NULL, ARENA, "--cpuct for B alone, likewise") \
    X(REAL, timeout, "timeout", 60, 0.1, 86400, NULL, MATCH, "seconds that an outside engine may take to answer") \
    X(REAL, ceiling, "ceiling", 0, 0, 100000, NULL, BENCH, \
      "the device's best TFLOP/s; 0 times our matrix routine with nothing else to do") \
    X(SWITCH, global_pools, "global-pools", 0, 0, 1, NULL, SEARCH, \
      "keep trees in global memory even where they fit in shared memory") \
    X(INTEGER, shared_kb, "shared-kb", 1024, 16, 1024, NULL, SEARCH, \
      "use at most this much shared memory for a block, as a smaller card would")
// clang-format on

typedef enum { INTEGER, REAL, SWITCH, CHOICE, TEXT } FlagKind; // a CHOICE is stored by index
#define TYPE_INTEGER int
#define TYPE_REAL float
#define TYPE_SWITCH int
#define TYPE_CHOICE int
#define TYPE_TEXT const char *

#define AS_FIELD(kind, field, ...) TYPE_##kind field;
static struct {
    FLAGS(AS_FIELD)
    const char *program; // as the user would type it
    char *operands[MAX_OPERANDS];
    int operand_count;
} settings;

typedef struct {
    FlagKind kind;
    void *value;
    const char *names;
    double initial, lowest, highest;
    const char *choices;
    int who;
    const char *help;
    bool given; // on the command line
} Flag;

#define AS_ROW(kind, field, ...) {kind, &settings.field, __VA_ARGS__, false},
static Flag flag_table[] = {FLAGS(AS_ROW)};
#define EACH_FLAG(flag)                                                                            \
    for (Flag *flag = flag_table; flag < flag_table + LENGTH(flag_table); flag++)
#define NAME_OF(flag) (int)strcspn((flag)->names, "|"), (flag)->names // for "%.*s"

// Where `word` comes in "a|b|c", or -1.
static int index_in(const char *list, const char *word, size_t length) {
    for (int index = 0; *list; index++) {
        size_t size = strcspn(list, "|");
        if (size == length && !strncasecmp(list, word, length)) return index;
        list += size + (list[size] == '|');
    }
    return -1;
}

static bool was_given(const void *value) {
    EACH_FLAG(flag)
        if (flag->value == value) return flag->given;
    return false;
}

// The flag's value as it would be typed. The caller frees it.
static char *value_text(const Flag *flag) {
    if (flag->kind == TEXT) return format("%s", *(char **)flag->value ? *(char **)flag->value : "");
    if (flag->kind == REAL) { // short if that reads back the same
        float value = *(float *)flag->value;
        char brief[32];
        snprintf(brief, sizeof brief, "%g", value);
        return format("%.*g", strtof(brief, NULL) == value ? 6 : 9, value);
    }
    if (flag->kind != CHOICE) return format("%d", *(int *)flag->value);
    const char *choice = flag->choices;
    for (int i = 0; i < *(int *)flag->value; i++) choice = strchr(choice, '|') + 1;
    return format("%.*s", (int)strcspn(choice, "|"), choice);
}

static void set_number(const Flag *flag, double number) {
    if (flag->kind == REAL)
        *(float *)flag->value = (float)number;
    else
        *(int *)flag->value = (int)number;
}

static void set_flag(const Flag *flag, const char *text) {
    if (flag->kind == TEXT) {
        if (!*text)
            die("--%.*s needs a %s", NAME_OF(flag),
                flag->value == &settings.board ? "board" : "path");
        *(const char **)flag->value = text;
    } else if (flag->choices) {
        int index = index_in(flag->choices, text, strlen(text));
        if (index < 0) die("--%.*s takes one of %s, not '%s'", NAME_OF(flag), flag->choices, text);
        set_number(flag, index);
    } else {
        char *end;
        double number = strtod(text, &end);
        bool plain = *text && !*end && !text[strspn(text, "0123456789.eE+-")];
        if (!plain || number < flag->lowest || number > flag->highest ||
            (flag->kind != REAL && number != floor(number)))
            die("--%.*s takes a %snumber from %.10g to %.10g, not '%s'", NAME_OF(flag),
                flag->kind == REAL ? "" : "whole ", flag->lowest, flag->highest, text);
        set_number(flag, number);
    }
}

// The flags that `who` takes, as "--name --name", or with their values as "--name=value".
static char *list_flags(int who, bool with_values) {
    char *list = format("%s", "");
    EACH_FLAG(flag) {
        bool overruled =
            with_values && flag->value == &settings.generations && settings.minutes > 0;
        if (!(flag->who & who) || overruled) continue;
        char *value = value_text(flag);
        char *longer = format("%s%s--%.*s%s%s", list, *list ? " " : "", NAME_OF(flag),
                              with_values ? "=" : "", with_values ? value : "");
        free(value);
        free(list);
        list = longer;
    }
    return list;
}

// Reads "--name" or "--name=value".
static Flag *find_flag(const char *word, int who) {
    size_t length = strcspn(word, "=");
    EACH_FLAG(flag)
        if (flag->who & who && !strncmp(word, "--", 2) &&
            index_in(flag->names, word + 2, length - 2) >= 0)
            return flag;
    char *list = list_flags(who, false);
    die("there is no flag %.*s here; this command takes %s", (int)length, word,
        *list ? list : "none");
}

// Applies "--name=value --name=value" under what the user typed. Saved settings are `binding`:
// the user may repeat a FIXED one but not change it.
static void apply_settings(const char *text, bool binding) {
    char *words = format("%s", text);
    char *rest;
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        Flag *flag = find_flag(word, SAVED);
        const char *value = strchr(word, '=');
        if (!value) die("the setting '%s' should read --name=value", word);
        char *typed = value_text(flag);
        if (binding && flag->given && flag->who & FIXED && !same(typed, value + 1))
            die("--%.*s cannot change in a resumed run: it is %s", NAME_OF(flag), value + 1);
        if (!flag->given) set_flag(flag, value + 1);
        free(typed);
    }
    free(words);
}

static void reset_flags(void) {
    EACH_FLAG(flag)
        if (flag->kind != TEXT) set_number(flag, flag->initial);
}

static void parse_flags(int count, char **words, int who) {
    for (int i = 0; i < count; i++) {
        if (words[i][0] != '-' || !(words[i][1] == '-' || isalpha((unsigned char)words[i][1]))) {
            if (settings.operand_count == LENGTH(settings.operands))
                die("more than %d arguments; put a list of moves in quotes",
                    LENGTH(settings.operands));
            settings.operands[settings.operand_count++] = words[i];
            continue;
        }
        Flag *flag = find_flag(words[i], who);
        const char *value = strchr(words[i], '=');
        bool dashes = flag->value == &settings.board; // may be empty cells
        bool follows = i + 1 < count && (dashes || strncmp(words[i + 1], "--", 2) != 0);
        if (!value && flag->kind != SWITCH && !follows) die("%s needs a value", words[i]);
        set_flag(flag, value ? value + 1 : flag->kind == SWITCH ? "1" : words[++i]);
        flag->given = true;
    }
}

static void print_flag_help(int who) {
    EACH_FLAG(flag) {
        if (!(flag->who & who)) continue;
        char *value = value_text(flag);
        printf("  --%.*s", NAME_OF(flag));
        if (flag->kind == TEXT) printf(flag->value == &settings.board ? " TEXT" : " PATH");
        if (flag->choices) printf(" %s (default %s)", flag->choices, value);
        if (flag->kind == INTEGER || flag->kind == REAL)
            printf(" %.10g to %.10g (default %s)", flag->lowest, flag->highest, value);
        if (strchr(flag->names, '|')) printf(", or --%s", strchr(flag->names, '|') + 1);
        printf("\n      ");
        for (const char *c = flag->help; *c; c++) printf(*c == '\n' ? "%c      " : "%c", *c);
        printf("\n");
        free(value);
    }
}
