// A set of small numbers, in WORDS 64-bit words. games.h lists the operations. Every loop here
// unrolls, so a set lives in registers, and one made from constants is itself a constant.
#pragma once
#include "device.h"

typedef struct {
    uint64_t word[WORDS];
} Bits;

// The numbers from `first` up to, but not including, `end`.
HOST_DEVICE Bits range(int first, int end) {
    Bits b;
    UNROLLED(w, WORDS) {
        int low = MAX(first - 64 * w, 0);
        int high = MIN(end - 64 * w, 64);
        b.word[w] = low < high ? ~(uint64_t)0 >> (64 - (high - low)) << low : 0;
    }
    return b;
}

HOST_DEVICE Bits nothing(void) { return range(0, 0); }

HOST_DEVICE Bits with(Bits b, int i) {
    UNROLLED(w, WORDS) b.word[w] |= (uint64_t)(i >> 6 == w) << (i & 63);
    return b;
}

HOST_DEVICE Bits only(int i) { return with(nothing(), i); }

HOST_DEVICE Bits either(Bits a, Bits b) {
    UNROLLED(w, WORDS) a.word[w] |= b.word[w];
    return a;
}

HOST_DEVICE Bits both(Bits a, Bits b) {
    UNROLLED(w, WORDS) a.word[w] &= b.word[w];
    return a;
}

HOST_DEVICE Bits without(Bits a, Bits b) {
    UNROLLED(w, WORDS) a.word[w] &= ~b.word[w];
    return a;
}

HOST_DEVICE bool any(Bits b) {
    uint64_t all = 0;
    UNROLLED(w, WORDS) all |= b.word[w];
    return all != 0;
}

HOST_DEVICE bool has(Bits b, int i) { return any(both(b, only(i))); }

// has(b, 8 * i + bit), for a loop over the bits that finds the byte only once.
HOST_DEVICE bool has_in_byte(Bits b, int i, int bit) {
    uint64_t word = 0;
    UNROLLED(w, WORDS) word |= b.word[w] & -(uint64_t)(i / 8 == w);
    return (int)(word >> i % 8 * 8) >> bit & 1;
}

HOST_DEVICE int count(Bits b) {
    int n = 0;
    UNROLLED(w, WORDS) n += count_ones(b.word[w]);
    return n;
}

// The highest number in a set that is not empty.
HOST_DEVICE int last(Bits b) {
    int i = 0;
    UNROLLED(w, WORDS) i = b.word[w] ? 64 * w + highest_one(b.word[w]) : i;
    return i;
}

HOST_DEVICE Bits all_but_last(Bits b) { return without(b, only(last(b))); }
