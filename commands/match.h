// Matches, in pairs of games that share an opening and swap colours.
#pragma once
#include "engine.h"
#include "nets.h"
#include "records.h"
#include "report.h"

// A search, an outside engine, or with neither, random moves.
typedef struct {
    const char *name;
    Player *player;
    Engine *engine;
} Side;

static bool can_share(const Player *p, Net net, Search search) {
    return p && p->net.shape.width == net.shape.width && p->net.shape.depth == net.shape.depth &&
           p->net.shape.conv == net.shape.conv && p->search.rollouts == search.rollouts &&
           p->search.seconds == search.seconds;
}

// Makes sides[index]. Sides move one at a time, so it borrows an earlier one's trees if they fit.
static void make_side(Side *sides, int index, const char *name, Search search, int boards) {
    Side *side = &sides[index];
    *side = (Side){name, NULL, NULL};
    if (!strncmp(name, "gtp:", 4)) side->engine = start_engine(name + 4);
    if (side->engine || same(name, "random")) return;
    bool playouts = same(name, "rollout");
    if (!playouts && access(name, F_OK))
        die("there is no net '%s'; a player is a net, a run's directory, random, rollout or gtp:COMMAND",
            name);
    Net none = {{0}};
    Net net = playouts ? none : load_net(name);
    if (playouts) search.evaluation = BY_PLAYOUT;
    if (playouts) search.leaves = 1;      // with no net to feed, waves would only weaken it
    search.moment = (int64_t)index << 30; // so that each draws different numbers
    const Side *kin = sides;
    while (kin < side && !can_share(kin->player, net, search)) kin++;
    side->player = NEW(Player, 1);
    *side->player = kin < side ? *kin->player : new_judge(net, search, boards);
    side->player->net = net;
    side->player->search = search;
}

// Playouts are far noisier than a net's values, and need more exploring.
static float usual_cpuct(const char *name) {
    return same(name, "rollout") && !was_given(&settings.cpuct) ? 1 : settings.cpuct;
}

typedef struct {
    int wins, draws, losses; // of A, the earlier of two sides
    int distinct;            // games that differ in their moves, or in who played them
} Score;

static int games_of(Score s) { return s.wins + s.draws + s.losses; }
static double share_of(Score s) { return (s.wins + 0.5 * s.draws) / games_of(s); }

static double elo_at(double share) { return 400 * log10(share / (1 - share)); }

// Whether A's true `edge`, its chance of a win less that of a loss, could be this: the observed one
// is within 1.96 standard errors of it. The variance comes from the likeliest chance of a loss at
// that edge (Tango 1998), so draws narrow the interval, and without them it is Wilson's. Repeats of
// a game add no evidence.
static bool plausible(Score s, double edge) {
    double won = (double)s.wins / games_of(s);
    double lost = (double)s.losses / games_of(s);
    double b = (2 - won + lost) * edge - won - lost;
    double loss = (sqrt(MAX(b * b + 8 * lost * edge * (1 - edge), 0)) - b) / 4;
    double variance = 2 * loss + edge * (1 - edge);
    return pow(won - lost - edge, 2) <= 1.96 * 1.96 * variance / s.distinct;
}

// An end of the 95% interval, with sign -1 or 1, by bisection. A whitewash leaves one infinite.
static double elo_bound(Score s, int sign) {
    double inside = 2 * share_of(s) - 1;
    double outside = sign;
    for (int i = 0; i < 40; i++) {
        double middle = (inside + outside) / 2;
        *(plausible(s, middle) ? &inside : &outside) = middle;
    }
    return elo_at((1 + inside) / 2);
}

typedef struct Bout {
    Record record;
    int sides[2];      // who has Black, and who White
    bool resigned;     // by the side to move
    struct Bout *next; // among those that wait for the same side
} Bout;

static Bout new_bout(Record opening, int a, int b, bool swapped) {
    return (Bout){opening, {swapped ? b : a, swapped ? a : b}};
}

