// azero as the page sees it. worker.js writes a request, calls `begin`, and then `go_on` until
// it returns false or a newer request comes. The answers are lines of JSON on standard output, and
// a refusal is `die`, as on the command line. One instance of this program serves one net.
#define NO_COMMANDS
#include "../azero.cu"
#include "../commands/levels.h"
#include "../commands/positions.h"

#define EXPORTED(name) __attribute__((export_name(#name))) name

bool is_quick_to_solve(const Move *moves, int plies); // in exact.c
int exact_value(const Move *moves, int plies, int move);

// One core learns most from a small net, few games and few rollouts.
#define SMALL                                                                                      \
    "--model=mlp --width=64 --depth=3 --games=128 --rollouts=20 --batchsize=256 --lr=0.008"
#ifdef GAME_tictactoe // good play soon keeps to a few positions, and the exam has them all
#define RECIPE_OF_PAGE SMALL " --depth=2 --games=64 --batchsize=128 --explore=0.2"
#else
#define RECIPE_OF_PAGE SMALL
#endif

static struct {
    Record record;
    Player player;
    int done;  // rollouts; or in training, reports
    Bits left; // the moves that are still to be solved
    Run run;
    Exam exam;
    Player examiner;
    int64_t reported_updates;
} job;

// ==== JSON ======================================================================================

static const char *const results[] = {"", "loss", "draw", "win"};

static const char *comma(int index) { return index ? "," : ""; }

static Bits all_stones(Position p) { return either(stones_of(p, 0), stones_of(p, 1)); }

// Opens an object with the move's name and the cell, as drawn, where its stone lands; or -1.
static void open_move(int index, Position p, int move) {
    char name[NAME_SIZE];
    move_name(p, move, name);
    Bits fresh = without(all_stones(play(p, move)), all_stones(p));
    printf("%s{\"name\":\"%s\",\"cell\":%d", comma(index), name, any(fresh) ? last(fresh) : -1);
}

static void print_stones(Position p) {
    printf("\"stones\":\"");
    for (int cell = 0; cell < CELLS; cell++)
        putchar(stone_symbol(stones_of(p, 0), stones_of(p, 1), 0, cell));
    printf("\",");
}

// What the search would conclude if it stopped now: the columns of `analyze`.
static void print_opinion(const Player *player) {
    if (overflowed(player)) die(OVERFLOW_MESSAGE);
    Tree tree = tree_of(player->forest, 0);
    Position p = tree.root->position;
    Sample sample;
    Survey s;
    conclude(tree, player->search, &sample);
    survey(tree, player->search, &s);
    printf("\"rollouts\":%d,\"value\":%.4f,\"moves\":[", tree.nodes->visits, sample.value);
    for (int move = 0, listed = 0; move < MOVES; move++) {
        if (!has(legal_moves(p), move)) continue;
        open_move(listed++, p, move);
        printf(",\"prior\":%.4f,\"visits\":%.0f,\"value\":%.4f,\"policy\":%.4f,\"proof\":\"%s\","
               "\"chosen\":%d}",
               s.p[move], s.n[move], s.q[move], fraction(sample.policy[move]),
               results[s.proof[move].result], move == tree.root->choice);
    }
    printf("]");
}

// ==== The rules =================================================================================

static bool describe(void) {
    Position p = start();
    printf("{\"rows\":%d,\"columns\":%d,\"levels\":[", ROWS, COLUMNS);
    for (int i = 0; i < LEVELS; i++) printf("%s\"%s\"", comma(i), levels[i].name);
    printf("],\"names\":[");
    for (int move = 0; move < MOVES; move++) {
        char name[NAME_SIZE];
        move_name(p, move, name);
        printf("%s\"%s\"", comma(move), name);
    }
    printf("],\"history\":[");
    for (; p.ply < job.record.position.ply; p = play(p, job.record.moves[p.ply])) {
        open_move(p.ply, p, job.record.moves[p.ply]);
        printf(",\"mover\":%d,\"forced\":%d}", mover(p), must_pass(p));
    }
    printf("],\"legal\":[");
    bool open = outcome(p) == OPEN;
    for (int move = 0, listed = 0; move < MOVES && open; move++) {
        if (!has(legal_moves(p), move)) continue;
        open_move(listed++, p, move);
        printf("}");
    }
    printf("],");
    print_stones(p);
#ifdef GO
    printf("\"lead\":%g,", mover(p) ? -lead(p) : lead(p));
#endif
    printf("\"mover\":%d,\"forced\":%d,\"winner\":%d,\"solvable\":%d}\n", mover(p), must_pass(p),
           open ? -1 : winning_side(p), open && is_quick_to_solve(job.record.moves, p.ply));
    return false;
}

