// How much memory this process may still take. Linux promises more than it has, and kills whoever
// then uses it, so a successful malloc proves nothing.
#pragma once
#include "base.h"

// What follows `key` on the first line that holds it, for the caller to free; or NULL.
static inline char *text_after(const char *directory, const char *name, const char *key) {
    char line[4096];
    char *text = NULL;
    char *path = format("%s/%s", directory, name);
    FILE *file = fopen(path, "r");
    free(path);
    while (file && !text && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        if (strstr(line, key)) text = format("%s", strstr(line, key) + strlen(key));
    }
    if (file) fclose(file);
    return text;
}

static inline double number_after(const char *directory, const char *name, const char *key,
                                  double otherwise) {
    char *text = text_after(directory, name, key);
    double number = text && strpbrk(text, "0123456789") ? strtod(text, NULL) : otherwise;
    free(text);
    return number;
}

// The least of what the machine has free, and of what is left to each *control group* around us (a
// container, or a job on a cluster). `root` is "" but in tests.
static inline size_t available_memory(const char *root) {
    static const struct {
        const char *key, *mount, *limit, *used;
    } versions[] = {{":memory:", "/memory", "memory.limit_in_bytes", "total_rss "},
                    {"0::", "", "memory.max", "anon "}};
    double all = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double bytes = 1024 * number_after(root, "proc/meminfo", "MemAvailable:", all / 1024);
    for (int v = 0; v < LENGTH(versions); v++) {
        char *group = text_after(root, "proc/self/cgroup", versions[v].key);
        for (char *end = group ? strchr(group, 0) : NULL; end; end = strrchr(group, '/')) {
            *end = 0;
            char *directory = format("%s/sys/fs/cgroup%s%s", root, versions[v].mount, group);
            double limit = number_after(directory, versions[v].limit, "", 2 * all);
            double used = number_after(directory, "memory.stat", versions[v].used, 0);
            bytes = MIN(bytes, MAX(limit - used, 0));
            free(directory);
        }
        free(group);
    }
    return (size_t)bytes;
}
