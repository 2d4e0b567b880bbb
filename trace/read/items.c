#include "trace/read/items.h"

#include <errno.h>
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <yajl/yajl_parse.h>

#include "base/array.h"
#include "base/text.h"

enum { MOST_DEPTH = 2048, MOST_TEXT = 32 << 20, MOST_ITEMS = 1 << 20, YAJL_BLOCKS = 16 };

struct parser {
    yajl_handle yajl;
    void *blocks[YAJL_BLOCKS]; // all that YAJL holds
    jmp_buf escape;
    enum parser_status status;
    char error[160];

    int visited_depth;
    const char *wanted_key;
    bool wanted;
    item_visitor *visit;
    void *context;

    int depth;
    uint32_t open[MOST_DEPTH]; // the arrays and objects that have not ended, by depth
    ARRAY(struct item) items;
    ARRAY(char) text;                // the keys and strings, after an empty one
    uint32_t key_offset, key_length; // of the next item
};

const struct item *item_member(const struct item *object, const char *key) {
    size_t length = strlen(key);
    if (object && object->type == ITEM_OBJECT)
        for (const struct item *member = NULL; (member = item_next(object, member));)
            if (member->key_length == length && *member->key == *key && !strcmp(member->key, key))
                return member;
    return NULL;
}

const struct item *item_at(const struct item *array, size_t index) {
    if (array && array->type == ITEM_ARRAY)
        for (const struct item *member = NULL; (member = item_next(array, member));)
            if (index-- == 0)
                return member;
    return NULL;
}

const char *item_string(const struct item *item) {
    return item && item->type == ITEM_STRING ? item->text : NULL;
}

bool item_integer(const struct item *item, int64_t *value) {
    if (!item || item->type != ITEM_NUMBER)
        return false;
    const char *digit = item->text; // most are short, and this is faster than strtoll
    for (*value = 0; *digit >= '0' && *digit <= '9' && *value < INT64_MAX / 100; digit++)
        *value = *value * 10 + (*digit - '0');
    if (!*digit)
        return true;
    char *end;
    errno = 0;
    *value = strtoll(item->text, &end, 10);
    if (!*end)
        return !errno;
    double real = strtod(item->text, NULL);
    if (real != floor(real) || fabs(real) > 0x1p53)
        return false;
    *value = (int64_t)real;
    return true;
}

// YAJL does not check its allocations, so a failure has to jump out of it for good.
static _Noreturn void fail(struct parser *parser, enum parser_status status, const char *cause) {
    parser->status = status;
    snprintf(parser->error, sizeof parser->error, "%.*s", (int)strcspn(cause, "\n"), cause);
    longjmp(parser->escape, 1);
}

static inline void check_growth(struct parser *parser, bool is_within_limits, bool was_allocated) {
    if (!is_within_limits)
        fail(parser, PARSER_INVALID,
             "an event is over the limit of 32 MiB of text or a million values");
    if (!was_allocated)
        fail(parser, PARSER_NO_MEMORY, "");
}

// Returns where the copy lies in `text`.
static inline uint32_t keep_text(struct parser *parser, const void *text, size_t length) {
    size_t at = parser->text.count, size = at + length + 1;
    check_growth(parser, size <= MOST_TEXT, ARRAY_RESERVE(&parser->text, size));
    *(char *)mempcpy(parser->text.items + at, text, length) = '\0';
    parser->text.count = size;
    return (uint32_t)at;
}

static inline void add_item(struct parser *parser, enum item_type type, uint32_t text_offset) {
    struct item item = {.span = 1, parser->key_length, parser->key_offset, text_offset, type};
    bool was_added = ARRAY_PUSH(&parser->items, item);
    check_growth(parser, parser->items.count <= MOST_ITEMS, was_added);
    if (parser->depth > parser->visited_depth)
        parser->items.items[parser->open[parser->depth - 1]].count++;
    parser->key_offset = parser->key_length = 0;
}

// Like YAJL's other callbacks below, it returns true for "go on".
static inline bool end_item(struct parser *parser) {
    if (parser->depth > parser->visited_depth)
        return true;
    struct item *items = parser->items.items;
    for (size_t i = 0; i < parser->items.count; i++) {
        items[i].key = parser->text.items + items[i].key_offset;
        items[i].text = parser->text.items + items[i].text_offset;
    }
    bool is_visited = parser->depth == parser->visited_depth && parser->wanted;
    if (is_visited && !parser->visit(parser->context, items))
        fail(parser, PARSER_STOPPED, "");
    parser->items.count = 0;
    parser->text.count = 1;
    return true;
}

