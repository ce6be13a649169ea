// AlphaZero (Silver et al. 2018), in the order in which it runs:
//
//     trees       what a search remembers
//     rollouts    descend to a leaf, ask the network about it, and back its value up
//     conclusion  a better policy than the network's, from what the rollouts found
//     self-play   thousands of games each move by the policy that their search found, and record it
//     training    the network learns to predict those policies, and how the games went
//     the loop    play a move, train, repeat; now and then, meet an earlier network
//
// games.h has the rules and nn.h the network. commands/ has flags, files and the other commands.
// docs/tour.md follows one position through all of it.
//
// A *ply* is one player's move. A *rollout*, or simulation, is one descent of a tree and one
// evaluation by the network; a game of random moves is a *playout*. A move's *prior* is the
// probability that the network gives it before any search: the softmax of raw scores, or *logits*.
//
// The CUDA that this file needs: the *host* (the CPU) LAUNCHes a KERNEL on the card, as many
// *blocks* of blockDim.x threads, numbered by blockIdx.x. Threads run in *warps* of 32 *lanes*,
// which take every branch that any of them takes. Memory is a thread's few *registers*, a block's
// small, fast *shared memory*, or slow *global memory*. An array stays in registers only if its
// loops are UNROLLED(i, n); PARTLY_UNROLLED and ROLLED_FOR are loops too. A kernel may call DEVICE
// and HOST_DEVICE functions.
//
// A block owns up to 128 *rows* (games, or samples) and a *tile* in shared memory. A thread writes
// a position into its row of the tile, and `forward` turns every row into the network's outputs.
// A TILED_KERNEL is compiled for each number of rows. The file is also plain C: then a block has
// one thread, which takes the rows in turn.
//
// The sign convention: a value is the expected score, from 0 for a loss to 1 for a win, of the
// player to move. So a move is worth 1 - the value of the position that it leads to.
#include "games.h"
#include "nn.h"
#include "commands/flags.h" // `settings`, from the command line

static_assert(MOVES <= 255, "a game may have at most 255 moves");
static_assert(INPUTS <= 767, "a game may have at most 767 inputs");

// ==== Trees =====================================================================================
// Each rollout adds at most one node, so rollout r owns node r, used or not, and the root is node
// 0. A node lists only the children that have been visited, which keeps trees small on any board:
//
//     node --child--> c1 --sibling--> c2 --sibling--> 0

enum { ONE = 65535 }; // probabilities are stored in 16 bits, as multiples of 1 / ONE
HOST_DEVICE float fraction(int stored) { return (float)stored * (1.0F / ONE); }

typedef struct {
    alignas(16) float value; // the mean of all the evaluations at or below this node
    uint16_t visits;
    uint16_t child, sibling;
    uint16_t prior, next_prior; // of `move` and of `next_move`; the second is 0 if there is none
    uint8_t move, next_move;    // the move that leads here, and the likeliest one not yet visited
} Node;

HOST_DEVICE float move_value(Node child) { return 1 - child.value; }

// Call it with each unvisited move, and the likeliest becomes the next.
HOST_DEVICE void propose(Node *node, int move, int prior) {
    if (prior <= node->next_prior) return;
    node->next_move = move;
    node->next_prior = prior;
}

// The priors of a node's unvisited moves; 0 for all other moves. They are bulky and seldom read, so
// they stay in global memory, in chunks of one 16-byte load.
enum { CHUNK = 8, CHUNKS = CEIL_DIV(MOVES, CHUNK) };
typedef struct {
    alignas(16) uint16_t prior[CHUNK];
} Chunk;

// As many nodes as fit are in shared memory. Those are the oldest, and so the most visited. The
// trees of a block interleave, node by node, so that the lanes of a warp read from different
// *banks*, the 32 parts of shared memory that can answer at once.
typedef struct {
    Node *shared, *global; // (shared_nodes) and (rollouts), `stride` apart
    int shared_nodes, stride;
    Chunk *unvisited; // (rollouts, CHUNKS)
} Tree;

