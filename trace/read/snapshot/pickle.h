// Reads the plain data in a Python pickle. Opcodes that import or call anything are refused.
//
// A file may be far larger than memory, so each list, tuple and dictionary goes to a reducer once
// it is complete, which can put something small in its place.
#pragma once

#include "trace/read/input.h"

enum pickle_type {
    PICKLE_OTHER, // None, a boolean or a float
    PICKLE_INTEGER,
    PICKLE_TEXT,
    PICKLE_LIST, // or a tuple
    PICKLE_DICT, // its members are keys and values in turn
    // Only a reducer makes these.
    PICKLE_POINTER, // `count` is free for a tag
    PICKLE_RANGE, // `count` numbers from `integer`. In a list, one that continues another joins it
    PICKLE_OMITTED, // left out of a list
};

struct pickle_value {
    uint16_t type;
    uint16_t is_open; // it is a container that may still grow
    uint32_t count;   // of members
    union {
        int64_t integer;
        const char *text; // equal texts share one copy, which lasts until pickle_free
        const struct pickle_value *members;
        const void *pointer;
        struct {
            uint32_t first_member, memo_slot; // while it is open
        };
    };
};

// May replace `*container`, whose members then end.
typedef void pickle_reducer(void *context, struct pickle_value *container);

// Set the first three and leave the rest zero.
struct pickle {
    struct input *input;
    pickle_reducer *reduce;
    void *context;

    ARRAY(struct pickle_value) stack, members;
    struct pickle_value *memo;
    ARRAY(size_t) marks;
    ARRAY(struct memo_word) fetched; // a bit for each memo entry that is ever fetched
    struct map kept;
    size_t kept_bytes;
    int64_t file_bytes;
};

// Reads the file twice. The value lasts until pickle_free.
struct pickle_value pickle_read(struct pickle *pickle);
void pickle_free(struct pickle *pickle);

// As map_insert, but it counts towards the limit on what is kept.
void *pickle_insert(struct pickle *pickle, struct map *map, struct map_key key, size_t value_size,
                    bool *added);
// A copy that lasts until pickle_free, and is the same for equal bytes.
const void *pickle_keep(struct pickle *pickle, const void *bytes, size_t size);

// The value under `key`. It is PICKLE_OTHER if there is none of that type.
struct pickle_value pickle_member(struct pickle_value dict, const char *key, enum pickle_type type);
int64_t pickle_integer(struct pickle_value dict, const char *key, int64_t fallback);
