// A random draw is a function of its key, so a replay or a resumed run repeats it.
#pragma once

#include <stdint.h>

// SplitMix64's output function. For a longer key: random_mix(random_mix(seed, step), image).
static inline uint64_t random_mix(uint64_t key, uint64_t counter) {
    uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

static inline uint64_t random_mix_text(uint64_t key, const char *text) {
    for (; *text; text++)
        key = random_mix(key, (unsigned char)*text);
    return key;
}

// Uniform in [0, 1).
static inline float random_unit(uint64_t bits) {
    return (float)(bits >> 40) * 0x1p-24F;
}
