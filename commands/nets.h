// Net files, and where to look for them.
#pragma once
#include "../nn.h"
#include "flags.h"
#include "../support/safetensors.h"
#include <glob.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#define st_mtim st_mtimespec
#define PROGRAM_PATH _dyld_get_image_name(0)
#else
#include <sys/auxv.h>
#define PROGRAM_PATH ((const char *)getauxval(AT_EXECFN))
#endif

#define FORMAT_VERSION "1"
#ifndef DATA // where the shipped nets and positions are, seen from the program's own directory
#define DATA "data"
#endif

static char *data_path(const char *name) {
    char *program = realpath(PROGRAM_PATH, NULL); // NOLINT(performance-no-int-to-ptr)
    if (!program) die("cannot find the program's own directory: %s", strerror(errno));
    char *joined = format("%s/" DATA "/%s", dirname(program), name);
    char *path = realpath(joined, NULL);
    free(program);
    if (!path) return joined;
    free(joined);
    return path;
}

// The path as it would be typed at a shell. The caller frees it.
static char *for_shell(const char *path) {
    bool plain = true;
    for (const char *c = path; *c; c++)
        plain &= isalnum((unsigned char)*c) || strchr("/._-+=,", *c);
    if (plain) return format("%s", path);
    char *quoted = NEW(char, 4 * strlen(path) + 3);
    char *end = stpcpy(quoted, "'");
    for (const char *c = path; *c; c++) end += sprintf(end, *c == '\'' ? "'\\'%c" : "%c", *c);
    *end = '\'';
    return quoted;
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

static Shape layer_shape(Net net, int l) {
    return (Shape){2, {outputs_of(net, l), inputs_of(net, l)}};
}

// Lists each layer of an array shaped like the weights, as PREFIX.0, PREFIX.1 and so on.
static void add_layers(Archive *a, const char *prefix, Net net, const float *array) {
    for (int l = 0; l < layers_of(net); l++) {
        char name[32];
        snprintf(name, sizeof name, "%s.%d", prefix, l);
        add_tensor(a, name, "F32", layer_shape(net, l), array + (size_t)l * net.slot);
    }
}

// `earlier` is the settings that the run had before these, or NULL.
static void save_net(Net net, const char *path, bool finished, const char *earlier) {
    char *width = format("%d", net.width);
    char *depth = format("%d", net.depth);
    char *recipe = list_flags(SAVED, true);
    Archive *a = new_archive("azero net");
    add_note(a, "width", width);
    add_note(a, "depth", depth);
    add_note(a, "settings", recipe);
    if (earlier) add_note(a, "earlier_settings", earlier);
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
    if (!same_shape(t->shape, layer_shape(net, l)) ||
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

// Whether the file has this in its metadata. A missing or unreadable one simply has not.
static bool is_marked(const char *path, const char *key, const char *value) {
    Archive *a = try_archive(path);
    bool marked = find_note(a, key) && same(find_note(a, key), value);
    close_archive(a);
    return marked;
}

static bool is_finished(const char *net_path) { return is_marked(net_path, "finished", "yes"); }

// The directory in runs/ whose `file` was written last, among those of this game; or NULL.
static char *newest_run(const char *file, bool must_be_finished) {
    char *pattern = format("runs/*/%s", file);
    char *newest = NULL;
    double newest_time = 0;
    glob_t found;
    for (size_t i = 0, n = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc; i < n; i++) {
        char *path = found.gl_pathv[i];
        struct stat status;
        if (stat(path, &status) || !is_marked(path, "game", GAME)) continue;
        double time = (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec;
        if (time < newest_time || (must_be_finished && !is_finished(path))) continue;
        free(newest);
        newest = format("%s", dirname(path));
        newest_time = time;
    }
    globfree(&found);
    free(pattern);
    return newest;
}

// The newest finished run, or else the shipped net. Says what it passed over. The caller frees it.
static char *default_net(const char *shipped) {
    char *finished = newest_run("net.safetensors", true);
    char *newest = newest_run("net.safetensors", false);
    bool is_shipped = !access(shipped, F_OK);
    if (!newest && !is_shipped)
        die("there is no net for " GAME " yet; train one with '%s train', or name one with --net",
            settings.program);
    if (newest && !(finished && same(finished, newest))) {
        char *run = for_shell(newest);
        char *advice = format("the run in %s is unfinished; go on with '%s train --resume --out %s'"
                              ", or use its net as it is with --net %s",
                              newest, settings.program, run, run);
        if (!finished && !is_shipped) die("%s", advice);
        fprintf(stderr, "azero: %s\n", advice);
        free(advice);
        free(run);
    }
    free(newest);
    return finished ? finished : format("%s", shipped);
}

static Net choose_net(void) {
    char *shipped = data_path(GAME ".safetensors");
    char *path = settings.net ? format("%s", settings.net) : default_net(shipped);
    bool own = !settings.net && !same(path, shipped);
    Net net = load_net(path);
    fprintf(stderr, "azero " GAME " on the %s\n", device.name);
    fprintf(stderr, "net: %s (%s%dx%d)\n", path,
            settings.net ? ""
            : own        ? "the newest finished run, "
                         : "shipped, ",
            net.width, net.depth);
    char *typed = for_shell(shipped);
    if (own && !access(shipped, F_OK))
        fprintf(stderr, "That is your own net. For the shipped one, add --net %s\n", typed);
    free(typed);
    free(path);
    free(shipped);
    return net;
}
