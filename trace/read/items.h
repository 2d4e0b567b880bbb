// JSON from a streaming parser, one small value at a time, in buffers that the next value reuses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum item_type {
    ITEM_NULL,
    ITEM_FALSE,
    ITEM_TRUE,
    ITEM_NUMBER,
    ITEM_STRING,
    ITEM_ARRAY,
    ITEM_OBJECT,
};

// What an array or an object holds follows it.
struct item {
    const char *key;                              // "" outside an object
    const char *text;                             // a string as UTF-8, or a number as it is written
    uint32_t count;                               // of its members
    uint32_t span;                                // itself and all that it holds
    uint32_t key_length, key_offset, text_offset; // for the parser, whose buffer may move
    enum item_type type;
};

// The member of an array or an object that follows `member`, or the first after NULL; or NULL.
static inline const struct item *item_next(const struct item *whole, const struct item *member) {
    member = member ? member + member->span : whole + 1;
    return member < whole + whole->span ? member : NULL;
}

// These take NULL for an item, and give NULL or false for one of another type.
const struct item *item_member(const struct item *object, const char *key); // the first, if several
const struct item *item_at(const struct item *array, size_t index);
const char *item_string(const struct item *item);
// pandas writes a column that has gaps as floats, so 7.0 is an integer too.
bool item_integer(const struct item *item, int64_t *value);

// The item lasts for the call. False stops the parser.
typedef bool item_visitor(void *context, const struct item *item);

enum parser_status { PARSER_OK, PARSER_STOPPED, PARSER_INVALID, PARSER_NO_MEMORY };

// Visits the values that lie `depth` arrays or objects deep. At depth 0 there may be many, and at
// depth 2 they are those under the outermost object's `key`. NULL if memory ran out.
struct parser *parser_create(int depth, const char *key, item_visitor *visit, void *context);
void parser_free(struct parser *parser);

// NULL ends the text. Nothing more may be fed after a failure.
enum parser_status parser_feed(struct parser *parser, const char *text, size_t size);
bool parser_is_within_value(const struct parser *parser);

// After PARSER_INVALID: the cause, how far into the last text it lies, and whether a key or a
// string of the current value holds `words`.
const char *parser_error(const struct parser *parser, size_t *offset);
bool parser_has_read(const struct parser *parser, const char *words);
