// Reads and writes safetensors files: 8 bytes of header length, a JSON header, then the tensors
// end to end. Our metadata also holds a checksum, which docs/files.md defines.
#pragma once
#include "device.h"
#include <fcntl.h>
#include <libgen.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { MOST_TENSORS = 300, MOST_NOTES = 64, MOST_DIMENSIONS = 4, LONGEST_HEADER = 1 << 20 };

typedef struct {
    int dimensions;
    int64_t size[MOST_DIMENSIONS];
} Dimensions;

typedef struct {
    char name[32], type[8];
    Dimensions shape;
    uint64_t begin, end;
    const void *data; // to write: on the host or the device. Once read: in the mapped file
} Stored;

typedef struct {
    const char *key, *value;
} Note;

typedef struct {
    const char *path;
    Stored tensors[MOST_TENSORS];
    Note notes[MOST_NOTES];
    int tensor_count, note_count;
    char *header, *cursor; // while reading
    const char *fault;     // the first that reading met
    void *mapping;
    size_t size;
} Archive;

static uint64_t type_size(const char *type) {
    return same(type, "U8")    ? 1
           : same(type, "F16") ? 2
           : same(type, "F32") ? 4
           : same(type, "F64") ? 8
                               : 0;
}

// A double, since a file may claim any shape.
static double tensor_bytes(const Stored *t) {
    double bytes = (double)type_size(t->type);
    for (int i = 0; i < t->shape.dimensions; i++) bytes *= (double)t->shape.size[i];
    return bytes;
}

static bool same_dimensions(Dimensions a, Dimensions b) {
    return a.dimensions == b.dimensions && !memcmp(a.size, b.size, a.dimensions * sizeof *a.size);
}

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        if (size - at >= 8)
            memcpy(&word, (const char *)bytes + at, 8);
        else
            memcpy(&word, (const char *)bytes + at, size - at);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    return hash;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, strlen(text));
}

// The checksum is a sum over notes and tensors, so a writer that reorders them does not break it.
static uint64_t hash_notes(const Archive *a) {
    uint64_t sum = 0;
    for (const Note *note = a->notes; note < a->notes + a->note_count; note++)
        if (!same(note->key, "checksum")) sum += hash_text(hash_text(0, note->key), note->value);
    return sum;
}

// ---- Writing -----------------------------------------------------------------------------------

// Keys and names are the program's own words, which need no escaping.
static void add_note(Archive *a, const char *key, const char *value) {
    Note note = {key, value};
    a->notes[a->note_count++] = note;
}

static void add_tensor(Archive *a, const char *name, const char *type, Dimensions shape,
                       const void *data) {
    Stored t = {"", "", shape, a->tensor_count ? a->tensors[a->tensor_count - 1].end : 0, 0, data};
    snprintf(t.name, sizeof t.name, "%s", name);
    snprintf(t.type, sizeof t.type, "%s", type);
    t.end = t.begin + (uint64_t)tensor_bytes(&t);
    a->tensors[a->tensor_count++] = t;
}

