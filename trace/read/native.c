// Our own JSON Lines. Unknown events and keys are passed over, so that older releases read newer
// traces of the same version.
#include <limits.h>
#include <math.h>

#include "trace/read/input.h"
#include "trace/read/items.h"
#include "trace/schema.h"

enum { MOST_LISTS = 3, MOST_FIELDS = 32 };

struct native_reader {
    struct input *input;
    struct parser *parser;
    int64_t last_read; // the line of the latest value
    struct event event;
    void *lists[MOST_LISTS]; // of that event
    size_t list_count;
};

static int word_index(const char *word, const char *const *words, int unknown) {
    for (int i = 0; i < unknown; i++)
        if (!strcmp(word, words[i]))
            return i;
    return unknown;
}

static bool read_shape(const struct item *value, int64_t *shape, size_t capacity) {
    for (size_t i = 0; i < value->count && i < capacity; i++)
        if (!item_integer(item_at(value, i), &shape[i]))
            return false;
    return value->type == ITEM_ARRAY;
}

// An object, or just the id or the name.
static bool read_access(const struct item *value, struct event_access *access) {
    bool is_object = value->type == ITEM_OBJECT;
    const char *name = item_string(is_object ? item_member(value, "name") : value);
    *access = (struct event_access){.name = name ? name : "",
                                    .why = item_string(item_member(value, "why"))};
    if (item_integer(is_object ? item_member(value, "id") : value, &access->id))
        return true;
    access->id = -1;
    return name;
}

static void free_lists(struct native_reader *reader) {
    while (reader->list_count)
        free(reader->lists[--reader->list_count]);
}

static bool read_list(struct native_reader *reader, const struct event_field *field,
                      const struct item *value) {
    size_t count = value->count, i = 0;
    if (!count || value->type != ITEM_ARRAY)
        return value->type == ITEM_ARRAY;
    bool has_names = field->type == FIELD_NAMES;
    void *items = calloc(count, has_names ? sizeof(char *) : sizeof(struct event_access));
    input_check_memory(reader->input, items);
    reader->lists[reader->list_count++] = items;
    memcpy((char *)&reader->event + field->at, &items, sizeof items);
    memcpy((char *)&reader->event + field->count_at, &count, sizeof count);
    for (const struct item *item = NULL; (item = item_next(value, item)); i++) {
        if (has_names)
            ((const char **)items)[i] = item_string(item);
        if (has_names ? !item_string(item) : !read_access(item, (struct event_access *)items + i))
            return false;
    }
    return true;
}

// Returns NULL, or what the value should have been.
static const char *read_field(struct native_reader *reader, const struct event_field *field,
                              const struct item *value) {
    struct event *event = &reader->event;
    void *place = (char *)event + field->at;
    const size_t most_rank = COUNT_OF(event->tensor.shape);
    int64_t session = 0;
    switch (field->type) {
    case FIELD_TEXT:
        *(const char **)place = value->text;
        break;
    case FIELD_CATEGORY:
        event->tensor.category =
            (enum category)word_index(value->text, category_names, CATEGORY_UNKNOWN);
        break;
    case FIELD_PHASE:
        event->phase = (enum phase)word_index(value->text, phase_names, PHASE_UNKNOWN);
        break;
    case FIELD_SESSION:
        if (!item_integer(value, &session) || session < 0 || session > INT_MAX)
            return "a whole number";
        event->session = (int)session;
        return NULL;
    case FIELD_FLAG:
        *(bool *)place = value->type == ITEM_TRUE;
        return value->type == ITEM_TRUE || value->type == ITEM_FALSE ? NULL : "true or false";
    case FIELD_NUMBER:
        *(double *)place = strtod(value->text, NULL);
        return value->type == ITEM_NUMBER && isfinite(*(double *)place) ? NULL : "a number";
    case FIELD_TENSOR_SHAPE:
        event->tensor.rank = value->count <= most_rank ? (int)value->count : -1;
        return read_shape(value, place, most_rank) ? NULL : "a list of whole numbers";
    case FIELD_LAYER_SHAPE:
        return read_shape(value, place, 3) ? NULL : "a list of whole numbers";
    case FIELD_NAMES:
        return read_list(reader, field, value) ? NULL : "a list of names";
    case FIELD_ACCESSES:
        return read_list(reader, field, value) ? NULL : "a list of tensors";
    default:
        return item_integer(value, place) ? NULL : "a whole number";
    }
    return value->type == ITEM_STRING ? NULL : "a string";
}