HOST_DEVICE Node *node_at(Tree tree, int n) {
    return (n < tree.shared_nodes ? tree.shared : tree.global) + n * tree.stride;
}

HOST_DEVICE uint16_t *unvisited_prior(Tree tree, int n, int move) {
    return &tree.unvisited[n * CHUNKS + move / CHUNK].prior[move % CHUNK];
}

// Makes node `fresh` the first child of node n, by n's next move.
HOST_DEVICE void add_child(Tree tree, int n, int fresh) {
    Node node = *node_at(tree, n);
    *node_at(tree, fresh) =
        (Node){.sibling = node.child, .prior = node.next_prior, .move = node.next_move};
    node.child = fresh;
    *unvisited_prior(tree, n, node.next_move) = 0;
    node.next_prior = 0; // to find the likeliest of those that are left
    PARTLY_UNROLLED(c, CHUNKS) {
        Chunk chunk = tree.unvisited[n * CHUNKS + c];
        UNROLLED(i, CHUNK) propose(&node, c * CHUNK + i, chunk.prior[i]);
    }
    *node_at(tree, n) = node;
}

// ==== Rollouts ==================================================================================
// A search is so many rollouts of descend, expand and back_up. It needs no random numbers.

typedef enum { BY_NET, BY_PLAYOUT, BY_NOTHING } Evaluation; // the last is for timing the search

typedef struct {
    Evaluation evaluation; // of leaves
    Net net;
    int rollouts;
    float cpuct, noise;   // for choose_child and expand
    bool by_visits;       // for conclude
    int opening, sampled; // the rest is for self-play: choose_move,
    float td_lambda;      // update_targets,
    float restart;        // new_game,
    float resign;         // and finish_turn
} Player;

typedef struct {
    Position position;
    int node, depth;
} Leaf;

typedef struct {
    int child;  // 0 for none: then it is the turn of the node's next move, if it has one
    int before; // the sibling before that child, if any
} Choice;

// AlphaZero's rule, *PUCT*, chooses the move with the highest
//
//     q(a) + cpuct p(a) sqrt(N) / (1 + n(a))
//
// where q is the move's value so far, p its prior, n its visits and N the node's. An unvisited move
// is taken to be worth what the node itself is, so only the likeliest of those can be the highest.
HOST_DEVICE Choice choose_child(Tree tree, Node node, float cpuct) {
    float curiosity = cpuct * sqrtf(node.visits);
    float best = node.next_prior ? node.value + curiosity * fraction(node.next_prior) : -1;
    Choice choice = {0, 0}; // the next move, if any; else any child beats the -1 above
    for (Choice c = {node.child, 0}; c.child;) {
        Node child = *node_at(tree, c.child);
        float score = move_value(child) + curiosity * fraction(child.prior) / (1.0F + child.visits);
        if (score > best) choice = c;
        best = MAX(best, score);
        c = (Choice){child.sibling, c.child};
    }
    return choice;
}

// Walks down from the root until it makes a new node or meets the end of the game. Each node on the
// way moves to the front of its siblings, so the path is the chain of first children and need not
// be stored.
HOST_DEVICE Leaf descend(Tree tree, Position root, int rollout, float cpuct) {
    if (rollout == 0) *node_at(tree, 0) = (Node){0};
    Leaf leaf = {root, 0, 0};
    for (;;) {
        Node *node = node_at(tree, leaf.node);
        Choice choice = choose_child(tree, *node, cpuct);
        if (!choice.child) break;
        Node *child = node_at(tree, choice.child);
        if (choice.before) {
            node_at(tree, choice.before)->sibling = child->sibling;
            child->sibling = node->child;
            node->child = choice.child;
        }
        leaf = (Leaf){play(leaf.position, child->move), choice.child, leaf.depth + 1};
    }
    // With no move to try, the game is over here, or else this is the root and has no priors yet.
    if (!node_at(tree, leaf.node)->next_prior) return leaf;
    add_child(tree, leaf.node, rollout);
    return (Leaf){play(leaf.position, node_at(tree, rollout)->move), rollout, leaf.depth + 1};
}

