#include "formats/darknet/sections.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

static struct cfg_line *find_key(const struct cfg *cfg, const char *key) {
    for (size_t i = cfg->heading + 1; key && i < cfg->lines.count && cfg->lines.items[i].value; i++)
        if (strcmp(cfg->lines.items[i].key, key) == 0)
            return &cfg->lines.items[i];
    return NULL;
}

static tly_status keep_line(struct cfg *cfg, const char *key, const char *value, int number) {
    char *copy = malloc(strlen(key) + (value ? strlen(value) : 0) + 2);
    if (!copy || !ARRAY_RESERVE(&cfg->lines, cfg->lines.count + 1)) {
        free(copy);
        return OUT_OF_MEMORY();
    }
    char *rest = stpcpy(copy, key) + 1;
    if (value)
        stpcpy(rest, value);
    cfg->lines.items[cfg->lines.count++] =
        (struct cfg_line){copy, value ? rest : NULL, number, false};
    return TLY_OK;
}

static tly_status read_heading(struct cfg *cfg, char *line, int number) {
    char *end = strchr(line, ']');
    if (!end || end[1])
        return FAIL(TLY_INVALID, "expected a section such as [convolutional], not '%.60s'", line);
    *end = '\0';
    cfg->heading = cfg->lines.count;
    return keep_line(cfg, text_trim(line + 1), NULL, number);
}

static tly_status read_key(struct cfg *cfg, char *line, int number) {
    char *equals = strchr(line, '=');
    if (cfg->lines.count == 0)
        return FAIL(TLY_INVALID, "a Darknet model begins with [net], not '%.60s'", line);
    if (!equals)
        return FAIL(TLY_INVALID, "expected key=value or a [section], not '%.60s'", line);
    *equals = '\0';
    const char *key = text_trim(line), *value = text_trim(equals + 1);
    const struct cfg_line *first = find_key(cfg, key);
    if (first)
        return graph_warn(cfg->graph,
                          "%s:%d: '%.60s' is repeated from line %d; as in Darknet, the first "
                          "value is used: %.60s",
                          cfg->path, number, key, first->number, first->value);
    if (cfg->lines.count - cfg->heading > MOST_SECTION_KEYS)
        return FAIL(TLY_INVALID, "a section may have at most %d keys", MOST_SECTION_KEYS);
    return keep_line(cfg, key, value, number);
}