// Keys mostly come in the table's order, so each search begins where the last one ended.
static void match_keys(const struct event_field *fields, const struct item *object,
                       const struct item **values) {
    const struct event_field *field = fields;
    for (const struct item *member = NULL; (member = item_next(object, member));) {
        const struct event_field *first = field;
        bool found = false;
        do {
            found = *field->key == *member->key && !strcmp(field->key, member->key);
            if (found)
                values[field - fields] = member->type == ITEM_NULL ? NULL : member;
            field = field[1].key ? field + 1 : fields;
        } while (!found && field != first);
    }
}

static void read_event(struct native_reader *reader, enum event_kind kind,
                       const struct item *object) {
    const struct event_schema *schema = &event_schemas[kind];
    const struct item *values[MOST_FIELDS] = {0};
    match_keys(schema->fields, object, values);
    reader->event = input_event(reader->input, kind);
    for (const struct event_field *field = schema->fields; field->key; field++) {
        const struct item *value = values[field - schema->fields];
        if (!value && field->type == FIELD_REQUIRED)
            input_reject(reader->input, "this %s event has no \"%s\"", schema->name, field->key);
        const char *expected = value ? read_field(reader, field, value) : NULL;
        if (expected)
            input_reject(reader->input, "\"%s\" must be %s", field->key, expected);
    }
    input_emit(reader->input, reader->event);
    free_lists(reader);
}

static void read_header(struct input *input, const struct item *object) {
    const char *format = item_string(item_member(object, "format"));
    int64_t version = 0;
    if (!format || strcmp(format, TRACE_FORMAT) != 0)
        input_reject(input, "the header's format is not \"%s\"", TRACE_FORMAT);
    if (!item_integer(item_member(object, "version"), &version) || version < 1)
        input_reject(input, "the header's version must be a whole number from 1");
    if (version > TRACE_VERSION)
        input_reject(input,
                     "this trace is of version %lld, and this release reads version %d: it needs a "
                     "newer tensortally",
                     (long long)version, TRACE_VERSION);
}

static bool read_object(void *context, const struct item *object) {
    struct native_reader *reader = context;
    struct input *input = reader->input;
    const char *name = item_string(item_member(object, "event"));
    if (reader->last_read == input->line)
        input_reject(input, "more follows the event; each needs a line that ends in LF or CRLF");
    reader->last_read = input->line;
    if (!name)
        input_reject(input, "the line has no \"event\" key with a name");
    if (!strcmp(name, "header"))
        read_header(input, object);
    for (int kind = 0; kind < EVENT_KIND_COUNT; kind++)
        if (*name == *event_schemas[kind].name && !strcmp(name, event_schemas[kind].name))
            read_event(reader, (enum event_kind)kind, object);
    return true;
}

static void free_reader(void *reader) {
    free_lists(reader);
    parser_free(((struct native_reader *)reader)->parser);
}

void read_native(struct input *input) {
    struct native_reader *reader = input_state(input, sizeof *reader, free_reader);
    reader->input = input;
    struct parser *parser = reader->parser = parser_create(0, NULL, read_object, reader);
    input_check_memory(input, parser);
    size_t length, offset;
    for (char *line; (line = input_line(input, &length));) {
        if (strspn(line, " \t\r") == length)
            continue;
        line[length] = '\n'; // so that no word or string runs on into the next line
        enum parser_status status = parser_feed(parser, line, length + 1);
        input_check_memory(input, status != PARSER_NO_MEMORY);
        if (status == PARSER_OK && reader->last_read == input->line &&
            !parser_is_within_value(parser))
            continue;
        if (input->line_is_whole)
            input_reject(input, "not JSON: %s",
                         status == PARSER_OK ? "the line ends within a value"
                                             : parser_error(parser, &offset));
        input->source->cut_line = input->line;
    }
}