// The network leaves its outputs in the tile: a logit for each move, and one for the value.
DEVICE float output(Tile tile, int row, int i) { return (float)*tile_at(tile, i, row); }
HOST_DEVICE float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

// The logits of the moves in chunk c, with the illegal ones too low to matter.
#define ILLEGAL (-1e30F)
DEVICE void read_logits(Tile tile, int row, Bits legal, int c, float logits[CHUNK]) {
    UNROLLED(i, CHUNK) {
        float logit = output(tile, row, c * CHUNK + i);
        logits[i] = byte_of(legal, c) >> i & 1 ? logit : ILLEGAL;
    }
}

// The softmax over legal moves is exp(logit - log_sum_exp). The sum is kept relative to the highest
// logit so far, so that it cannot overflow.
DEVICE float log_sum_exp(Tile tile, int row, Bits legal) {
    float top = ILLEGAL;
    float sum = 0;
    ROLLED_FOR(int c = 0; c < CHUNKS; c++) {
        float logits[CHUNK];
        read_logits(tile, row, legal, c, logits);
        float before = top;
        UNROLLED(i, CHUNK) top = MAX(top, logits[i]);
        sum *= expf(before - top);
        UNROLLED(i, CHUNK) sum += expf(logits[i] - top);
    }
    return top + logf(sum);
}

// Gives node n its priors: (1 - noise) softmax(logits) + noise / legal moves. Each legal move gets
// 1 / ONE, and a share of the rest: `due` is what the moves so far are owed, `given` what they have
// had, and the last takes what remains. Returns false if the logits are not numbers.
DEVICE bool expand(Tree tree, int n, Bits legal, Tile tile, int row, float noise) {
    Node node = *node_at(tree, n);
    int moves = count(legal);
    int moves_left = moves;
    int given = 0;
    float normaliser = log_sum_exp(tile, row, legal);
    float total = 0;
    ROLLED_FOR(int c = 0; c < CHUNKS; c++) {
        Chunk chunk;
        float logits[CHUNK];
        read_logits(tile, row, legal, c, logits);
        UNROLLED(i, CHUNK) {
            int allowed = byte_of(legal, c) >> i & 1;
            moves_left -= allowed;
            total +=
                (1 - noise) * expf(logits[i] - normaliser) + (allowed ? noise / (float)moves : 0);
            int due = (int)((moves_left && total < 1 ? total : 1) * (float)(ONE - moves));
            chunk.prior[i] = allowed ? 1 + due - given : 0;
            given = allowed ? due : given;
            propose(&node, c * CHUNK + i, chunk.prior[i]);
        }
        tree.unvisited[n * CHUNKS + c] = chunk;
    }
    *node_at(tree, n) = node;
    return is_finite(normaliser);
}

// Adds the leaf's value to the mean of each node on the path, for that node's player.
HOST_DEVICE void back_up(Tree tree, int depth, float value) {
    for (int n = 0; depth >= 0; depth--) {
        Node node = *node_at(tree, n);
        node.visits++;
        node.value += ((depth % 2 ? 1 - value : value) - node.value) / (float)node.visits;
        *node_at(tree, n) = node;
        n = node.child;
    }
}

HOST_DEVICE float outcome_value(Outcome result) {
    return result == WIN ? 1 : result == DRAW ? 0.5F : 0;
}

HOST_DEVICE int random_move(Bits moves, Random *random) {
    for (int skip = random_below(random, count(moves)); skip > 0; skip--)
        moves = without(moves, only(last(moves)));
    return last(moves);
}

// What tree search used before networks: play at random to the end. It is our yardstick.
HOST_DEVICE float playout(Position p, Random *random) {
    int plies = 0;
    Outcome result;
    for (; (result = outcome(p)) == OPEN && plies < MAX_PLIES; plies++)
        p = play(p, random_move(PLAYOUT_MOVES(p), random));
    return plies % 2 ? 1 - outcome_value(result) : outcome_value(result);
}

// ==== The conclusion ============================================================================

