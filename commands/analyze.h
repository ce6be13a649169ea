// The analyze command: what the search made of one position.
#pragma once
#include "nets.h"

// Returns the number of the child reached by `move`, or 0.
static int child_by_move(Tree tree, int n, int move) {
    int c = node_at(tree, n)->child;
    while (c && node_at(tree, c)->move != move) c = node_at(tree, c)->sibling;
    return c;
}

static int most_visited_child(Tree tree, int n) {
    int best = node_at(tree, n)->child;
    for (int c = best; c; c = node_at(tree, c)->sibling)
        if (node_at(tree, c)->visits > node_at(tree, best)->visits) best = c;
    return best;
}

// Draws the nodes with at least `fewest` visits. Values are for the player at the root.
static void write_dot(FILE *file, Tree tree, int n, Position p, int root_mover, int fewest) {
    Node node = *node_at(tree, n);
    float value = mover(p) == root_mover ? node.value : 1 - node.value;
    fprintf(file, "  n%d [label=\"%d\\n%.2f\", fillcolor=\"%.3f 0.35 1\"];\n", n, node.visits,
            value, value / 3);
    for (int move = 0; move < MOVES; move++) {
        int c = child_by_move(tree, n, move);
        if (!c || node_at(tree, c)->visits < fewest) continue;
        char name[NAME_SIZE];
        move_name(p, move, name);
        fprintf(file, "  n%d -> n%d [label=\" %s\", penwidth=%.2f];\n", n, c, name,
                0.5 + 6.0 * node_at(tree, c)->visits / node_at(tree, 0)->visits);
        write_dot(file, tree, c, play(p, move), root_mover, fewest);
    }
}

static void save_dot(Tree tree, Position root) {
    int fewest = CEIL_DIV(settings.rollouts, 64);
    FILE *file = fopen(settings.dot, "w");
    if (!file) die("cannot write %s: %s", settings.dot, strerror(errno));
    fprintf(file,
            "digraph search {\n  label=\"%d rollouts, cpuct %g. Nodes with at least %d visits: "
            "visits, and value for %s\";\n  node [shape=box, style=\"filled,rounded\"];\n",
            settings.rollouts, settings.cpuct, fewest, mover(root) ? "O" : "X");
    write_dot(file, tree, 0, root, mover(root), fewest);
    fputs("}\n", file);
    if (fclose(file)) die("cannot write %s: %s", settings.dot, strerror(errno));
}

static void analyze_command(void) {
    Record record = read_operands(settings.operands, settings.operand_count);
    Position p = record.position;
    if (outcome(p) != OPEN) die("the game is over after move %d", p.ply);
    settings.global_pools = true; // shared memory does not outlive the search
    Thinker thinker = new_thinker(new_player(choose_net()), 1);
    Sample result;
    think(&thinker, &p, 1, 0, &result);
    Forest forest = thinker.forest;
    Tree tree = {NULL, FETCH(Node, forest.pools, forest.rows * settings.rollouts), 0, forest.rows,
                 FETCH(Chunk, forest.unvisited, CHUNKS)};
    if (settings.dot) save_dot(tree, p);

    draw(p, stdout);
    printf("\n%s to move, value %.4f (0 is a loss, 1 a win)\n\n", mover(p) ? "O" : "X",
           result.value);
    puts("move   prior  visits   value  policy");
    for (Bits left = legal_moves(p); any(left);) {
        int move = last(left);
        for (int m = move; m >= 0; m--)
            if (has(left, m) && result.policy[m] >= result.policy[move]) move = m;
        left = without(left, only(move));
        char name[NAME_SIZE];
        move_name(p, move, name);
        int c = child_by_move(tree, 0, move);
        Node child = *node_at(tree, c);
        if (c)
            printf("%4s  %.4f  %6d  %.4f", name, fraction(child.prior), child.visits,
                   move_value(child));
        else
            printf("%4s  %.4f  %6d  %6s", name, fraction(*unvisited_prior(tree, 0, move)), 0, "-");
        printf("  %.4f\n", fraction(result.policy[move]));
    }

    add_move(&record, best_move(&result));
    int n = child_by_move(tree, 0, best_move(&result));
    while (n && (n = most_visited_child(tree, n))) add_move(&record, node_at(tree, n)->move);
    printf("\nmain line: ");
    write_moves(stdout, &record, p.ply);
    printf("\n");
    free(tree.global);
    free(tree.unvisited);
}