static Record random_record(int plies, int number, int pair) {
    Record record = new_record();
    Random random = random_for(settings.seed, FOR_OPENINGS, number, pair);
    record.position = random_opening(plies, &random, record.moves);
    return record;
}

static Bout *random_bouts(int n, int plies) {
    Bout *bouts = NEW(Bout, n);
    for (int i = 0; i < n; i++) bouts[i] = new_bout(random_record(plies, i / 2, 0), 0, 1, i % 2);
    return bouts;
}

// ---- Scoring -----------------------------------------------------------------------------------

// A hash table of the games so far, with 0 in its empty slots.
typedef struct {
    size_t slots;
    uint64_t *hashes;
} Known;

static Known new_known(int games) {
    return (Known){2 * (size_t)games, NEW(uint64_t, 2 * (size_t)games)};
}

static void add_bout(Score *s, Known known, const Bout *bout) {
    Position p = bout->record.position;
    Outcome result = bout->resigned ? LOSS : outcome(p);
    bool a_to_move = bout->sides[mover(p)] < bout->sides[1 - mover(p)];
    s->draws += result == DRAW;
    s->wins += result == (a_to_move ? WIN : LOSS);
    s->losses += result == (a_to_move ? LOSS : WIN);
    uint64_t hash =
        hash_bytes(hash_text((uint64_t)p.ply << 48, "bout"), bout->sides, sizeof bout->sides);
    hash = hash_bytes(hash, bout->record.moves, p.ply * sizeof(Move));
    size_t slot = hash % known.slots;
    while (known.hashes[slot] && known.hashes[slot] != hash) slot = (slot + 1) % known.slots;
    s->distinct += !known.hashes[slot];
    known.hashes[slot] = hash;
}

// Two nets that are given the same opening play the same game. So unless the user has chosen their
// length, openings grow until few of them repeat.
static int opening_length(int games) {
    int plies = settings.opening;
    for (; !was_given(&settings.opening) && plies < EXTENT / 4; plies++) {
        Score s = {0};
        Known known = new_known(games);
        Bout *bouts = random_bouts(games, plies);
        for (int i = 0; i < games; i++) add_bout(&s, known, &bouts[i]);
        free(bouts);
        free(known.hashes);
        if (s.distinct >= 0.9 * games) break;
    }
    return plies;
}

// ---- Playing -----------------------------------------------------------------------------------

typedef struct {
    Side *sides;
    int count;
    Bout **queues;   // (count): the bouts that wait for each side
    uint32_t moment; // for random moves
    FILE *games;     // of --record, or NULL
    double began;
} Hall;

static void enqueue(Hall *hall, Bout *bout) {
    if (bout->resigned || outcome(bout->record.position) != OPEN) return;
    Bout **queue = &hall->queues[bout->sides[mover(bout->record.position)]];
    bout->next = *queue;
    *queue = bout;
}

// A side moves in every bout that waits for it, against all its opponents at once.
static void move_all(Hall *hall, int which) {
    Side side = hall->sides[which];
    Bout *bout = hall->queues[which];
    hall->queues[which] = NULL;
    int n = 0;
    Position *positions = NULL;
    for (const Bout *b = bout; b; b = b->next) {
        GROW(Position, positions, n);
        positions[n++] = b->record.position;
    }
    int *moves = NEW(int, n);
    if (side.player)
        choose_moves(side.player, positions, n, side.player->search.temperature, moves);
    for (int i = 0; i < n; i++) {
        Random random = random_for(settings.seed, FOR_HOST, i, hall->moment);
        Bout *next = bout->next;
        int move = side.player   ? moves[i]
                   : side.engine ? engine_move(side.engine, &bout->record)
                                 : random_move(PLAYOUT_MOVES(positions[i]), &random);
        bout->resigned = move == RESIGN;
        if (move != RESIGN) add_move(&bout->record, move);
        enqueue(hall, bout);
        bout = next;
    }
    hall->moment++;
    free(positions);
    free(moves);
}