// What a search concluded, and so what the network should learn to say at once.
typedef struct {
    Position position;
    float value;            // the search's estimate
    float target;           // that estimate, corrected by how the game went on
    uint16_t policy[MOVES]; // out of ONE
} Sample;

// The regularised policy of Grill et al. 2020 (arXiv 2007.12509):
//
//     pi(a) = lambda p(a) / (alpha - q(a))        lambda = cpuct sqrt(N) / (legal moves + N)
//
// where alpha is whatever makes pi sum to 1. PUCT's visits tend towards it, but react slowly when a
// value changes, so after few rollouts it is the better guide. alpha lies a `gap` above the best q.
// At a gap of lambda the sum is at most 1; at lambda / ONE the best move alone brings it to 1. We
// bisect between those on a log scale, where 12 steps find the gap to 0.3%.
HOST_DEVICE void regularise(float pi[MOVES], const float p[MOVES], const float q[MOVES],
                            float lambda) {
    float best = 0;
    PARTLY_UNROLLED(a, MOVES) best = MAX(best, q[a]);
    float low = lambda / ONE;
    float high = lambda;
    ROLLED_FOR(int step = 0; step < 12; step++) {
        float gap = sqrtf(low * high);
        float sum = 0;
        PARTLY_UNROLLED(a, MOVES) sum += pi[a] = lambda * p[a] / (best - q[a] + gap);
        if (sum > 1)
            low = gap;
        else
            high = gap;
    }
}

// The improved policy is the regularised one or, as in the paper, the share of the visits (with a
// trace of the prior, which breaks ties). The value is that of playing by it.
HOST_DEVICE void conclude(Tree tree, Player player, Sample *sample) {
    const float trace = 0.01F; // well under one visit
    Node root = *node_at(tree, 0);
    float p[MOVES];
    float q[MOVES];  // 0 for illegal moves, so that none of them is the best
    float pi[MOVES]; // the visits, until `regularise` replaces them
    PARTLY_UNROLLED(a, MOVES) {
        p[a] = fraction(*unvisited_prior(tree, 0, a));
        q[a] = p[a] > 0 ? root.value : 0;
        pi[a] = trace * p[a];
    }
    for (int c = root.child; c; c = node_at(tree, c)->sibling) {
        Node child = *node_at(tree, c);
        p[child.move] = fraction(child.prior);
        q[child.move] = move_value(child);
        pi[child.move] = (float)child.visits + trace * p[child.move];
    }
    int moves = 0;
    PARTLY_UNROLLED(a, MOVES) moves += p[a] > 0;
    float lambda = player.cpuct * sqrtf(root.visits) / (float)(moves + root.visits);
    if (!player.by_visits) regularise(pi, p, q, MAX(lambda, 1e-6F)); // cpuct 0 would give 0 / 0

    float sum = 0;
    float value = 0;
    PARTLY_UNROLLED(a, MOVES) sum += pi[a];
    PARTLY_UNROLLED(a, MOVES) {
        sample->policy[a] = (uint16_t)rintf(pi[a] / sum * ONE);
        value += pi[a] / sum * q[a];
    }
    sample->value = MIN(value, 1);
}

HOST_DEVICE int best_move(const Sample *sample) {
    int best = 0;
    for (int move = 1; move < MOVES; move++)
        if (sample->policy[move] > sample->policy[best]) best = move;
    return best;
}

// ==== Self-play =================================================================================

typedef struct {
    Position position;
    int streak; // how many moves in a row, up to now, were the search's best
} Game;

typedef struct {
    int games, plies, first_player_wins; // of finished games
    float entropy;                       // of the improved policy, summed over moves
} Tally;

// Many games, each with a tree. A *turn* is one move in every game.
typedef struct {
    int count;
    int rows;         // games to a block
    int shared_nodes; // of each tree
    int turns;        // how many the replay window remembers
    Game *games;      // (count)
    Tally *tallies;   // (count)
    Leaf *leaves;     // (count): the network needs every register, so leaves wait for it here
    Chunk *unvisited; // (count, rollouts, CHUNKS)
    Node *pools;      // (blocks, rollouts, rows): for the nodes that shared memory has no room for
    Sample *window;   // (turns, count), a ring
    int *overflow;    // (1): set when the network's output is not a number
} Forest;

