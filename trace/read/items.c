#include "trace/read/items.h"

#include <errno.h>
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "base/array.h"
#include "base/utf8.h"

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
    struct item *items;
    size_t count, capacity;
    char *text; // the keys and strings, after an empty one
    size_t text_size, text_capacity;
    size_t key, key_length; // of the next item, in `text`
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
    const char *digit = item->text;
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

static bool fail(struct parser *parser, enum parser_status status, const char *cause) {
    parser->status = status;
    snprintf(parser->error, sizeof parser->error, "%.*s", (int)strcspn(cause, "\n"), cause);
    return false;
}

static bool is_too_large(struct parser *parser) {
    return fail(parser, PARSER_INVALID,
                "an event is over the limit of 32 MiB of text or a million values");
}

static bool grow_text(struct parser *parser, size_t size) {
    if (size > MOST_TEXT)
        return is_too_large(parser);
    char *text = malloc(2 * size);
    if (!text)
        return fail(parser, PARSER_NO_MEMORY, "");
    *text = '\0';
    if (parser->text)
        memcpy(text, parser->text, parser->text_size);
    for (struct item *item = parser->items; parser->count && item < parser->items + parser->count;
         item++) {
        item->key = text + (item->key - parser->text);
        item->text = text + (item->text - parser->text);
    }
    free(parser->text);
    parser->text = text;
    parser->text_capacity = 2 * size;
    return true;
}

// Returns where the copy lies in `text`, or 0 after a failure.
static inline size_t keep_text(struct parser *parser, const void *text, size_t length) {
    size_t at = parser->text_size, size = at + length + 1;
    if (size > parser->text_capacity && !grow_text(parser, size))
        return 0;
    memcpy(parser->text + at, text, length);
    parser->text[at + length] = '\0';
    parser->text_size = size;
    return at;
}

static inline bool add_item(struct parser *parser, enum item_type type, size_t text) {
    if (parser->count == MOST_ITEMS)
        return is_too_large(parser);
    if (!array_reserve(&parser->items, &parser->capacity, parser->count + 1, sizeof(struct item)))
        return fail(parser, PARSER_NO_MEMORY, "");
    if (parser->depth > parser->visited_depth)
        parser->items[parser->open[parser->depth - 1]].count++;
    parser->items[parser->count++] = (struct item){.key = parser->text + parser->key,
                                                   .text = parser->text + text,
                                                   .span = 1,
                                                   .key_length = (uint32_t)parser->key_length,
                                                   .type = type};
    parser->key = parser->key_length = 0;
    return true;
}

static inline bool end_item(struct parser *parser) {
    if (parser->depth > parser->visited_depth)
        return true;
    bool is_visited = parser->depth == parser->visited_depth && parser->wanted;
    if (is_visited && !parser->visit(parser->context, parser->items))
        return fail(parser, PARSER_STOPPED, "");
    parser->count = 0;
    parser->text_size = 1;
    return true;
}

static int on_null(void *parser) {
    return add_item(parser, ITEM_NULL, 0) && end_item(parser);
}

static int on_boolean(void *parser, int value) {
    return add_item(parser, value ? ITEM_TRUE : ITEM_FALSE, 0) && end_item(parser);
}

static int on_number(void *parser, const char *text, size_t length) {
    size_t at = keep_text(parser, text, length);
    return at && add_item(parser, ITEM_NUMBER, at) && end_item(parser);
}

// YAJL lets overlong forms and lone surrogates through.
static int on_string(void *context, const unsigned char *text, size_t length) {
    struct parser *parser = context;
    size_t at = keep_text(parser, text, length);
    utf8_repair(parser->text + at);
    return at && add_item(parser, ITEM_STRING, at) && end_item(parser);
}

static int on_key(void *context, const unsigned char *text, size_t length) {
    struct parser *parser = context;
    parser->key = keep_text(parser, text, length);
    parser->key_length = length;
    if (parser->depth == 1 && parser->wanted_key)
        parser->wanted = !strcmp(parser->text + parser->key, parser->wanted_key);
    return parser->key != 0;
}

static bool begin(struct parser *parser, enum item_type type) {
    if (parser->depth == MOST_DEPTH)
        return fail(parser, PARSER_INVALID, "it is nested deeper than the limit of 2,048");
    parser->open[parser->depth] = (uint32_t)parser->count;
    bool is_kept = parser->depth >= parser->visited_depth;
    if (is_kept && !add_item(parser, type, 0))
        return false;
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
        parser->items[first].span = (uint32_t)parser->count - first;
    return end_item(parser);
}

static void **block_of(struct parser *parser, const void *block) {
    void **place = parser->blocks;
    while (*place != block && place < parser->blocks + YAJL_BLOCKS - 1)
        place++;
    return place;
}

// YAJL does not check its allocations, so a failed one jumps out of it for good.
static void *on_realloc(void *context, void *block, size_t size) {
    struct parser *parser = context;
    void **place = block_of(parser, block);
    void *larger = size <= MOST_TEXT ? realloc(block, size) : NULL;
    if (larger)
        return *place = larger;
    if (size > MOST_TEXT)
        is_too_large(parser);
    else
        fail(parser, PARSER_NO_MEMORY, "");
    longjmp(parser->escape, 1);
}

static void *on_malloc(void *parser, size_t size) {
    return on_realloc(parser, NULL, size);
}

static void on_free(void *parser, void *block) {
    *block_of(parser, block) = NULL;
    free(block);
}

static bool start_yajl(struct parser *parser) {
    static const yajl_callbacks callbacks = {on_null,   on_boolean, NULL,      NULL,
                                             on_number, on_string,  on_object, on_key,
                                             on_end,    on_array,   on_end};
    if (setjmp(parser->escape))
        return false;
    parser->yajl =
        yajl_alloc(&callbacks, &(yajl_alloc_funcs){on_malloc, on_realloc, on_free, parser}, parser);
    yajl_config(parser->yajl, yajl_allow_multiple_values, parser->visited_depth == 0);
    return true;
}

struct parser *parser_create(int depth, const char *key, item_visitor *visit, void *context) {
    struct parser *parser = malloc(sizeof *parser);
    if (!parser)
        return NULL;
    *parser = (struct parser){.visited_depth = depth,
                              .wanted_key = key,
                              .wanted = !key,
                              .visit = visit,
                              .context = context,
                              .text_size = 1};
    if (grow_text(parser, 256) && start_yajl(parser))
        return parser;
    parser_free(parser);
    return NULL;
}

void parser_free(struct parser *parser) {
    if (!parser)
        return;
    for (int i = 0; i < YAJL_BLOCKS; i++)
        free(parser->blocks[i]);
    free(parser->items);
    free(parser->text);
    free(parser);
}

enum parser_status parser_feed(struct parser *parser, const char *text, size_t size) {
    if (setjmp(parser->escape))
        return parser->status;
    yajl_status status = text ? yajl_parse(parser->yajl, (const unsigned char *)text, size)
                              : yajl_complete_parse(parser->yajl);
    if (status == yajl_status_error)
        fail(parser, PARSER_INVALID, (const char *)yajl_get_error(parser->yajl, 0, NULL, 0));
    return parser->status;
}

bool parser_is_within_value(const struct parser *parser) {
    return parser->depth > 0;
}

const char *parser_error(const struct parser *parser, size_t *offset) {
    *offset = yajl_get_bytes_consumed(parser->yajl);
    return parser->error;
}

bool parser_has_read(const struct parser *parser, const char *words) {
    return memmem(parser->text, parser->text_size, words, strlen(words)) != NULL;
}
