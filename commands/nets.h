// Net files, and where to look for them.
#pragma once
#include "players.h"
#include "../support/safetensors.h"
#include <glob.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#define st_mtim st_mtimespec
#define PROGRAM_PATH _dyld_get_image_name(0)
#elif defined(__wasi__) // the page, which has no directories
#define realpath(path, resolved) NULL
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

// The directory's files that match a pattern. The caller frees the list with globfree.
static glob_t files_in(const char *directory, const char *names) {
    char *pattern = NEW(char, 2 * strlen(directory) + strlen(names) + 2);
    char *end = pattern;
    for (const char *c = directory; *c; c++) end += sprintf(end, *c == '/' ? "%c" : "\\%c", *c);
    sprintf(end, "%s%s", end > pattern && end[-1] == '/' ? "" : "/", names);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    free(pattern);
    return found;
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

static Archive *open_any_game(const char *path, const char *kind) {
    Archive *a = open_archive(path);
    if (!same(get_note(a, "format"), kind))
        die("%s is marked as '%s', and an %s is needed", path, get_note(a, "format"), kind);
    if (!same(get_note(a, "version"), FORMAT_VERSION))
        die("%s has format version %s, and this azero reads version " FORMAT_VERSION
            "; update azero",
            path, get_note(a, "version"));
    return a;
}

static Archive *open_ours(const char *path, const char *kind) {
    Archive *a = open_any_game(path, kind);
    if (!same(get_note(a, "game"), GAME)) die("%s is for %s, not " GAME, path, get_note(a, "game"));
    return a;
}

// One matrix of nn.h's table, as a file has it.
typedef struct {
    char name[32];
    Dimensions dimensions;
    int taps, inputs, offset, size;
} Filed;

static int count_matrices(const Net *net) {
    int matrices = 0;
    for (int i = 0; i < net->tensor_count; i++) matrices += net->tensors[i].copies;
    return matrices;
}

// The weights have the table's own names. Other arrays of their shape have a `prefix` before those,
// or in place of "layer". Convolutions are (outputs, inputs, height, width), as in PyTorch.
static Filed filed(const Net *net, const char *prefix, int index) {
    const Tensor *t = net->tensors;
    for (; index >= t->copies; t++) index -= t->copies;
    int size = size_of(*t) / t->copies;
    int side = t->taps == 9 ? 3 : 1;
    bool layer = same(t->name, "layer");
    Filed place = {"",
                   {net->shape.conv && layer ? 4 : 2, {t->outputs, t->inputs, side, side}},
                   t->taps,
                   t->inputs,
                   t->offset + index * size,
                   size};
    snprintf(place.name, sizeof place.name, "%s%s%s.%d", prefix, *prefix && !layer ? "." : "",
             *prefix && layer ? "" : t->name, t->first + index);
    return place;
}

// nn.h keeps a tap's inputs together, and a file an input's taps. This is where a file has weight
// i.
static int index_in_file(Filed p, int i) {
    int in_row = i % (p.taps * p.inputs);
    return i - in_row + in_row % p.inputs * p.taps + in_row / p.inputs;
}

// Lists an array shaped like the weights. The caller frees the result once the archive is written.
static float *add_layers(Archive *a, const char *prefix, const Net *net, const float *array) {
    float *ours = FETCH(float, array, net->size);
    float *theirs = net->shape.conv ? NEW(float, net->size) : ours;
    for (int m = 0; m < count_matrices(net); m++) {
        Filed p = filed(net, prefix, m);
        for (int i = 0; i < p.size && theirs != ours; i++)
            theirs[p.offset + index_in_file(p, i)] = ours[p.offset + i];
        add_tensor(a, p.name, "F32", p.dimensions, theirs + p.offset);
    }
    if (theirs != ours) free(ours);
    return theirs;
}

// A run has one shape, so this is worked out once.
static const char *probe_text(Shape shape) {
    static char text[32];
    if (!*text) snprintf(text, sizeof text, "%.5g", probe_of(shape));
    return text;
}

// Files of release 1.1 and before have no probe, but the fused MLP still computes their formula.
static void check_probe(const Archive *a, Shape shape) {
    const char *stated = find_note(a, "probe");
    Shape small = {128, MIN(shape.depth, 3), false};
    if (stated ? !(fabs(strtod(stated, NULL) / probe_of(shape) - 1) < 3e-4)
               : !shape.conv && can_fuse(small, false) && objection_to(FUSED, small, false))
        die("%s was made with another nn.h or games.h, and this program would misread it", a->path);
}

// `earlier` is the settings that the run had before these, or NULL.
static void save_net(const Net *net, const char *path, bool finished, const char *earlier) {
    char *width = format("%d", net->shape.width);
    char *depth = format("%d", net->shape.depth);
    char *recipe = list_flags(SAVED, true);
    Archive *a = new_archive("azero net");
    add_note(a, "model", net->shape.conv ? "conv" : "mlp");
    add_note(a, "width", width);
    add_note(a, "depth", depth);
    add_note(a, "probe", probe_text(net->shape));
    add_note(a, "settings", recipe);
    if (earlier) add_note(a, "earlier_settings", earlier);
    add_note(a, "finished", finished ? "yes" : "no");
    float *weights = add_layers(a, "", net, net->weights);
    write_archive(a, path);
    free(weights);
    free(a);
    free(recipe);
    free(depth);
    free(width);
}

static const Stored *get_matrix(const Archive *a, Filed p) {
    const Stored *t = get_tensor(a, p.name);
    const char *kernel = p.dimensions.dimensions == 2 ? "" : p.taps == 9 ? " x 3 x 3" : " x 1 x 1";
    if (!same_dimensions(t->shape, p.dimensions) || !(same(t->type, "F32") || same(t->type, "F16")))
        die("%s: '%s' should be %d x %d%s, in F32 or F16", a->path, p.name,
            (int)p.dimensions.size[0], p.inputs, kernel);
    return t;
}

static float element(const Stored *t, size_t i) {
    float single;
    uint16_t bits;
    if (t->type[1] == '3') return *(float *)memcpy(&single, (const char *)t->data + 4 * i, 4);
    memcpy(&bits, (const char *)t->data + 2 * i, 2);
    // Moved into a float's places, a half is too small by the difference of their exponents'
    // biases.
    uint32_t wide = (uint32_t)(bits >> 15) << 31 | (uint32_t)(bits & 0x7fff) << 13;
    int exponent = bits >> 10 & 31;
    if (exponent == 0) return (bits >> 15 ? -0x1p-24F : 0x1p-24F) * (float)(bits & 1023);
    wide += (exponent == 31 ? 255 - 31 : 127 - 15) << 23;
    return *(float *)memcpy(&single, &wide, 4);
}

// The inverse of add_layers, into a new array on the host.
static float *read_layers(const Archive *a, const char *prefix, const Net *net) {
    float *array = NEW(float, net->size);
    for (int m = 0; m < count_matrices(net); m++) {
        Filed p = filed(net, prefix, m);
        const Stored *t = get_matrix(a, p);
        for (int i = 0; i < p.size; i++)
            if (!is_finite(array[p.offset + i] = element(t, p.taps > 1 ? index_in_file(p, i) : i)))
                die("%s: '%s' holds NaN or infinity", a->path, t->name);
    }
    return array;
}

static Shape read_shape(const Archive *a) {
    const char *model = find_note(a, "model") ? find_note(a, "model") : "mlp";
    long width = strtol(get_note(a, "width"), NULL, 10);
    long depth = strtol(get_note(a, "depth"), NULL, 10);
    if (!same(model, "mlp") && !same(model, "conv"))
        die("%s claims the model '%s'; the models are mlp and conv", a->path, model);
    if (width < 16 || width > MAX_WIDTH || width % 16 || depth < 1 || depth > MAX_DEPTH)
        die("%s claims width %s and depth %s; the widths are the multiples of 16 up to %d, the depths 1 to %d",
            a->path, get_note(a, "width"), get_note(a, "depth"), MAX_WIDTH, MAX_DEPTH);
    return (Shape){(int)width, (int)depth, same(model, "conv")};
}

// The rung that nets of one shape are played on, and why.
typedef struct {
    Shape shape;
    Rung rung;
    const char *why;
} Verdict;
static Verdict last_verdict; // many nets of one shape need one check

// `path` is a net file, or a directory that holds net.safetensors. The caller frees the result.
static char *net_file(const char *path) {
    struct stat status;
    bool directory = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    return format("%s%s", path, directory ? "/net.safetensors" : "");
}

static Net load_net(const char *path) {
    char *file = net_file(path);
    Archive *a = open_ours(file, "azero net");
    Shape shape = read_shape(a);
    Net table = describe_net(shape);
    for (int m = 0; m < count_matrices(&table); m++) get_matrix(a, filed(&table, "", m));
    if (a->tensor_count != count_matrices(&table))
        die("%s has tensors that this program's nn.h does not", file);
    verify_checksum(a);
    check_probe(a, shape);
    float *weights = read_layers(a, "", &table);
    Verdict *v = &last_verdict;
    if (v->shape.width != shape.width || v->shape.depth != shape.depth ||
        v->shape.conv != shape.conv)
        v->rung = choose_rung(shape, false, &v->why);
    v->shape = shape;
    Net net = new_net_on(v->rung, shape);
    set_weights(&net, weights);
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
    fprintf(stderr, "net: %s (%s%s%dx%d)\nkernels: %s (%s)\n", path,
            settings.net ? ""
            : own        ? "the newest finished run, "
                         : "shipped, ",
            net.shape.conv ? "conv " : "", net.shape.width, net.shape.depth,
            rung_names[last_verdict.rung], last_verdict.why);
    char *typed = for_shell(shipped);
    if (own && !access(shipped, F_OK))
        fprintf(stderr, "That is your own net. For the shipped one, add --net %s\n", typed);
    free(typed);
    free(path);
    free(shipped);
    return net;
}