HOST_DEVICE Sample *sample_at(Forest forest, int64_t turn, int g) {
    return &forest.window[turn % forest.turns * forest.count + g];
}

// Three ways to move: random moves, often in the opening and rarely later, so that the network
// meets positions that good play avoids; then moves drawn from the policy; and at last the best.
HOST_DEVICE int choose_move(const Sample *sample, Player player, Random *random) {
    int ply = sample->position.ply;
    if (random_unit(random) < (ply < player.opening ? 0.3F : 0.01F))
        return random_move(PLAYOUT_MOVES(sample->position), random);
    int point = random_below(random, ONE);
    for (int move = 0; move < MOVES && ply < player.sampled; move++)
        if ((point -= sample->policy[move]) < 0) return move;
    return best_move(sample);
}

// The value target is TD(lambda) (Sutton 1988), a blend of the search's value and what came next:
//
//     target(t) = (1 - lambda) value(t) + lambda (1 - target(t + 1))
//
// This is not the lambda of `regularise`. News travels back only along best moves: what follows an
// experiment says little about the position before it. `next` is the target of the position after
// the sample of this turn.
HOST_DEVICE void update_targets(Forest forest, int g, int64_t turn, int steps, float next,
                                float td_lambda) {
    for (int back = 0; back < steps; back++) {
        Sample *sample = sample_at(forest, turn - back, g);
        next = sample->target = (1 - td_lambda) * sample->value + td_lambda * (1 - next);
    }
}

// Games from the start keep covering the same ground, so most begin where the search has misjudged
// (compare Go-Exploit, Trudeau and Bowling 2023, arXiv 2302.12359). Of four of this thread's
// samples, take the one that TD corrected most, and make a random move unless that ends the game.
HOST_DEVICE Position new_game(Forest forest, int g, int64_t turn, float restart, Random *random) {
    if (random_unit(random) >= restart) return start();
    Position p = start();
    float worst = -1;
    for (int i = 0; i < 4; i++) {
        int back = random_below(random, (int)MIN(turn + 1, forest.turns));
        const Sample *sample = sample_at(forest, turn - back, g);
        float error = fabsf(sample->target - sample->value);
        if (error > worst) p = sample->position;
        worst = MAX(worst, error);
    }
    Position next = play(p, random_move(PLAYOUT_MOVES(p), random));
    return outcome(next) == OPEN ? next : p;
}

// Records the search and plays a move. A finished game starts again at once, so no thread idles.
HOST_DEVICE void finish_turn(Forest forest, int g, Tree tree, Player player, uint64_t seed,
                             int64_t turn) {
    Game game = forest.games[g];
    Tally tally = forest.tallies[g];
    Sample *sample = sample_at(forest, turn, g);
    sample->position = game.position;
    conclude(tree, player, sample);
    sample->target = sample->value;
    for (int move = 0; move < MOVES; move++)
        if (sample->policy[move])
            tally.entropy -= fraction(sample->policy[move]) * logf(fraction(sample->policy[move]));

    Random random = random_for(seed, FOR_MOVES, g, turn);
    int move = choose_move(sample, player, &random);
    bool best = move == best_move(sample);
    game.position = play(game.position, move);
    Outcome result = outcome(game.position);
    if (result != OPEN && best) // the result corrects this sample, and this one those before it
        update_targets(forest, g, turn, 1, outcome_value(result), player.td_lambda);
    update_targets(forest, g, turn - 1, game.streak, sample->target, player.td_lambda);

    // A game that is as good as over has little left to teach. It goes on for a few moves, so that
    // the network also learns how to finish, and finds out when it was wrong.
    bool decided = MIN(sample->value, 1 - sample->value) < player.resign;
    if (result == OPEN && decided && random_unit(&random) < 0.3F)
        result = sample->value > 0.5F ? LOSS : WIN; // for the other player, who is now to move
    game.streak = best && result == OPEN ? MIN(game.streak + 1, forest.turns - 1) : 0;
    if (result != OPEN) {
        tally.games++;
        tally.plies += game.position.ply;
        tally.first_player_wins += result == (game.position.ply % 2 ? LOSS : WIN);
        game.position = new_game(forest, g, turn, player.restart, &random);
    }
    forest.games[g] = game;
    forest.tallies[g] = tally;
}

