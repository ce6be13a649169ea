// Net files, and where to look for them.
#pragma once
#include "../nn.h"
#include "flags.h"
#include "../support/safetensors.h"
#include <glob.h>

#define FORMAT_VERSION "1"
#ifndef DATA // where the shipped nets and positions are, seen from the program's own directory
#define DATA "data"
#endif

static char *data_path(const char *name) {
    char *program = realpath("/proc/self/exe", NULL);
    if (!program) die("cannot find the program's own directory: %s", strerror(errno));
    char *joined = format("%s/" DATA "/%s", dirname(program), name);
    char *path = realpath(joined, NULL);
    free(program);
    if (!path) return joined;
    free(joined);
    return path;
}

static Archive *new_archive(const char *kind) {
    Archive *a = NEW(Archive, 1);
    add_note(a, "format", kind);
    add_note(a, "version", FORMAT_VERSION);
    add_note(a, "game", GAME);
    return a;
}

static Archive *open_ours(const char *path, const char *kind) {
    Archive *a = open_archive(path);
    if (!same(get_note(a, "format"), kind))
        die("%s is marked as '%s', and an %s is needed", path, get_note(a, "format"), kind);
    if (!same(get_note(a, "version"), FORMAT_VERSION))
        die("%s has format version %s, and this azero reads version " FORMAT_VERSION
            "; update azero",
            path, get_note(a, "version"));
    if (!same(get_note(a, "game"), GAME)) die("%s is for %s, not " GAME, path, get_note(a, "game"));
    return a;
}

// Lists each layer of an array shaped like the weights, as PREFIX.0, PREFIX.1 and so on.
static void add_layers(Archive *a, const char *prefix, Net net, const float *array) {
    for (int l = 0; l < layers_of(net); l++) {
        char name[32];
        snprintf(name, sizeof name, "%s.%d", prefix, l);
        add_tensor(a, name, "F32", outputs_of(net, l), inputs_of(net, l),
                   array + (size_t)l * net.slot);
    }
}

static void save_net(Net net, const char *path, bool finished) {
    char *width = format("%d", net.width);
    char *depth = format("%d", net.depth);
    char *recipe = list_flags(SAVED, true);
    Archive *a = new_archive("azero net");
    add_note(a, "width", width);
    add_note(a, "depth", depth);
    add_note(a, "settings", recipe);
    add_note(a, "finished", finished ? "yes" : "no");
    add_layers(a, "layer", net, net.weights);
    write_archive(a, path);
    free(a);
    free(recipe);
    free(depth);
    free(width);
}

static const Tensor *get_layer(const Archive *a, const char *prefix, Net net, int l) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", prefix, l);
    const Tensor *t = get_tensor(a, name);
    if (t->shape[0] != (uint64_t)outputs_of(net, l) || t->shape[1] != (uint64_t)inputs_of(net, l) ||
        !(same(t->type, "F32") || same(t->type, "F16")))
        die("%s: '%s' should be %d x %d, in F32 or F16", a->path, name, outputs_of(net, l),
            inputs_of(net, l));
    return t;
}

static float element(const Tensor *t, size_t i) {
    float single;
    uint16_t bits;
    if (t->type[1] == '3') return *(float *)memcpy(&single, (const char *)t->data + 4 * i, 4);
    memcpy(&bits, (const char *)t->data + 2 * i, 2);
    int exponent = bits >> 10 & 31;
    int mantissa = (bits & 1023) + (exponent ? 1024 : 0);
    float size = exponent == 31 ? INFINITY : ldexpf((float)mantissa, MAX(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
}

// The inverse of add_layers, into a new array on the host.
static float *read_layers(const Archive *a, const char *prefix, Net net) {
    float *array = NEW(float, (size_t)layers_of(net) * net.slot);
    for (int l = 0; l < layers_of(net); l++) {
        const Tensor *t = get_layer(a, prefix, net, l);
        for (int i = 0; i < outputs_of(net, l) * inputs_of(net, l); i++)
            if (!is_finite(array[(size_t)l * net.slot + i] = element(t, i)))
                die("%s: '%s' holds NaN or infinity", a->path, t->name);
    }
    return array;
}

// `path` is a net file, or a directory that holds net.safetensors.
static Net load_net(const char *path) {
    struct stat status;
    bool directory = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    char *file = format("%s%s", path, directory ? "/net.safetensors" : "");
    Archive *a = open_ours(file, "azero net");
    const char *width = get_note(a, "width");
    long depth = strtol(get_note(a, "depth"), NULL, 10);
    if (index_in("128|256|512", width, strlen(width)) < 0 || depth < 1 || depth > MAX_DEPTH)
        die("%s claims width %s and depth %s; the widths are 128, 256 and 512, the depths 1 to %d",
            file, width, get_note(a, "depth"), MAX_DEPTH);
    Net shape = {(int)strtol(width, NULL, 10), (int)depth};
    for (int l = 0; l < layers_of(shape); l++) get_layer(a, "layer", shape, l);
    if (a->tensor_count != layers_of(shape))
        die("%s has tensors that are not layers of the net", file);
    verify_checksum(a);
    Net net = new_net(shape.width, shape.depth);
    float *weights = read_layers(a, "layer", net);
    set_weights(net, weights);
    free(weights);
    close_archive(a);
    free(file);
    return net;
}

// Whether a file that we wrote has this in its metadata. A damaged or missing one simply has not.
static bool is_marked(const char *path, const char *note) {
    char head[2048] = "";
    FILE *file = fopen(path, "rb");
    if (!file) return false;
    size_t size = fread(head, 1, sizeof head, file);
    fclose(file);
    return memmem(head, size, note, strlen(note));
}
#define FINISHED "\"finished\":\"yes\""

// The directory in runs/ whose `file` was written last, among those of this game; or NULL.
static char *newest_run(const char *file, bool must_be_finished) {
    char *pattern = format("runs/*/%s", file);
    char *newest = NULL;
    double newest_time = 0;
    glob_t found;
    for (size_t i = 0, n = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc; i < n; i++) {
        char *path = found.gl_pathv[i];
        struct stat status;
        if (stat(path, &status) || !is_marked(path, "\"game\":\"" GAME "\"")) continue;
        double time = (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec;
        if (time < newest_time || (must_be_finished && !is_marked(path, FINISHED))) continue;
        free(newest);
        newest = format("%s", dirname(path));
        newest_time = time;
    }
    globfree(&found);
    free(pattern);
    return newest;
}

// The net of --net; without it, of the newest finished run; without that, the shipped one.
static Net choose_net(void) {
    char *run = settings.net ? NULL : newest_run("net.safetensors", true);
    char *shipped = data_path(GAME ".safetensors");
    if (!settings.net && !run && access(shipped, F_OK))
        die("there is no net for " GAME " yet; train one with '%s train', or name one with --net",
            settings.program);
    const char *path = settings.net ? settings.net : run ? run : shipped;
    Net net = load_net(path);
    fprintf(stderr, "azero " GAME " on the %s\n", device.name);
    fprintf(stderr, "net: %s (%s%dx%d)\n", path,
            settings.net ? ""
            : run        ? "the newest finished run, "
                         : "shipped, ",
            net.width, net.depth);
    free(run);
    free(shipped);
    return net;
}