static bool solve_a_move(void) {
    Position p = job.record.position;
    int move = last(job.left);
    int value = exact_value(job.record.moves, p.ply, move);
    open_move(0, p, move);
    printf(",\"result\":\"%s\"}\n", results[DRAW + value]);
    job.left = without(job.left, only(move));
    return any(job.left);
}

// ==== Searching =================================================================================

static Net net;

static bool describe_net_file(void) {
    printf("{\"width\":%d,\"depth\":%d,\"conv\":%d,\"weights\":%d}\n", net.shape.width,
           net.shape.depth, net.shape.conv, net.size);
    return false;
}

static void prepare_search(void) {
    job.player = new_player(net, usual_search(), 1);
    job.player.forest.roots->position = job.record.position;
    begin_search(&job.player, 1);
}

static bool reply(void) {
    Position p = job.record.position;
    open_move(0, p, move_at_level(&job.player, levels[MAX(settings.level, 1) - 1], p));
    puts("}");
    return false;
}

// The waves of `think`, for as long as a frame or two of the screen.
static bool search_a_while(void) {
    Search search = job.player.search;
    double until = now() + 0.04;
    do {
        int size = wave_size(search, job.done);
        send_wave(&job.player, 1, job.done, size);
        finish_wave(&job.player, 1, job.done, size);
        job.done += size;
    } while (job.done < search.rollouts && now() < until);
    printf("{");
    print_opinion(&job.player);
    puts("}");
    return job.done < search.rollouts;
}

static void print_option(int index, Position p, Node node, Node child, bool chosen) {
    Search search = job.player.search;
    Proof proof = one_ply_earlier(child.proof, node.mover, child.mover);
    open_move(index, p, child.move);
    printf(",\"q\":%.4f,\"p\":%.4f,\"n\":%d,\"u\":%.4f,\"proof\":\"%s\",\"chosen\":%d}",
           child.visits ? move_value(node, child) : unvisited_value(search, node),
           fraction(child.prior), child.visits,
           curiosity(search, node.visits, child.prior, child.visits), results[proof.result],
           chosen);
}

// Each choice on the way down to node n, with all that choose_child weighed.
static Position print_choices(Tree tree, int n) {
    if (n == 0) return tree.root->position;
    Node child = *node_at(tree, n);
    Node node = *node_at(tree, child.parent);
    Position p = print_choices(tree, child.parent);
    printf("%s{\"node\":%d,\"mover\":%d,\"visits\":%d,\"options\":[", comma(child.parent), n,
           node.mover, node.visits);
    for (int c = node.child; c; c = node_at(tree, c)->sibling)
        print_option(c != node.child, p, node, *node_at(tree, c), c == n);
    if (child.visits && node.next_prior)
        print_option(1, p, node, (Node){.prior = node.next_prior, .move = node.next_move}, false);
    printf("]}");
    return play(p, child.move);
}

// Values are for the player at the root.
static void print_node(Tree tree, int n, Position p) {
    Node node = *node_at(tree, n);
    printf("\"node\":%d,\"visits\":%d,\"value\":%.4f,\"proven\":%d,\"children\":[", n, node.visits,
           seen_by(tree.nodes->mover, node.mover, node.value), node.proof.result != OPEN);
    for (int move = 0, listed = 0; move < MOVES; move++) {
        int c = child_by_move(tree, n, move);
        if (!c) continue;
        open_move(listed++, p, move);
        printf(",");
        print_node(tree, c, play(p, move));
        printf("}");
    }
    printf("]");
}

static bool trace_a_rollout(void) {
    Tree tree = tree_of(job.player.forest, 0);
    send_wave(&job.player, 1, job.done, 1);
    int leaf = job.player.forest.leaves[0];
    printf("{\"choices\":[");
    Position p = print_choices(tree, leaf);
    finish_wave(&job.player, 1, job.done++, 1);
    Node node = *node_at(tree, leaf);
    printf("],\"leaf\":%.4f,\"proven\":%d,", seen_by(tree.nodes->mover, node.mover, node.value),
           node.proof.result != OPEN);
    print_stones(p);
    printf("\"tree\":{\"name\":\"\",");
    print_node(tree, 0, tree.root->position);
    printf("}}\n");
    return job.done < job.player.search.rollouts;
}

