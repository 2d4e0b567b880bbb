// Figures, names, tables and JSON as users see them. A failed write is left in the stream's ferror.
#pragma once

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/array.h"
#include "base/text.h"

struct short_text text_of_bytes(int64_t bytes);     // "512 B", "12.3 MiB"
struct short_text text_of_count(int64_t count);     // "27,292,739"
struct short_text text_of_duration(double seconds); // "12.5 ms", "3.2 s", "4m05s"
// Makes a name safe for a terminal: control characters and bytes that are not UTF-8 become '?'.
void print_name(FILE *stream, const char *name);
// The same for `size` bytes. Returns the columns that they take; with no stream it only measures.
int print_text(FILE *stream, const char *text, size_t size);

// A path as one word of a shell command, and never an option. Too long a one becomes PATH.
struct shell_word {
    char text[512];
};
struct shell_word text_for_shell(const char *path);

struct short_text text_of_integer(int64_t value);
const char *plural(int64_t count); // "s", or "" for one

// These build JSON without a check at every step. Each takes its value over. On failure the
// container is released and becomes NULL, which json_pack's "o" refuses in turn.
static inline void json_push(json_t **array, json_t *value) {
    if (json_array_append_new(*array, value)) {
        json_decref(*array);
        *array = NULL;
    }
}

static inline void json_put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value)) {
        json_decref(*object);
        *object = NULL;
    }
}

// A JSON string of any bytes: what is not UTF-8 becomes U+FFFD. NULL if memory ran out.
json_t *json_name(const char *bytes);
// A JSON number, or null for one that is not finite.
json_t *json_figure(double value);
enum { JSON_STYLE = JSON_COMPACT | JSON_REAL_PRECISION(9) }; // as many digits as a float needs
// Prints a value with no newline, and releases it. NULL, from a failed json_pack, is an error.
tly_status print_json(FILE *stream, json_t *value);
// Lines that are safe for a terminal; the last newline is added.
void print_note(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));
void vprint_note(FILE *stream, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

// Rows are gathered, then printed with their columns aligned. Start one as {.alignment = "lrr"}.
struct table {
    const char *alignment; // 'l' or 'r' for each column; the last letter serves all further ones
    const char *indent;    // optional
    ARRAY(char *) rows;
    bool failed;
};
enum { TABLE_SEPARATOR = 0x1F }; // what a tab in `format` becomes
// Cells are separated by tabs in `format`. They are printed as print_name() does.
void table_row(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Prints the table and frees its rows.
tly_status table_print(struct table *table, FILE *stream);
