// What every other file leans on: libc, failing with one line, memory, strings and the clock.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#define VERSION "1.2"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))
#define SWAP(type, a, b)                                                                           \
    do {                                                                                           \
        type swapped = (a);                                                                        \
        (a) = (b);                                                                                 \
        (b) = swapped;                                                                             \
    } while (0)
#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

#ifndef EXIT // the fuzzers survive a refusal by defining this
#define EXIT exit
#endif

// Ends the program. Control characters, which can only come from quoted input, print as '?'.
PRINTF_LIKE __attribute__((noreturn)) static inline void die(const char *pattern, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(line, sizeof line, pattern, arguments);
    va_end(arguments);
    for (char *c = line; *c; c++)
        if (iscntrl((unsigned char)*c)) *c = '?';
    fprintf(stderr, "%sazero: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", line);
    EXIT(1);
}

static inline void *allocated(void *memory) {
    if (!memory) die("out of memory");
    return memory;
}
#define NEW(type, count) ((type *)allocated(calloc(MAX((size_t)(count), 1), sizeof(type))))

// Makes room for element `count` of an array that grows one element at a time.
#define GROW(type, array, count)                                                                   \
    if (((count) & ((count)-1)) == 0)                                                              \
    (array) = (type *)allocated(realloc(array, (2 * (size_t)(count) + 1) * sizeof(type)))

// A new string, which the caller frees.
PRINTF_LIKE static inline char *format(const char *pattern, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, pattern);
    if (vasprintf(&text, pattern, arguments) < 0) die("out of memory");
    va_end(arguments);
    return text;
}

static inline bool same(const char *a, const char *b) { return strcmp(a, b) == 0; }

static inline double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}