static void write_header(FILE *file, const Archive *a, uint64_t checksum) {
    uint64_t length = 0;
    fseek(file, sizeof length, SEEK_SET);
    fprintf(file, "{\"__metadata__\":{\"checksum\":\"%016llx\"", (unsigned long long)checksum);
    for (const Note *note = a->notes; note < a->notes + a->note_count; note++) {
        fprintf(file, ",\"%s\":\"", note->key);
        for (const unsigned char *c = (const unsigned char *)note->value; *c; c++)
            fprintf(file, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
        fputs("\"", file);
    }
    fputs("}", file);
    for (const Stored *t = a->tensors; t < a->tensors + a->tensor_count; t++) {
        fprintf(file, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", t->name, t->type);
        for (int i = 0; i < t->shape.dimensions; i++)
            fprintf(file, "%s%zu", i ? "," : "", (size_t)t->shape.size[i]);
        fprintf(file, "],\"data_offsets\":[%zu,%zu]}", (size_t)t->begin, (size_t)t->end);
    }
    fputs("}", file);
    fprintf(file, "%*s", (int)(-ftell(file) & 7), "");
    length = ftell(file) - sizeof length;
    fseek(file, 0, SEEK_SET);
    fwrite(&length, sizeof length, 1, file);
    fseek(file, (long)length, SEEK_CUR);
}

// Files are written beside their place and renamed into it, so a kill or a full disk leaves the
// old one whole.
static FILE *begin_replacing(const char *path) {
    char *partial = format("%s.partial", path);
    FILE *file = fopen(partial, "wb");
    if (!file) die("cannot write %s: %s", path, strerror(errno));
    free(partial);
    return file;
}

static void finish_replacing(FILE *file, const char *path) {
    char *partial = format("%s.partial", path);
    if (fflush(file) || ferror(file) || fsync(fileno(file)) || fclose(file) ||
        rename(partial, path)) {
        const char *cause = strerror(errno);
        unlink(partial);
        die("cannot write %s: %s", path, cause);
    }
    free(partial);
}

static void write_archive(const Archive *a, const char *path) {
    enum { PIECE = 1 << 22 };
    char *piece = NEW(char, PIECE);
    uint64_t checksum = hash_notes(a);
    FILE *file = begin_replacing(path);
    write_header(file, a, 0);
    for (const Stored *t = a->tensors; t < a->tensors + a->tensor_count; t++) {
        uint64_t hash = hash_text(0, t->name);
        for (uint64_t at = 0; at < t->end - t->begin; at += PIECE) {
            size_t size = MIN((uint64_t)PIECE, t->end - t->begin - at);
            copy(piece, (const char *)t->data + at, size);
            hash = hash_bytes(hash, piece, size);
            fwrite(piece, 1, size, file);
        }
        checksum += hash;
    }
    write_header(file, a, checksum);
    finish_replacing(file, path);
    free(piece);
}

// ---- Reading -----------------------------------------------------------------------------------

// Notes the first fault, and returns whether there is none yet.
static bool require(Archive *a, bool condition, const char *fault) {
    if (!condition && !a->fault) a->fault = fault;
    return !a->fault;
}

#define MALFORMED "its header is malformed"

static bool accept(Archive *a, char c) {
    a->cursor += strspn(a->cursor, " \t\r\n");
    return *a->cursor == c && a->cursor++;
}

static bool expect(Archive *a, char c) { return require(a, accept(a, c), MALFORMED); }

// The character for one of JSON's escapes, or for the two that make a surrogate pair.
static unsigned read_escape(Archive *a) {
    static const char names[] = "\"\\/bfnrt";
    const char *name = a->cursor[1] ? strchr(names, a->cursor[1]) : NULL;
    unsigned code = name ? "\"\\/\b\f\n\r\t"[name - names] : 0;
    unsigned low = 0;
    int length = name ? 2 : 0;
    // NOLINTBEGIN(cert-err34-c): four digits cannot overflow
    if (!name) sscanf(a->cursor, "\\u%4x%n", &code, &length);
    if (code >> 10 == 0xd800 >> 10) sscanf(a->cursor, "\\u%*4x\\u%4x%n", &low, &length);
    // NOLINTEND(cert-err34-c)
    if (!require(a, code && code <= 0xffff && (name || length == (low ? 12 : 6)), MALFORMED))
        return '?';
    a->cursor += length;
    return low ? 0x10000 + ((code & 1023) << 10 | (low & 1023)) : code;
}

// Decodes it in place, to UTF-8: the checksum is of the text, however a writer chose to escape it.
static const char *read_string(Archive *a) {
    if (!expect(a, '"')) return "";
    char *text = a->cursor;
    char *end = text;
    while (!a->fault && *a->cursor && *a->cursor != '"') {
        if (*a->cursor != '\\') {
            *end++ = *a->cursor++;
            continue;
        }
        unsigned code = read_escape(a);
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000); // bytes, of 6 bits each
        *end++ = (char)((more ? 0xff80 >> more : 0) | code >> 6 * more);
        while (more--) *end++ = (char)(0x80 | (code >> 6 * more & 63));
    }
    expect(a, '"');
    *end = 0;
    return text;
}

// The key of an object's next member, or NULL at its end.
static const char *next_key(Archive *a, int index) {
    if (index == 0) expect(a, '{');
    if (accept(a, '}')) return NULL;
    if (index > 0) expect(a, ',');
    const char *key = read_string(a);
    return expect(a, ':') ? key : NULL;
}

static Dimensions read_numbers(Archive *a) {
    Dimensions list = {0};
    for (expect(a, '['); !accept(a, ']'); list.dimensions++) {
        if (list.dimensions) expect(a, ',');
        if (!require(a, list.dimensions < MOST_DIMENSIONS, "a tensor has over four dimensions"))
            break;
        char *digits = a->cursor;
        list.size[list.dimensions] = strtoll(digits, &a->cursor, 10);
        require(a, a->cursor != digits && list.size[list.dimensions] >= 0, MALFORMED);
    }
    return list;
}

static void read_tensor(Archive *a, const char *name) {
    Stored t = {""};
    Dimensions offsets = {0};
    snprintf(t.name, sizeof t.name, "%s", name);
    const char *key;
    for (int i = 0; (key = next_key(a, i)); i++) {
        if (same(key, "dtype"))
            snprintf(t.type, sizeof t.type, "%s", read_string(a));
        else if (same(key, "shape"))
            t.shape = read_numbers(a);
        else if (require(a, same(key, "data_offsets"), MALFORMED))
            offsets = read_numbers(a);
    }
    t.begin = offsets.size[0];
    t.end = offsets.size[1];
    require(a, offsets.dimensions == 2, MALFORMED);
    require(a, type_size(t.type), "a tensor is of an unknown type; save it as F32 or F16");
    require(a, t.begin <= t.end && tensor_bytes(&t) == (double)(t.end - t.begin),
            "a tensor's shape and size disagree");
    if (require(a, a->tensor_count < MOST_TENSORS, "it has too many tensors"))
        a->tensors[a->tensor_count++] = t;
}

static int by_offset(const void *a, const void *b) {
    const Stored *x = (const Stored *)a;
    const Stored *y = (const Stored *)b;
    return x->begin != y->begin ? (x->begin > y->begin) - (x->begin < y->begin)
                                : (x->end > y->end) - (x->end < y->end);
}

static void read_header(Archive *a) {
    uint64_t length = *(uint64_t *)a->mapping;
    require(a, length <= LONGEST_HEADER, "it does not begin with a header");
    if (!require(a, length <= a->size - 8, "it is cut short")) return;
    a->cursor = a->header = NEW(char, length + 1);
    memcpy(a->header, (char *)a->mapping + 8, length);
    const char *key;
    for (int i = 0; (key = next_key(a, i)); i++) {
        if (!same(key, "__metadata__")) {
            read_tensor(a, key);
            continue;
        }
        for (int j = 0; (key = next_key(a, j)); j++)
            if (require(a, a->note_count < MOST_NOTES, "it has too much metadata"))
                add_note(a, key, read_string(a));
    }

    qsort(a->tensors, a->tensor_count, sizeof(Stored), by_offset);
    uint64_t end = 0;
    for (Stored *t = a->tensors; t < a->tensors + a->tensor_count; end = t++->end) {
        require(a, t->begin == end, "its tensors overlap or leave gaps");
        if (require(a, t->end <= a->size - 8 - length, "it is cut short"))
            t->data = (char *)a->mapping + 8 + length + t->begin;
    }
    require(a, end == a->size - 8 - length, "it has bytes after the last tensor");
}

// Reads the header alone, so its cost does not depend on what a file claims to hold. A file that
// cannot be used has a `fault`, and the notes that came before it.
static Archive *try_archive(const char *path) {
    Archive *a = NEW(Archive, 1);
    a->path = path;
    a->mapping = MAP_FAILED;
    struct stat status = {0};
    int descriptor = open(path, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0 || fstat(descriptor, &status)) a->fault = strerror(errno);
    a->size = status.st_size;
    if (require(a, S_ISREG(status.st_mode) && a->size >= 8, "it is too short, or not a file"))
        a->mapping = mmap(NULL, a->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (a->mapping != MAP_FAILED)
        read_header(a);
    else
        require(a, false, strerror(errno));
    if (descriptor >= 0) close(descriptor);
    return a;
}

static Archive *open_archive(const char *path) {
    Archive *a = try_archive(path);
    if (a->fault) die("cannot read %s as a safetensors file: %s", path, a->fault);
    return a;
}

static void close_archive(Archive *a) {
    if (a->mapping != MAP_FAILED) munmap(a->mapping, a->size);
    free(a->header);
    free(a);
}

static const char *find_note(const Archive *a, const char *key) {
    for (const Note *note = a->notes; note < a->notes + a->note_count; note++)
        if (same(note->key, key)) return note->value;
    return NULL;
}

static const char *get_note(const Archive *a, const char *key) {
    const char *value = find_note(a, key);
    if (!value)
        die("%s has no '%s' in its metadata; if it was saved from Python, pass the metadata along",
            a->path, key);
    return value;
}

static const Stored *get_tensor(const Archive *a, const char *name) {
    for (const Stored *t = a->tensors; t < a->tensors + a->tensor_count; t++)
        if (same(t->name, name)) return t;
    die("%s has no tensor '%s'", a->path, name);
}

static void verify_checksum(const Archive *a) {
    const char *stated = find_note(a, "checksum");
    if (!stated) return;
    uint64_t sum = hash_notes(a);
    for (const Stored *t = a->tensors; t < a->tensors + a->tensor_count; t++)
        sum += hash_bytes(hash_text(0, t->name), t->data, t->end - t->begin);
    if (sum != strtoull(stated, NULL, 16))
        die("%s is corrupt: its checksum is wrong (if you edited it, drop 'checksum' from the metadata)",
            a->path);
}