// The nodes in shared memory come straight after the tile.
DEVICE Tree tree_of(Forest forest, Tile tile, int rollouts, int row) {
    size_t first = (size_t)blockIdx.x * tile.rows;
    return (Tree){.shared = (Node *)(tile.values + tile.features * tile.rows) + row,
                  .global = forest.pools + first * rollouts + row,
                  .shared_nodes = forest.shared_nodes,
                  .stride = tile.rows,
                  .unvisited = forest.unvisited + (first + row) * rollouts * CHUNKS};
}

// Expands the leaf and returns its value, once the network's outputs for it are in the tile.
// Without a network the tile stays 0, so the priors are even.
DEVICE float evaluate(Tree tree, Leaf leaf, Player player, Tile tile, int row, Random *random,
                      int *overflow) {
    Outcome result = outcome(leaf.position);
    if (result != OPEN) return outcome_value(result);
    float noise = leaf.depth ? 0 : player.noise;
    bool sound = expand(tree, leaf.node, legal_moves(leaf.position), tile, row, noise);
    if (player.evaluation == BY_PLAYOUT) return playout(leaf.position, random);
    float logit = output(tile, row, VALUE_OUTPUT);
    if (sound && is_finite(logit)) return sigmoid(logit);
    *overflow = 1;
    return 0;
}

// One turn. A thread owns a game and its tree, and a warp descends its trees in step. The block
// then evaluates all of its leaves together, on the tensor cores. Nothing returns to the host in
// between, which is what lets the trees live in shared memory: it does not outlast a kernel.
TILED_KERNEL void self_play(Forest forest, Player player, uint64_t seed, int64_t turn) {
    Tile tile = new_tile(player.net, TILE_ROWS);
    int first = blockIdx.x * tile.rows;
    int rows = MIN(tile.rows, forest.count - first);

    for (int rollout = 0; rollout < player.rollouts; rollout++) {
        // On a GPU these loops over rows run at most once, for the thread's own.
        for (int row = first_row(tile); row < rows; row += blockDim.x) {
            Tree tree = tree_of(forest, tile, player.rollouts, row);
            Position root = forest.games[first + row].position;
            Leaf leaf = descend(tree, root, rollout, player.cpuct);
            if (player.evaluation == BY_NET) write_inputs(tile, row, leaf.position);
            forest.leaves[first + row] = leaf;
        }
        if (player.evaluation == BY_NET) forward(player.net, tile, NULL);

        for (int row = first_row(tile); row < rows; row += blockDim.x) {
            Tree tree = tree_of(forest, tile, player.rollouts, row);
            Random random = random_for(seed, FOR_PLAYOUTS, first + row, turn << 16 | rollout);
            Leaf leaf = forest.leaves[first + row];
            float value = evaluate(tree, leaf, player, tile, row, &random, forest.overflow);
            back_up(tree, leaf.depth, value);
        }
    }
    for (int row = first_row(tile); row < rows; row += blockDim.x) {
        Tree tree = tree_of(forest, tile, player.rollouts, row);
        finish_turn(forest, first + row, tree, player, seed, turn);
    }
}

#include "commands/sizes.h" // new_net, new_trainer, new_forest, new_player and the size of a block

static void play_turn(Forest forest, Player player, uint64_t seed, int64_t turn) {
    size_t shared =
        tile_bytes(player.net, forest.rows) + sizeof(Node) * forest.shared_nodes * forest.rows;
    LAUNCH_TILED(self_play, forest.rows, CEIL_DIV(forest.count, forest.rows),
                 block_threads(player.net), shared, forest, player, seed, turn);
}

