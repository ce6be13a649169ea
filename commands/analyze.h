// The analyze command: what the search made of one position.
#pragma once
#include "nets.h"
#include "starts.h"

// The child that the search would go on by: the best by proof, and then by visits.
static int main_child(Tree tree, int n) {
    Node node = *node_at(tree, n);
    int best = 0;
    long highest = 0;
    for (int c = node.child; c; c = node_at(tree, c)->sibling) {
        Node child = *node_at(tree, c);
        long rank =
            merit(one_ply_earlier(child.proof, node.mover, child.mover)) * 65536L + child.visits;
        if (best && rank <= highest) continue;
        best = c;
        highest = rank;
    }
    return best;
}

// Draws the nodes with at least `fewest` visits. Values are for the player at the root.
static void write_dot(FILE *file, Tree tree, int n, Position p, int fewest) {
    Node node = *node_at(tree, n);
    float value = seen_by(tree.nodes->mover, node.mover, node.value);
    fprintf(file, "  n%d [label=\"%d\\n%.2f\", fillcolor=\"%.3f 0.35 1\"];\n", n, node.visits,
            value, value / 3);
    for (int move = 0; move < MOVES; move++) {
        int c = child_by_move(tree, n, move);
        if (!c || node_at(tree, c)->visits < fewest) continue;
        char name[NAME_SIZE];
        move_name(p, move, name);
        fprintf(file, "  n%d -> n%d [label=\" %s\", penwidth=%.2f];\n", n, c, name,
                0.5 + 6.0 * node_at(tree, c)->visits / tree.nodes->visits);
        write_dot(file, tree, c, play(p, move), fewest);
    }
}

static void save_dot(Tree tree) {
    Position root = tree.root->position;
    int fewest = CEIL_DIV(tree.nodes->visits, 64);
    FILE *file = fopen(settings.dot, "w");
    if (!file) die("cannot write %s: %s", settings.dot, strerror(errno));
    fprintf(file,
            "digraph search {\n  label=\"%d rollouts, cpuct %g. Nodes with at least %d visits: "
            "visits, and value for %s\";\n  node [shape=box, style=\"filled,rounded\"];\n",
            tree.nodes->visits, settings.cpuct, fewest, mover(root) ? "O" : "X");
    write_dot(file, tree, 0, root, fewest);
    fputs("}\n", file);
    if (fclose(file)) die("cannot write %s: %s", settings.dot, strerror(errno));
}

// The way down to node n, with the two terms that each move had when it was chosen.
static Position trace_path(Tree tree, Search search, int n) {
    if (n == 0) return tree.root->position;
    Node child = *node_at(tree, n);
    Node node = *node_at(tree, child.parent);
    Position p = trace_path(tree, search, child.parent);
    char name[NAME_SIZE];
    move_name(p, child.move, name);
    printf("  %s (%.4f + %.4f)", name,
           child.visits ? move_value(node, child) : unvisited_value(search, node),
           curiosity(search, node.visits, child.prior, child.visits));
    return play(p, child.move);
}

// The search of `think`, one rollout at a time.
static void trace_search(Player *player, Position p, Sample *sample) {
    Tree tree = tree_of(player->forest, 0);
    tree.root->position = p;
    begin_search(player, 1);
    puts("rollout: its moves (q + cpuct p sqrt(N) / (1 + n)) -> the leaf's value for its mover");
    for (int done = 0; done < player->search.rollouts; done++) {
        send_wave(player, 1, done, 1);
        int leaf = player->forest.leaves[0];
        printf("%d:", done + 1);
        trace_path(tree, player->search, leaf);
        finish_wave(player, 1, done, 1);
        printf("  -> %.4f\n", node_at(tree, leaf)->value);
    }
    conclude(tree, player->search, sample);
    puts("");
}

static void print_move(Position p, int move, const Survey *s, float policy) {
    char name[NAME_SIZE];
    char value[16] = "";
    char proof[32] = "";
    Proof known = s->proof[move];
    move_name(p, move, name);
    if (s->n[move] > 0 || known.result != OPEN) snprintf(value, sizeof value, "%.4f", s->q[move]);
    if (known.result == DRAW)
        snprintf(proof, sizeof proof, settings.csv ? "0" : "  draws");
    else if (known.result != OPEN && settings.csv)
        snprintf(proof, sizeof proof, "%c%d", known.result == WIN ? '+' : '-', known.plies);
    else if (known.result != OPEN)
        snprintf(proof, sizeof proof, "  %s in %d", known.result == WIN ? "wins" : "loses",
                 known.plies);
    printf(settings.csv ? "%s,%.4f,%.0f,%s,%.4f,%s\n" : "%4s  %.4f  %6.0f  %6s  %.4f%s\n", name,
           s->p[move], s->n[move], *value || settings.csv ? value : "-", policy, proof);
}

// The move that would be played comes first, and the rest by policy and then by proof.
static void print_moves(Tree tree, Search search, const Sample *sample) {
    Survey s;
    survey(tree, search, &s);
    puts(settings.csv ? "move,prior,visits,value,policy,proof"
                      : "move   prior  visits   value  policy");
    int move = tree.root->choice;
    for (Bits left = legal_moves(sample->position);;) {
        print_move(sample->position, move, &s, fraction(sample->policy[move]));
        left = without(left, only(move));
        if (!any(left)) break;
        move = last(left);
        for (int m = move; m >= 0; m--)
            if (has(left, m) && sample->policy[m] * 1024 + merit(s.proof[m]) >=
                                    sample->policy[move] * 1024 + merit(s.proof[move]))
                move = m;
    }
}

static void analyze_command(void) {
    Record record = read_start(settings.operands, settings.operand_count);
    Position p = record.position;
    if (outcome(p) != OPEN) die("the game is over after move %d", p.ply);
    if (settings.trace && (settings.csv || settings.seconds > 0))
        die("--trace is for reading, one rollout at a time; leave out --csv and --seconds");
    Player player = new_player(choose_net(), usual_search(), 1);
    Tree tree = tree_of(player.forest, 0);
    Sample result;
    int move;
    if (settings.trace)
        trace_search(&player, p, &result);
    else
        think(&player, &p, 1, &move, &result);
    if (overflowed(&player)) die(OVERFLOW_MESSAGE);
    if (settings.dot) save_dot(tree);
    if (!settings.csv) {
        draw(p, stdout);
        printf("\n%s to move, value %.4f (0 is a loss, 1 a win)\n\n", mover(p) ? "O" : "X",
               result.value);
    }
    print_moves(tree, player.search, &result);
    if (settings.csv) return;

    add_move(&record, tree.root->choice);
    int n = child_by_move(tree, 0, tree.root->choice);
    while (n && (n = main_child(tree, n))) add_move(&record, node_at(tree, n)->move);
    printf("\nmain line: ");
    write_moves(stdout, &record, p.ply);
    printf("\n");
}
