#include "formats/darknet/sections.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "ops/operation.h"

enum { MOST_CFG_BYTES = 1 << 20, MOST_SECTION_KEYS = 64 };

void cfg_check(struct cfg *cfg, tly_status status) {
    cfg->status = status;
    if (status != TLY_OK)
        longjmp(cfg->on_failure, 1);
}

static struct cfg_line *find_key(const struct cfg *cfg, const char *key) {
    for (size_t i = cfg->heading + 1; key && i < cfg->end; i++)
        if (strcmp(cfg->lines.items[i].key, key) == 0)
            return &cfg->lines.items[i];
    return NULL;
}

static tly_status keep_line(struct cfg *cfg, const char *key, const char *value, int number) {
    struct cfg_line line = {map_intern(&cfg->texts, key),
                            value ? map_intern(&cfg->texts, value) : NULL, .number = number};
    if (!line.key || (value && !line.value) || !ARRAY_PUSH(&cfg->lines, line))
        return OUT_OF_MEMORY();
    cfg->end = cfg->lines.count;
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
    if (cfg->lines.count == 0)
        return FAIL(TLY_INVALID, "a Darknet model begins with [net], not '%.60s'", line);
    const char *key = text_trim(strsep(&line, "="));
    if (!line)
        return FAIL(TLY_INVALID, "expected key=value or a [section], not '%.60s'", key);
    const struct cfg_line *first = find_key(cfg, key);
    if (first)
        return graph_warn(cfg->graph,
                          "%s:%d: '%.60s' is repeated from line %d; as in Darknet, the first "
                          "value is used: %.60s",
                          cfg->graph->path, number, key, first->number, first->value);
    if (cfg->lines.count - cfg->heading > MOST_SECTION_KEYS)
        return FAIL(TLY_INVALID, "a section may have at most %d keys", MOST_SECTION_KEYS);
    return keep_line(cfg, key, text_trim(line), number);
}

static tly_status read_line(void *context, char *line, int number) {
    line = text_trim(strsep(&line, "#;"));
    for (char *letter = line; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    if (!*line)
        return TLY_OK;
    return *line == '[' ? read_heading(context, line, number) : read_key(context, line, number);
}

void cfg_read(struct cfg *cfg) {
    cfg_check(cfg, text_read_lines(cfg->graph->path, MOST_CFG_BYTES, read_line, cfg));
    cfg->end = 0;
    if (!cfg_next_section(cfg))
        cfg_check(cfg, FAIL(TLY_INVALID, "%s: it is empty; a Darknet model begins with [net]",
                            cfg->graph->path));
}

bool cfg_next_section(struct cfg *cfg) {
    if (cfg->end == cfg->lines.count)
        return false;
    cfg->heading = cfg->end++;
    while (cfg->end < cfg->lines.count && cfg->lines.items[cfg->end].value)
        cfg->end++;
    return true;
}

static int line_of(const struct cfg *cfg, const char *key) {
    const struct cfg_line *line = find_key(cfg, key);
    return line ? line->number : cfg->lines.items[cfg->heading].number;
}

void cfg_refuse(struct cfg *cfg, const char *key, const char *format, ...) {
    char cause[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    cfg->status = FAIL(TLY_INVALID, "%s:%d: [%.60s]: %s", cfg->graph->path, line_of(cfg, key),
                       cfg->lines.items[cfg->heading].key, cause);
    longjmp(cfg->on_failure, 1);
}

void cfg_warn(struct cfg *cfg, const char *key, const char *message) {
    cfg_check(cfg, graph_warn(cfg->graph, "%s:%d: [%s]: '%.60s' %s", cfg->graph->path,
                              line_of(cfg, key), cfg->lines.items[cfg->heading].key, key, message));
}

static bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; length > 0 && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

void cfg_warn_unused(struct cfg *cfg, const char *harmless) {
    for (size_t i = cfg->heading + 1; i < cfg->end; i++)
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
    double value = fallback;
    if (text && !text_to_number(text, &value))
        cfg_refuse(cfg, key, "%s must be a number, not '%.60s'", key, text);
    return value;
}

int64_t cfg_integer(struct cfg *cfg, const char *key, int64_t fallback, int64_t least) {
    const char *text = cfg_text(cfg, key);
    int64_t value = fallback;
    if (text && (!text_to_integer(text, &value) || value < least || value > INT32_MAX))
        cfg_refuse(cfg, key, "%s must be a whole number from %lld to %d, not '%.60s'", key,
                   (long long)least, INT32_MAX, text);
    return value;
}

struct numbers cfg_numbers(struct cfg *cfg, const char *key) {
    struct numbers numbers = {0};
    for (const char *text = cfg_text(cfg, key); text && *text; numbers.count++) {
        char item[128];
        size_t length = strcspn(text, ",");
        snprintf(item, sizeof item, "%.*s", (int)length, text);
        if (numbers.count == MOST_NUMBERS || length >= sizeof item ||
            !text_to_number(text_trim(item), &numbers.values[numbers.count]))
            cfg_refuse(cfg, key, "%s must be at most %d numbers with commas between; see '%.60s'",
                       key, MOST_NUMBERS, item);
        text += length + (text[length] == ',');
    }
    return numbers;
}

int cfg_choice(struct cfg *cfg, const char *key, int fallback, const char *const *words) {
    const char *text = cfg_text(cfg, key);
    int choice = text ? text_find_word(text, words) : fallback;
    if (!text || choice >= 0)
        return choice;
    struct line_text known = {""};
    for (; *words; words++)
        line_append(&known, *known.text ? ", " : "", *words);
    cfg_refuse(cfg, key, "unknown %s '%.60s'; the known ones are %s", key, text, known.text);
}

struct line_text text_of_numbers(const struct numbers *numbers) {
    struct line_text list = {""};
    for (int i = 0; i < numbers->count; i++)
        line_append(&list, i ? "," : "", text_of_number(numbers->values[i]).text);
    return list;
}

// The value of what stood in braces.
static void append_key(struct cfg *cfg, struct line_text *line, char *fallback) {
    const char *key = strsep(&fallback, "=");
    double number;
    if (!fallback || !text_to_number(fallback, &number))
        line_append(line, "", cfg_integer(cfg, key, 0, 0) ? "yes" : "no");
    else if (strchr(fallback, '.'))
        line_append(line, "", text_of_number(cfg_number(cfg, key, number)).text);
    else
        line_append(
            line, "",
            text_of_number((double)cfg_integer(cfg, key, (int64_t)number, number > 0)).text);
}

void cfg_add(struct cfg *cfg, const char *format, ...) {
    struct line_text pattern, line = {""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(pattern.text, sizeof pattern.text, format, arguments);
    va_end(arguments);
    char *rest = pattern.text, *kind = strsep(&rest, " ");
    while (rest) {
        line_append(&line, "", strsep(&rest, "{"));
        if (rest)
            append_key(cfg, &line, strsep(&rest, "}"));
    }
    if (cfg->top && text_find_word(kind, setting_names) < 0 && !strstr(line.text, "from="))
        line_append(&line, " from=", cfg->top->name);

    tly_node node;
    tly_status status = graph_add(cfg->graph, line_of(cfg, NULL), kind, line.text, &node);
    if (status == TLY_INVALID)
        cfg_refuse(cfg, NULL, "%s", tly_error());
    cfg_check(cfg, status);
    if (node >= 0 && !(cfg->graph->nodes[node]->operation->flags & IS_LOSS))
        cfg->top = cfg->graph->nodes[node];
}
