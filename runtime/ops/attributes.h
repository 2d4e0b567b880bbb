// Reads "32 size=5 pad=same" into a struct, as a table of attributes describes it.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "tensortally.h"

enum { NAME_SIZE = 96, MOST_NUMBERS = 64, MOST_ATTRIBUTE_BYTES = 16384 };

// The comment gives the field's type.
enum attribute_type {
    ATTRIBUTE_INTEGER, // int64_t; the Nth of `words`, from 0, gives -1 - N
    ATTRIBUTE_PAIR,    // struct pair, from N or HxW; `words` as for an integer, in both halves
    ATTRIBUTE_SIDES,   // struct sides, from what a pair takes or from TOP,LEFT,BOTTOM,RIGHT
    ATTRIBUTE_SHAPE,   // struct shape, from HxWxC
    ATTRIBUTE_NUMBER,  // double
    ATTRIBUTE_NUMBERS, // struct numbers, from a,b,c
    ATTRIBUTE_FLAG,    // bool, from yes or no
    ATTRIBUTE_CHOICE,  // int, the index in `words`
    ATTRIBUTE_TEXT,    // const char *, pointing into the text that was read
};

struct pair {
    int64_t height, width;
};

struct sides {
    int64_t top, left, bottom, right;
};

struct shape {
    int64_t height, width, channels;
};

struct numbers {
    int count;
    double values[MOST_NUMBERS];
};

// A table ends with an entry without a key.
struct attribute {
    const char *key;
    enum attribute_type type;
    size_t offset;
    const char *fallback; // read when the key is absent; NULL: required; "": the field stays zero
    double least, most;   // for every number in the value
    const char *const *words;
    bool bare;          // the line's value, written without its key
    unsigned only_with; // if set, a bit for each choice of the bare value that this key goes with
};

struct attribute_set {
    const struct attribute *table;
    void *fields;
};

// Cuts `text` into words in place. `subject` names the line in messages.
tly_status attributes_read(char *text, const char *subject, const struct attribute_set *sets,
                           int set_count);
