// --from: a run that begins with a saved net's weights. A convolution fits any size of board, so a
// net that has learnt a small board can grow into a large one.
#pragma once
#include "nets.h"

static Archive *open_source(void) {
    Archive *a = open_any_game(settings.from, "azero net");
    const char *game = get_note(a, "game");
    if (!read_shape(a).conv && !same(game, GAME))
        die("%s is an MLP for %s; only a net of --model conv fits another board", a->path, game);
    if (strncmp(game, GAME, MAX(strcspn(game, "0123456789"), strcspn(GAME, "0123456789"))) != 0)
        die("%s is for %s, which is not " GAME " on another board", a->path, game);
    return a;
}

// The run takes that net's shape, as if it had been typed.
static void adopt_shape(void) {
    if (settings.resume) die("--from begins a new run and --resume continues one; give one");
    settings.from = net_file(settings.from);
    Archive *a = open_source();
    Shape s = read_shape(a);
    const char *model = s.conv ? "conv" : "mlp";
    char *flags = format("--model=%s --width=%d --depth=%d", model, s.width, s.depth);
    apply_settings(flags, false);
    if (settings.width != s.width || settings.depth != s.depth ||
        (settings.model == MODEL_CONV) != s.conv)
        die("--from takes the shape of %s, which is %s", a->path, flags);
    find_flag("--width", TRAIN)->given = find_flag("--depth", TRAIN)->given = true;
    free(flags);
    close_archive(a);
}

// Two matrices can depend on the board. The first may read more or fewer planes, of which the last
// is always the constant. The last has a row for each cell, and then those for a pass and the
// value. Weights that have no counterpart stay 0.
static void read_grown(const Archive *a, const Net *net, int m, float *weights) {
    Filed ours = filed(net, "", m);
    Filed theirs = ours;
    int64_t *size = theirs.dimensions.size;
    Dimensions stored = get_tensor(a, ours.name)->shape;
    if (net->shape.conv && m == 0) theirs.inputs = (int)(size[1] = MAX(stored.size[1], 1));
    if (net->shape.conv && m == count_matrices(net) - 1)
        size[0] = MAX(stored.size[0], OUTPUTS - CELL_MOVES);
    const Stored *t = get_matrix(a, theirs);
    int added = (int)(ours.dimensions.size[0] - size[0]);
    for (int i = 0; i < ours.size; i++) {
        int row = i / ours.inputs / ours.taps;
        int input = i % ours.inputs;
        bool constant = input == ours.inputs - 1;
        if ((added && row < CELL_MOVES) || (!constant && input >= theirs.inputs - 1)) continue;
        int at = (i / ours.inputs - added) * theirs.inputs + (constant ? theirs.inputs - 1 : input);
        if (!is_finite(weights[ours.offset + i] = element(t, index_in_file(theirs, at))))
            die("%s: '%s' holds NaN or infinity", a->path, t->name);
    }
}

// Returns how the source was made, for the new net's earlier_settings. The caller frees it.
static char *grow(const Run *run) {
    Archive *a = open_source();
    verify_checksum(a);
    float *weights = NEW(float, run->net.size);
    for (int m = 0; m < count_matrices(&run->net); m++) read_grown(a, &run->net, m, weights);
    set_weights(&run->net, weights);
    set_weights(&run->champion, weights);
    const char *earlier = find_note(a, "earlier_settings");
    const char *flags = find_note(a, "settings");
    char *stages = format("%s%s%s on %s", earlier ? earlier : "", earlier ? "; " : "",
                          flags ? flags : "unknown", get_note(a, "game"));
    free(weights);
    close_archive(a);
    return stages;
}