// ==== Training ==================================================================================

enum { REPORTS = 40 };

// The operands are files of labelled positions.
static void prepare_training(void) {
    const char *why;
    for (int i = 0; i < settings.operand_count; i++) read_exam(&job.exam, settings.operands[i]);
    job.run = new_run(recipe_from_flags(choose_rung(shape_from_flags(), true, &why)));
    job.examiner = new_judge(job.run.net, net_alone(), job.exam.count);
    job.player = new_player(job.run.net, net_alone(), 1);
}

// A point on each curve, the net's priors in the request's position, and the net as a file.
static void report(void) {
    Run *run = &job.run;
    double samples = (double)(run->updates - job.reported_updates) * settings.batchsize;
    Loss loss = {0, 0};
    for (int i = 0; i < settings.batchsize; i++) {
        loss.policy += run->trainer.losses[i].policy;
        loss.value += run->trainer.losses[i].value;
    }
    clear(run->trainer.losses, settings.batchsize * sizeof(Loss));
    job.reported_updates = run->updates;
    int games = 0;
    for (int g = 0; g < settings.games; g++) games += run->self_play.tallies[g].games;

    printf("{\"seconds\":%.2f,\"games\":%d,\"elo\":%.0f,", run->seconds, games, run->elo);
    if (samples > 0)
        printf("\"policy_loss\":%.4f,\"value_loss\":%.4f,", loss.policy / samples,
               loss.value / samples);
    if (job.exam.count)
        printf("\"mistakes\":%.2f,",
               100.0 * count_mistakes(&job.examiner, &job.exam) / job.exam.count);
    move_for(&job.player, job.record.position, 0);
    print_opinion(&job.player);
    save_net(&run->net, settings.net, progress(run) >= 1, NULL);
    puts("}");
}

static bool train_a_turn(void) {
    if (job.done) advance(&job.run);
    if (overflowed(&job.run.player)) die("training diverged");
    double done = progress(&job.run);
    if (done * REPORTS >= job.done || done >= 1) {
        report();
        job.done = (int)(done * REPORTS) + 1;
    }
    return done < 1;
}

// ==== Requests ==================================================================================

typedef struct {
    const char *name, *defaults;
    bool needs_net, needs_open_game;
    void (*prepare)(void);
    bool (*step)(void);
} Task;

static const Task tasks[] = {
    {"describe", "", false, false, NULL, describe},
    {"solve", "", false, true, NULL, solve_a_move},
    {"open", "", true, false, NULL, describe_net_file},
    {"reply", JUDGING, true, true, prepare_search, reply},
    {"search", JUDGING, true, true, prepare_search, search_a_while},
    {"trace", JUDGING, true, true, prepare_search, trace_a_rollout},
    {"train", RECIPE_OF_PAGE, false, true, prepare_training, train_a_turn},
};
static const Task *task;

// Words, each with a 0 after it: the task, the moves so far, and then flags and operands.
static char request[1 << 16];

char *EXPORTED(make_room)(int bytes) {
    if (bytes > LENGTH(request)) die("that is too long to be a game");
    return request;
}

void EXPORTED(begin)(int count) {
    static const Held *mark;
    char *words[32] = {request};
    assert(count >= 2 && count <= LENGTH(words));
    for (int i = 1; i < count; i++) words[i] = strchr(words[i - 1], 0) + 1;
    for (task = tasks; !same(task->name, words[0]);) task++;
    if (!device.processors) {
        open_device();
        device.memory = 1 << 30;
        prepare_matmul();
        mark = device.held;
    }
    release(mark);
    free(job.exam.positions);
    free(job.exam.good);
    memset(&job, 0, sizeof job);

    settings.operand_count = 0;
    EACH_FLAG(flag) flag->given = false;
    reset_flags();
    if (task->prepare == prepare_training) apply_settings(CPU_DEFAULTS, false);
    apply_settings(task->defaults, false);
    parse_flags(count - 2, words + 2, ~0);
    job.record = new_record();
    const char *fault = read_moves(&job.record, words[1]);
    if (fault) die("%s", fault);
    if (task->needs_open_game && outcome(job.record.position) != OPEN) die("the game is over");
    if (task->needs_open_game) job.left = legal_moves(job.record.position);
    if (task->needs_net && !net.size) {
        net = load_net(settings.net);
        mark = device.held;
    }
    if (task->prepare) task->prepare();
}

bool EXPORTED(go_on)(void) {
    bool more = task->step();
    fflush(stdout);
    return more;
}
