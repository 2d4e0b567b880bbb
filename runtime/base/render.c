#include "base/render.h"

#include <stdlib.h>
#include <string.h>

#include "base/display.h"
#include "base/error.h"

// Where keys are looked up: an item, and then the items that contain it.
struct render_scope {
    json_t *item;
    const char *name;
    const struct render_scope *outer;
};

struct layout_printer {
    FILE *stream;
    struct table table;
    tly_status status;
};

static json_t *look_up(const struct render_scope *scope, const char *path) {
    if (!strcmp(path, "."))
        return scope->item;
    size_t length = strcspn(path, ".");
    json_t *value = NULL;
    for (; scope && !value; scope = scope->outer)
        value = json_object_getn(scope->item, path, length);
    while (path[length]) {
        path += length + 1;
        length = strcspn(path, ".");
        value = json_object_getn(value, path, length);
    }
    return json_is_null(value) ? NULL : value;
}

static bool condition_holds(const struct render_scope *scope, const char *condition) {
    const json_t *value = look_up(scope, condition + strspn(condition, "?!"));
    bool is_set = json_is_true(value) || json_number_value(value) != 0 ||
                  json_string_length(value) || json_array_size(value) || json_object_size(value);
    return is_set != (*condition == '!');
}

static const char *default_format(const char *key, const json_t *value) {
    if (text_ends_with(key, "bytes"))
        return "bytes";
    if (text_ends_with(key, "seconds"))
        return "duration";
    if (!strcmp(key, "ns") || text_ends_with(key, "_ns") || text_ends_with(key, ".ns"))
        return "ns";
    if (text_ends_with(key, "shape"))
        return "shape";
    return json_is_real(value) ? "number" : "count";
}

static void print_number(FILE *out, const json_t *value, const char *format) {
    double number = json_number_value(value);
    int64_t whole = json_is_integer(value)                ? json_integer_value(value)
                    : number > -0x1p63 && number < 0x1p63 ? (int64_t)number
                                                          : INT64_MAX;
    if (!strcmp(format, "bytes"))
        fputs(text_of_bytes(whole).text, out);
    else if (!strcmp(format, "change"))
        fprintf(out, "%s%s", whole > 0 ? "+" : "", whole ? text_of_bytes(whole).text : "");
    else if (!strcmp(format, "count") || !strcmp(format, "cells"))
        fputs(text_of_count(whole).text, out);
    else if (!strcmp(format, "integer") || !strcmp(format, "shape"))
        fputs(text_of_integer(whole).text, out);
    else if (!strcmp(format, "percent"))
        fprintf(out, "%.1f%%", 100 * number);
    else if (!strcmp(format, "duration"))
        fputs(text_of_duration(number).text, out);
    else if (!strcmp(format, "ns"))
        fputs(text_of_duration(number / 1e9).text, out);
    else if (!strcmp(format, "s"))
        fputs(plural(whole), out);
    else if (*format >= '0' && *format <= '9')
        fprintf(out, "%.*f", *format - '0', number);
    else
        fprintf(out, "%g", number);
}

static void print_value(FILE *out, const json_t *value, const char *format) {
    if (json_is_string(value))
        print_name(out, json_string_value(value));
    else if (json_is_number(value))
        print_number(out, value, format);
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "yes" : "no", out);
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (i > 0 && !strcmp(format, "cells"))
            fputc(TABLE_SEPARATOR, out);
        else if (i > 0)
            fputs(strcmp(format, "shape") ? ", " : "x", out);
        print_value(out, json_array_get(value, i), format);
    }
}

// False if the value is absent. Without `out` it only finds that out.
static bool print_placeholder(FILE *out, const struct render_scope *scope, char *key) {
    if (*key == '?' || *key == '!')
        return condition_holds(scope, key);
    if (*key == '@') {
        if (out && scope->name)
            print_name(out, scope->name);
        return scope->name;
    }
    char *format = key, *divisor = key;
    strsep(&format, ":");
    strsep(&divisor, "/");
    const json_t *value = look_up(scope, key);
    double whole = divisor ? json_number_value(look_up(scope, divisor)) : 1;
    if (!value || whole == 0)
        return false;
    if (out && divisor)
        fprintf(out, "%.1f%%", 100 * json_number_value(value) / whole);
    else if (out)
        print_value(out, value, format ? format : default_format(key, value));
    return true;
}