static tly_status read_line(void *context, char *line, int number) {
    line[strcspn(line, "#;")] = '\0';
    line = text_trim(line);
    for (char *letter = line; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    if (!*line)
        return TLY_OK;
    return *line == '[' ? read_heading(context, line, number) : read_key(context, line, number);
}

tly_status cfg_read(struct cfg *cfg) {
    TRY(text_read_lines(cfg->path, MOST_CFG_BYTES, read_line, cfg));
    cfg->heading = 0;
    if (cfg->lines.count == 0)
        return FAIL(TLY_INVALID, "%s: it is empty; a Darknet model begins with [net]", cfg->path);
    return TLY_OK;
}

void cfg_free(struct cfg *cfg) {
    for (size_t i = 0; i < cfg->lines.count; i++)
        free(cfg->lines.items[i].key);
    free(cfg->lines.items);
}

size_t cfg_next_heading(const struct cfg *cfg) {
    size_t next = cfg->heading + 1;
    while (next < cfg->lines.count && cfg->lines.items[next].value)
        next++;
    return next;
}

static int line_of(const struct cfg *cfg, const char *key) {
    const struct cfg_line *line = find_key(cfg, key);
    return line ? line->number : cfg->lines.items[cfg->heading].number;
}

void cfg_refuse(struct cfg *cfg, const char *key, const char *format, ...) {
    if (cfg->status != TLY_OK)
        return;
    char cause[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    cfg->status = FAIL(TLY_INVALID, "%s:%d: [%.60s]: %s", cfg->path, line_of(cfg, key),
                       cfg->lines.items[cfg->heading].key, cause);
}

void cfg_warn(struct cfg *cfg, const char *key, const char *message) {
    if (cfg->status == TLY_OK)
        cfg->status =
            graph_warn(cfg->graph, "%s:%d: [%s]: '%.60s' %s", cfg->path, line_of(cfg, key),
                       cfg->lines.items[cfg->heading].key, key, message);
}

static bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; length > 0 && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

void cfg_warn_unused(struct cfg *cfg, const char *harmless) {
    for (size_t i = cfg->heading + 1; i < cfg->lines.count && cfg->lines.items[i].value; i++)
        if (!cfg->lines.items[i].used && !has_word(harmless, cfg->lines.items[i].key))
            cfg_warn(cfg, cfg->lines.items[i].key, "is not a known key here, and is ignored");
}

const char *cfg_text(struct cfg *cfg, const char *key) {
    struct cfg_line *line = find_key(cfg, key);
    if (!line)
        return NULL;
    line->used = true;
    return line->value;
}

double cfg_number(struct cfg *cfg, const char *key, double fallback) {
    const char *text = cfg_text(cfg, key);
    double value;
    if (!text)
        return fallback;
    if (text_to_number(text, &value))
        return value;
    cfg_refuse(cfg, key, "%s must be a number, not '%.60s'", key, text);
    return fallback;
}

int64_t cfg_integer(struct cfg *cfg, const char *key, int64_t fallback, int64_t least) {
    const char *text = cfg_text(cfg, key);
    int64_t value;
    if (!text)
        return fallback;
    if (text_to_integer(text, &value) && value >= least && value <= INT32_MAX)
        return value;
    cfg_refuse(cfg, key, "%s must be a whole number from %lld to %d, not '%.60s'", key,
               (long long)least, INT32_MAX, text);
    return fallback;
}

const char *cfg_flag(struct cfg *cfg, const char *key) {
    return cfg_integer(cfg, key, 0, 0) ? "yes" : "no";
}

struct numbers cfg_numbers(struct cfg *cfg, const char *key) {
    struct numbers numbers = {0};
    for (const char *text = cfg_text(cfg, key); text && *text; numbers.count++) {
        char item[128];
        size_t length = strcspn(text, ",");
        snprintf(item, sizeof item, "%.*s", (int)length, text);
        if (numbers.count == MOST_NUMBERS || length >= sizeof item ||
            !text_to_number(text_trim(item), &numbers.values[numbers.count])) {
            cfg_refuse(cfg, key, "%s must be at most %d numbers with commas between; see '%.60s'",
                       key, MOST_NUMBERS, item);
            return (struct numbers){0};
        }
        text += length + (text[length] == ',');
    }
    return numbers;
}

int cfg_choice(struct cfg *cfg, const char *key, int fallback, const char *const *words) {
    const char *text = cfg_text(cfg, key);
    int choice = text ? text_find_word(text, words) : fallback;
    if (choice >= 0)
        return choice;
    struct list_text known = {""};
    for (; *words; words++)
        list_append(&known, ", ", *words);
    cfg_refuse(cfg, key, "unknown %s '%.60s'; the known ones are %s", key, text ? text : "",
               known.text);
    return fallback;
}

tly_node cfg_add(struct cfg *cfg, const char *kind, const char *format, ...) {
    if (cfg->status != TLY_OK)
        return 0;
    char attributes[MOST_ATTRIBUTE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(attributes, sizeof attributes, format, arguments);
    va_end(arguments);

    tly_node node = 0;
    tly_status status = graph_add(cfg->graph, line_of(cfg, NULL), kind, attributes, &node);
    if (status == TLY_OK)
        return node;
    cfg_refuse(cfg, NULL, "%s", tly_error());
    cfg->status = status;
    return 0;
}

void list_append(struct list_text *list, const char *separator, const char *item) {
    size_t length = strlen(list->text);
    snprintf(list->text + length, sizeof list->text - length, "%s%s", length ? separator : "",
             item);
}

struct list_text list_of_numbers(const struct numbers *numbers) {
    struct list_text list = {""};
    for (int i = 0; i < numbers->count; i++)
        list_append(&list, ",", text_of_number(numbers->values[i]).text);
    return list;
}
