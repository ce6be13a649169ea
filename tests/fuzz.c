// A libFuzzer target for our parsers; PARSER in the environment picks one. See tests/fuzz.sh.
#define _GNU_SOURCE
#include <sanitizer/allocator_interface.h>
#include <setjmp.h>
#include <stdio.h>
#include <sys/mman.h>

// A refusal jumps back here instead of ending the program, so what it held is released by hand.
static jmp_buf refusal;
static FILE *opened[2]; // the input, and a file that it has GTP load
static void *mapped;
static size_t mapped_size;
#define EXIT(status) longjmp(refusal, 1)
static char path[32]; // the input's. It stands in for any file that the input itself names
static int close_file(FILE *file) {
    for (int i = 0; i < 2; i++)
        if (file == opened[i]) opened[i] = NULL;
    return fclose(file);
}
static FILE *open_file(const char *name, const char *mode) {
    FILE **slot = opened[0] ? &opened[1] : &opened[0];
    return *slot = fopen(*path ? path : name, mode);
}
#define fopen open_file
#define fclose close_file
#define mmap(at, size, ...) (mapped = mmap(at, mapped_size = (size), __VA_ARGS__))
#define munmap(at, size) (mapped = NULL, munmap(at, size))
#include "testing.h"
#undef munmap

static const volatile void *held[4096];
static int held_count;
static _Thread_local bool parsing;

static void on_malloc(const volatile void *block, size_t size) {
    if (parsing && held_count < LENGTH(held)) held[held_count++] = block;
}

static void on_free(const volatile void *block) {
    for (int i = held_count - 1; i >= 0 && parsing; i--)
        if (held[i] == block) held[i] = held[--held_count];
}

static const char *parser;
static int descriptor;
static Run run;
static Player player;
static Archive *sample; // a good file, whose end is added to each input
enum { FUZZED_DATA = 256 };

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    parser = getenv("PARSER");
    if (setjmp(refusal)) abort();
    reset_flags();
    open_device();
    settings.rollouts = 2;
    settings.width = 128;
    settings.depth = 1;
    settings.games = 16;
    settings.window = 2;
    settings.batchsize = 4;
    settings.kernels = PLAIN; // which needs no check for each input
    run = new_run(recipe_from_flags(PLAIN));
    Search search = usual_search();
    search.evaluation = BY_NOTHING;
    player = new_player((Net){0}, search, 1);
    if (getenv("SAMPLE")) sample = open_archive(getenv("SAMPLE"));
    mapped = NULL;
    descriptor = memfd_create("input", 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
    return 0;
}

static void parse(void) {
    if (same(parser, "net")) load_net(path);
    if (same(parser, "state")) { // past the checksum, which would stop nearly every input
        History history = {0};
        Archive *a = open_ours(path, "azero run");
        apply_settings(get_note(a, "settings"), true);
        load_state(&run, &history, a);
        verify_checksum(a);
    }
    if (same(parser, "positions")) {
        Exam exam = {0};
        read_exam(&exam, path);
        free(exam.positions);
        free(exam.good);
    }
    if (same(parser, "gtp")) serve_gtp(&player, fopen(path, "r"), stderr);
    Record record = new_record();
    double komi;
    char text[2 * LONGEST_LINE] = "";
    if (same(parser, "sgf") && !load_sgf(path, 0, &record, &komi))
        write_sgf(stderr, &record, "", "", "");
    if (same(parser, "board") && pread(descriptor, text, sizeof text - 1, 0) >= 0)
        read_board(&record, text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (ftruncate(descriptor, 0) || pwrite(descriptor, data, size, 0) < 0) abort();
    if (sample && size % 8 != 1) {
        size_t from = (const char *)sample->tensors[0].data - (char *)sample->mapping + FUZZED_DATA;
        if (pwrite(descriptor, (char *)sample->mapping + from, sample->size - from, (off_t)size) <
            0)
            abort();
    }
    int first_free = dup(0);
    close(first_free);
    const Held *mark = device.held;
    parsing = true;
    if (!setjmp(refusal)) parse();
    release(mark);
    for (int i = 0; i < LENGTH(opened); i++) // exit() would visit a file that was only freed
        if (opened[i]) fclose(opened[i]);
    if (mapped) munmap(mapped, mapped_size);
    close(first_free);
    mapped = NULL;
    parsing = false;
    while (held_count) free((void *)held[--held_count]);
    return 0;
}