// Prints `*text` up to its end or the end of a choice, and leaves it there. False if a value is
// absent. Without `out` it only finds that out.
static bool expand(FILE *out, const struct render_scope *scope, const char **text) {
    bool complete = true;
    while (**text && **text != '|' && **text != ']') {
        char character = *(*text)++;
        if (character == '{') {
            char key[128];
            size_t length = strcspn(*text, "}");
            snprintf(key, sizeof key, "%.*s", (int)length, *text);
            complete &= print_placeholder(out, scope, key);
            *text += length + 1;
        } else if (character == '[') {
            bool chosen = false;
            do {
                const char *choice = *text;
                if (expand(NULL, scope, text) && !chosen)
                    chosen = expand(out, scope, &choice);
            } while (*(*text)++ == '|');
        } else {
            if (character == '\\')
                character = *(*text)++;
            if (out)
                fputc(character == '\t' ? TABLE_SEPARATOR : character, out);
        }
    }
    return complete;
}

static void end_table(struct layout_printer *printer) {
    tly_status status = table_print(&printer->table, printer->stream);
    if (status != TLY_OK)
        printer->status = status;
    printer->table.alignment = "l";
}

static void print_lines(struct layout_printer *printer, const struct render_scope *scope,
                        const char *text) {
    char *lines = NULL;
    size_t size;
    FILE *out = open_memstream(&lines, &size);
    bool complete = out && expand(out, scope, &text);
    if (!out || fclose(out) || !lines)
        printer->status = OUT_OF_MEMORY();
    for (char *rest = lines; complete && rest;) {
        const char *line = strsep(&rest, "\n");
        if (strchr(line, TABLE_SEPARATOR)) {
            table_row(&printer->table, "%s", line);
            continue;
        }
        if (printer->table.rows.count)
            end_table(printer);
        fprintf(printer->stream, "%s\n", line);
    }
    free(lines);
}

static void print_layout(struct layout_printer *printer, const struct render_scope *scope,
                         const struct layout *layout);

static void print_item(struct layout_printer *printer, const struct render_scope *scope,
                       const struct layout *entry) {
    if (entry->text)
        print_lines(printer, scope, entry->text);
    if (entry->lines)
        print_layout(printer, scope, entry->lines);
}

static void print_items(struct layout_printer *printer, const struct render_scope *outer,
                        const struct layout *entry) {
    json_t *items = look_up(outer, entry->each);
    json_int_t limit =
        entry->limit_key ? json_integer_value(look_up(outer, entry->limit_key)) : entry->limit;
    json_int_t count = (json_int_t)json_array_size(items) + (json_int_t)json_object_size(items);
    json_int_t bytes = 0;
    void *member = json_object_iter(items);
    for (json_int_t i = 0; i < count; i++, member = json_object_iter_next(items, member)) {
        json_t *item = member ? json_object_iter_value(member) : json_array_get(items, (size_t)i);
        struct render_scope scope = {item, json_object_iter_key(member), outer};
        if (!limit || i < limit)
            print_item(printer, &scope, entry);
        else
            bytes +=
                json_integer_value(json_is_object(item) ? json_object_get(item, "bytes") : item);
    }
    if (!entry->rest || !limit || count <= limit)
        return;
    struct render_scope rest = {json_pack("{sI sI}", "count", count - limit, "bytes", bytes), NULL,
                                outer};
    if (rest.item)
        print_lines(printer, &rest, entry->rest);
    else
        printer->status = OUT_OF_MEMORY();
    json_decref(rest.item);
}

static void print_layout(struct layout_printer *printer, const struct render_scope *scope,
                         const struct layout *layout) {
    for (const struct layout *entry = layout; entry->text || entry->lines; entry++) {
        if (entry->when && !condition_holds(scope, entry->when))
            continue;
        if (entry->align) {
            end_table(printer);
            printer->table.alignment = entry->align;
        }
        if (entry->each)
            print_items(printer, scope, entry);
        else if (entry->within)
            print_item(printer, &(struct render_scope){look_up(scope, entry->within), NULL, scope},
                       entry);
        else
            print_item(printer, scope, entry);
    }
}

tly_status render(FILE *stream, json_t *result, const struct layout *layout) {
    if (!result || !layout) {
        TRY(print_json(stream, result));
        fputc('\n', stream);
        return TLY_OK;
    }
    struct layout_printer printer = {stream, {.alignment = "l"}, TLY_OK};
    print_layout(&printer, &(struct render_scope){.item = result}, layout);
    end_table(&printer);
    json_decref(result);
    return printer.status;
}
