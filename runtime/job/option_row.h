// An option is a row of a table, which says how to read its text into a field of a struct.
#ifndef JOB_OPTION_ROW_H
#define JOB_OPTION_ROW_H

#include "base/text.h"

enum { MOST_REPEATS = 64 };

// The comment gives the field's type.
enum option_type {
    OPTION_FLAG,    // bool
    OPTION_TEXT,    // const char *
    OPTION_TEXTS,   // struct texts: the option may be given again
    OPTION_INTEGER, // int64_t, from `least` to `most`
    OPTION_NUMBER,  // double, likewise
    OPTION_SIZE,    // int64_t, in bytes
    OPTION_WORD,    // const char *, one of `words`
};

struct texts {
    const char *items[MOST_REPEATS];
    int count;
};

// A table ends with a row without a name.
struct option_row {   // NOLINT(clang-analyzer-optin.performance.Padding): ordered as rows read
    const char *name; // without the dashes
    enum option_type type;
    size_t offset;
    const char *value; // what --help calls the value, such as "FILE"; NULL for a flag
    const char *help;
    const char *fallback;     // read when the option is absent; NULL: the field stays zero
    double least, most;       // a `most` of 0 means no limit
    const char *const *words; // ends with NULL
    double absent; // a number's value when it is not given, where 0 is a value like any other
    char letter;   // the short form, if it has one
    bool required;
};

// `fields` is the struct that the row's offset is in.

// Gives the field the value that means "not given". The struct must start as zeros.
void option_clear(const struct option_row *row, void *fields);
// Sets the field, which may keep `text`. A flag's text is "yes", "no", or NULL for "yes".
tly_status option_read(const struct option_row *row, const char *text, void *fields);
// The value as it would be typed, in `room` if it is a number; NULL if it was not given.
const char *option_text(const struct option_row *row, const void *fields, struct short_text *room);
tly_option option_describe(const struct option_row *row, const char *group);

#endif
