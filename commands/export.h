// The export command: a run's replay window, as one array in NumPy's .npy format.
#pragma once
#include "nets.h"

static void export_command(void) {
    const char *path = settings.operands[1];
    if (!strrchr(path, '.') || !same(strrchr(path, '.'), ".npy"))
        die("'%s' should end in .npy", path);
    char *state = format("%s/state.safetensors", settings.operands[0]);
    Archive *a = open_ours(state, "azero run");
    verify_checksum(a);
    const Stored *window = get_tensor(a, "window");
    size_t n = (window->end - window->begin) / sizeof(Sample);
    if (window->shape.size[1] != sizeof(Sample))
        die("%s: has the game's Position changed since?", state);
    char *header = format("{'descr': [('inputs', '|u1', (%d,)), ('policy', '<f4', (%d,)), "
                          "('value', '<f4')], 'fortran_order': False, 'shape': (%zu,)}",
                          INPUTS, MOVES, n);
    FILE *file = begin_replacing(path);
    fwrite("\x93NUMPY\x01\x00\xb6\x00", 1, 10, file); // version 1.0, and a header of 182 bytes
    fprintf(file, "%-181s\n", header);
    for (size_t i = 0; i < n; i++) {
        Sample sample;
        uint8_t inputs[INPUTS];
        float targets[MOVES + 1];
        memcpy(&sample, (const char *)window->data + i * sizeof sample, sizeof sample);
        for (int j = 0; j < INPUTS; j++) inputs[j] = input(sample.position, j);
        for (int j = 0; j < MOVES; j++) targets[j] = fraction(sample.policy[j]);
        targets[MOVES] = sample.target == NO_TARGET ? NAN : sample.target;
        fwrite(inputs, sizeof inputs, 1, file);
        fwrite(targets, sizeof targets, 1, file);
    }
    finish_replacing(file, path);
    close_archive(a);
    free(header);
    free(state);
}