// Random moves from the start, up to `plies`, that leave the game open. `moves` may note them.
static Position random_opening(int plies, Random *random, Move *moves) {
    Position p = start();
    while (p.ply < plies) {
        int move = random_move(PLAYOUT_MOVES(p), random);
        if (outcome(play(p, move)) != OPEN) break;
        if (moves) moves[p.ply] = move;
        p = play(p, move);
    }
    return p;
}

// The first games begin up to `plies` random moves in, or else all would be in one phase together.
static void start_games(Forest forest, int plies, uint64_t seed) {
    Game *games = NEW(Game, forest.count);
    for (int g = 0; g < forest.count; g++) {
        Random random = random_for(seed, FOR_OPENINGS, g, 0);
        games[g].position = random_opening(g % (plies + 1), &random, NULL);
    }
    copy(forest.games, games, forest.count * sizeof(Game));
    free(games);
}

// ==== Training ==================================================================================

typedef struct {
    float policy, value;
} Loss;

// Both losses are cross-entropies, against the sample seen through a symmetry:
//
//     policy loss = -sum of pi(a) log p(a)            d / d logit(a) = p(a) - pi(a)
//     value loss  = -z log v - (1 - z) log(1 - v)     d / d logit    = v - z
//
// where pi and z are the sample's policy and target, p = softmax(logits) and v = sigmoid(logit).
// The value loss is rearranged so as not to overflow. The gradients replace the tile's outputs.
DEVICE Loss loss_and_gradient(Tile tile, int row, const Sample *sample, int symmetry) {
    Bits legal = legal_moves(map_position(sample->position, symmetry));
    float normaliser = log_sum_exp(tile, row, legal);
    Loss loss = {0, 0};
    for (int original = 0; original < MOVES; original++) {
        int move = map_move(original, symmetry);
        float pi = fraction(sample->policy[original]);
        float log_p = output(tile, row, move) - normaliser;
        loss.policy -= pi * log_p;
        *tile_at(tile, move, row) = (Real)(has(legal, move) ? expf(log_p) - pi : 0);
    }
    float logit = output(tile, row, VALUE_OUTPUT);
    loss.value = fmaxf(logit, 0) + logf(1 + expf(-fabsf(logit))) - sample->target * logit;
    *tile_at(tile, VALUE_OUTPUT, row) = (Real)(sigmoid(logit) - sample->target);
    return loss;
}

typedef struct {
    const Sample *samples; // (count)
    int count;
    uint64_t seed;
    int64_t step;
} Replay;

// Which sample a row of the batch learns from, and through which symmetry.
HOST_DEVICE const Sample *draw_sample(Replay replay, int row, int *symmetry) {
    Random random = random_for(replay.seed, FOR_BATCHES, row, replay.step);
    *symmetry = random_below(&random, SYMMETRIES);
    return &replay.samples[random_below(&random, replay.count)];
}

// A thread owns a sample and its loss. The block takes all of its samples forward and back
// together, with each warp working out some of the features.
TILED_KERNEL void backpropagate(Net net, Trainer t, Replay replay, Loss *losses) {
    Tile tile = new_tile(net, TILE_ROWS);
    int first = blockIdx.x * tile.rows;
    int rows = MIN(tile.rows, t.batch - first);
    int symmetry;

    for (int row = first_row(tile); row < rows; row += blockDim.x) {
        const Sample *sample = draw_sample(replay, first + row, &symmetry);
        write_inputs(tile, row, map_position(sample->position, symmetry));
        save_row(saved_rows(t.activations, net, &t, 0), tile, row, NET_INPUTS, t.padded_batch);
    }
    forward(net, tile, &t);

    for (int row = first_row(tile); row < rows; row += blockDim.x) {
        const Sample *sample = draw_sample(replay, first + row, &symmetry);
        Loss loss = loss_and_gradient(tile, row, sample, symmetry);
        save_row(saved_rows(t.gradients, net, &t, net.depth + 1), tile, row, NET_OUTPUTS,
                 t.padded_batch);
        losses[first + row].policy += loss.policy;
        losses[first + row].value += loss.value;
    }
    backward(net, tile, &t);
}

