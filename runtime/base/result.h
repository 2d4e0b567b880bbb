// What a command has to say, for the renderer to print as text or as a line of JSON.
#pragma once

#include "base/display.h"
#include "base/render.h"

enum {
    MOST_LONG_LISTS = 12,
    MOST_LISTED_IN_TEXT = 1000, // items of a long list
};

// A list that is made while it is printed, because as one JSON value it might not fit the budget.
// It has one of the two functions. Text shows only lists of items.
struct long_list {
    const char *key;
    int64_t count;
    const void *context;
    double (*number)(const void *context, int64_t index);
    json_t *(*item)(const void *context, int64_t index);
};

struct result {
    json_t *object;
    const struct layout *layout;
    json_t *details; // further members that only the text shows; or NULL

    struct long_list lists[MOST_LONG_LISTS];
    int list_count;
    const char *part_key; // a member that is a result itself, with long lists of its own
    struct result *part;
};

static inline void result_add_list(struct result *result, struct long_list list) {
    result->lists[result->list_count++] = list;
}

// Takes over `value`.
void result_add_detail(struct result *result, const char *key, json_t *value);
// Releases the result, also after a failure.
tly_status result_print(FILE *stream, struct result *result, bool as_json);
void result_release(struct result *result);