static int on_null(void *parser) {
    add_item(parser, ITEM_NULL, 0);
    return end_item(parser);
}

static int on_boolean(void *parser, int value) {
    add_item(parser, value ? ITEM_TRUE : ITEM_FALSE, 0);
    return end_item(parser);
}

static int on_number(void *parser, const char *text, size_t length) {
    add_item(parser, ITEM_NUMBER, keep_text(parser, text, length));
    return end_item(parser);
}

static int on_string(void *context, const unsigned char *text, size_t length) {
    struct parser *parser = context;
    uint32_t offset = keep_text(parser, text, length);
    utf8_repair(parser->text.items + offset); // YAJL lets overlong forms and surrogates through
    add_item(parser, ITEM_STRING, offset);
    return end_item(parser);
}

static int on_key(void *context, const unsigned char *text, size_t length) {
    struct parser *parser = context;
    parser->key_offset = keep_text(parser, text, length);
    parser->key_length = (uint32_t)length;
    if (parser->depth == 1 && parser->wanted_key)
        parser->wanted = !strcmp(parser->text.items + parser->key_offset, parser->wanted_key);
    return true;
}

static bool begin(struct parser *parser, enum item_type type) {
    if (parser->depth == MOST_DEPTH)
        fail(parser, PARSER_INVALID, "it is nested deeper than the limit of 2,048");
    parser->open[parser->depth] = (uint32_t)parser->items.count;
    if (parser->depth >= parser->visited_depth)
        add_item(parser, type, 0);
    parser->depth++;
    return true;
}

static int on_object(void *parser) {
    return begin(parser, ITEM_OBJECT);
}

static int on_array(void *parser) {
    return begin(parser, ITEM_ARRAY);
}

static int on_end(void *context) {
    struct parser *parser = context;
    uint32_t first = parser->open[--parser->depth];
    if (parser->depth >= parser->visited_depth)
        parser->items.items[first].span = (uint32_t)parser->items.count - first;
    return end_item(parser);
}

static void **block_of(struct parser *parser, const void *block) {
    void **place = parser->blocks;
    while (*place != block && place < parser->blocks + YAJL_BLOCKS - 1)
        place++;
    return place;
}

static void *on_realloc(void *parser, void *block, size_t size) {
    void **place = block_of(parser, block);
    void *larger = size <= MOST_TEXT ? realloc(block, size) : NULL;
    check_growth(parser, size <= MOST_TEXT, larger);
    return *place = larger;
}

static void *on_malloc(void *parser, size_t size) {
    return on_realloc(parser, NULL, size);
}

static void on_free(void *parser, void *block) {
    *block_of(parser, block) = NULL;
    free(block);
}

struct parser *parser_create(int depth, const char *key, item_visitor *visit, void *context) {
    struct parser *parser = malloc(sizeof *parser);
    if (parser)
        *parser = (struct parser){.visited_depth = depth, key, !key, visit, context};
    return parser;
}

void parser_free(struct parser *parser) {
    if (!parser)
        return;
    for (int i = 0; i < YAJL_BLOCKS; i++)
        free(parser->blocks[i]);
    free(parser->items.items);
    free(parser->text.items);
    free(parser);
}

enum parser_status parser_feed(struct parser *parser, const char *text, size_t size) {
    static const yajl_callbacks callbacks = {on_null,   on_boolean, NULL,      NULL,
                                             on_number, on_string,  on_object, on_key,
                                             on_end,    on_array,   on_end};
    if (setjmp(parser->escape))
        return parser->status;
    if (!parser->yajl) {
        keep_text(parser, "", 0);
        yajl_alloc_funcs allocator = {on_malloc, on_realloc, on_free, parser};
        parser->yajl = yajl_alloc(&callbacks, &allocator, parser);
        yajl_config(parser->yajl, yajl_allow_multiple_values, parser->visited_depth == 0);
    }
    yajl_status status = text ? yajl_parse(parser->yajl, (const unsigned char *)text, size)
                              : yajl_complete_parse(parser->yajl);
    if (status == yajl_status_error)
        fail(parser, PARSER_INVALID, (const char *)yajl_get_error(parser->yajl, 0, NULL, 0));
    return PARSER_OK;
}

bool parser_is_within_value(const struct parser *parser) {
    return parser->depth > 0;
}

const char *parser_error(const struct parser *parser, size_t *offset) {
    *offset = yajl_get_bytes_consumed(parser->yajl);
    return parser->error;
}

bool parser_has_read(const struct parser *parser, const char *words) {
    return memmem(parser->text.items, parser->text.count, words, strlen(words)) != NULL;
}