static void train_step(Net net, Trainer t, Replay replay, Loss *losses, float rate) {
    LAUNCH_TILED(backpropagate, t.rows, CEIL_DIV(t.batch, t.rows), block_threads(net),
                 tile_bytes(net, t.rows), net, t, replay, losses);
    optimise(net, t, replay.step, rate, settings.decay);
}

// ==== The loop ==================================================================================

#include "commands/match.h" // `pit`: games between two players

// A *generation* is MAX_PLIES turns: time enough for every game to finish at least once.
typedef struct {
    Net net;
    Net champion; // the last net to win a match clearly: the yardstick for Elo
    Trainer trainer;
    Forest forest;
    Loss *losses; // (batch), summed since the last report
    int64_t turn, step;
    double owed;    // samples that training has yet to see, to keep pace with self-play
    double seconds; // spent so far
    double elo, champion_elo;
} Run;

static double progress(const Run *run) {
    return settings.minutes > 0 ? run->seconds / (60 * settings.minutes)
                                : (double)run->turn / ((double)settings.generations * MAX_PLIES);
}

#include "commands/run.h" // the run's directory, its checkpoints and its reports

// A short warm-up, then flat for 3/8 of the run, then straight down for the other 5/8.
static float learning_rate(const Run *run) {
    double warm_up = fmin(1, (double)run->step / 64);
    return (float)(settings.lr * warm_up * fmax(0.01, fmin(1, 8.0 / 5 * (1 - progress(run)))));
}

// The net replaces the champion if it scores 70%: the champion is only a yardstick, and each change
// adds error to the Elo. With --gate it also does the self-play, and the bar is AlphaGo Zero's 55%.
// The winner is rated by a second match: the first was picked for having gone well.
static void challenge(Run *run, const Pit *arena) {
    Score score = pit(arena, run->net, run->champion, 2 * run->turn);
    bool promoted = share_of(score) >= (settings.gate ? 0.55 : 0.7);
    if (promoted) score = pit(arena, run->net, run->champion, 2 * run->turn + 1);
    run->elo = run->champion_elo + elo_of(score);
    if (!promoted) return;
    set_weights(run->champion, run->net.weights);
    run->champion_elo = run->elo;
}

static void train(void) {
    Run run = {new_net(settings.width, settings.depth), new_net(settings.width, settings.depth)};
    Player player = new_player(settings.gate ? run.champion : run.net);
    Pit arena = new_pit(player);
    run.forest = new_forest(player, settings.games, settings.window * MAX_PLIES);
    run.trainer = new_trainer(run.net, settings.batchsize);
    run.losses = ALLOCATE(Loss, settings.batchsize, "--batchsize");
    randomise(run.net, settings.seed);
    set_weights(run.champion, run.net.weights);
    start_games(run.forest, MAX_PLIES / 2, settings.seed);
    open_run(&run);

    while (progress(&run) < 1) {
        play_turn(run.forest, player, settings.seed, run.turn++);
        int samples = (int)MIN(run.turn, run.forest.turns) * settings.games;
        run.owed += settings.reuse * (double)settings.games;
        int steps = (int)(run.owed / settings.batchsize);
        run.owed -= (double)steps * settings.batchsize;
        for (int i = 0; i < steps; i++) {
            Replay replay = {run.forest.window, samples, (uint64_t)settings.seed, ++run.step};
            train_step(run.net, run.trainer, replay, run.losses, learning_rate(&run));
        }
        watch_run(&run, steps);
        if (run.turn % MAX_PLIES == 0 || progress(&run) >= 1) {
            challenge(&run, &arena);
            report_generation(&run);
        }
        checkpoint_if_due(&run);
    }
    close_run(&run);
}

// ==== The command line ==========================================================================

#include "commands/commands.h" // eval, play, analyze, arena, gtp, perft, check and bench

#ifndef TESTING
int main(int argc, char **argv) {
    run_command(argc, argv);
    return 0;
}
#endif