static void empty_queues(Hall *hall) {
    for (int which = 0, idle = 0; idle < hall->count; which = (which + 1) % hall->count) {
        idle = hall->queues[which] ? 0 : idle + 1;
        if (!idle) move_all(hall, which);
    }
}

static bool has_engine(const Hall *hall, const Bout *bout) {
    return hall->sides[bout->sides[0]].engine || hall->sides[bout->sides[1]].engine;
}

// An outside engine has one board, so its bouts take turns.
static void play_bouts(Hall *hall, Bout *bouts, int n) {
    for (Bout *bout = bouts; bout < bouts + n; bout++)
        if (!has_engine(hall, bout)) enqueue(hall, bout);
    empty_queues(hall);
    for (Bout *bout = bouts; bout < bouts + n; bout++) {
        Side black = hall->sides[bout->sides[0]];
        Side white = hall->sides[bout->sides[1]];
        if (black.engine) new_engine_game(black.engine);
        if (white.engine) new_engine_game(white.engine);
        if (has_engine(hall, bout)) {
            enqueue(hall, bout);
            empty_queues(hall);
        }
        if (black.engine && !bout->resigned) confirm_result(black.engine, &bout->record, 0);
        if (white.engine && !bout->resigned) confirm_result(white.engine, &bout->record, 1);
        write_game(hall->games, &bout->record, black.name, white.name, bout->resigned);
    }
}

enum { LARGEST_BATCH = BY_DEVICE(1 << 16, 256) };

// Only whole batches count, since the games that end first are no fair sample. So batches start
// small, to have a score soon, and grow, to keep the device busy. Each is so many `rounds`.
static int next_batch(const Hall *hall, int done, int games, int round) {
    int n =
        MIN(MAX(3 * (int64_t)done, BY_DEVICE(MIN(512 * hall->count, 1 << 14), 64)), LARGEST_BATCH);
    for (int i = 0; i < hall->count; i++)
        if (hall->sides[i].engine || settings.seconds > 0) n = 1;
    return MIN(ROUND_UP(n, round), games - done);
}

// ---- Stopping ----------------------------------------------------------------------------------

// What the match prints, however it ends. A signal may come to any thread at any time, so the text
// is kept ready, and belongs to whoever swaps it out.
static char *last_words;
static bool bar_showing;

static char *swap_last_words(char *text) {
    return __atomic_exchange_n(&last_words, text, __ATOMIC_SEQ_CST);
}

static void say_last_words(void) {
    const char *text = swap_last_words(NULL);
    if (text && bar_showing) (void)!write(STDERR_FILENO, "\r\033[K", 4);
    if (text) (void)!write(STDOUT_FILENO, text, strlen(text));
}

static void stop_match(int number) {
    static bool stopping;
    if (__atomic_exchange_n(&stopping, true, __ATOMIC_SEQ_CST)) return;
    say_last_words();
    signal(number, SIG_DFL);
    raise(number);
}

static Hall open_hall(Side *sides, int count) {
    Hall hall = {sides, count, NEW(Bout *, count), 0, open_games(), now()};
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU};
    for (int i = 0; i < LENGTH(signals); i++) // but nohup's are left ignored
        if (signal(signals[i], stop_match) == SIG_IGN) signal(signals[i], SIG_IGN);
    atexit(say_last_words);
    bar_showing = isatty(STDERR_FILENO);
    fprintf(stderr, "azero " GAME " on the %s\n", device.name);
    return hall;
}

// After each batch. It takes over the `result` so far.
static void post_result(const Hall *hall, char *result, int done, int games, const char *note) {
    free(swap_last_words(result));
    show_progress((double)done / games, (now() - hall->began) / done * (games - done), note);
}

static void close_hall(Hall *hall) {
    clear_bar();
    for (Side *side = hall->sides; side < hall->sides + hall->count; side++) {
        if (side->engine) stop_engine(side->engine);
        free(side->player);
    }
    char *result = swap_last_words(NULL);
    if (result) fputs(result, stdout);
    free(result);
    free(hall->queues);
}
