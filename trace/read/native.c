// Our own JSON Lines. Unknown events and keys are passed over, so that older releases read newer
// traces of the same version.
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "trace/read/input.h"
#include "trace/read/items.h"
#include "trace/schema.h"

enum { MOST_LISTS = 3, MOST_FIELDS = 32 };

struct parse {
    struct input *input;
    struct event event;
    void *lists[MOST_LISTS];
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

static bool read_list(struct parse *parse, const struct field *field, const struct item *value) {
    size_t count = value->count, i = 0;
    if (!count || value->type != ITEM_ARRAY)
        return value->type == ITEM_ARRAY;
    bool has_names = field->type == FIELD_NAMES;
    void *items = calloc(count, has_names ? sizeof(char *) : sizeof(struct event_access));
    if (!items)
        return input_out_of_memory(parse->input);
    parse->lists[parse->list_count++] = items;
    memcpy((char *)&parse->event + field->at, &items, sizeof items);
    memcpy((char *)&parse->event + field->count_at, &count, sizeof count);
    for (const struct item *item = NULL; (item = item_next(value, item));) {
        if (has_names)
            ((const char **)items)[i] = item_string(item);
        if (has_names ? !item_string(item) : !read_access(item, (struct event_access *)items + i))
            return false;
        i++;
    }
    return true;
}

static bool read_field(struct parse *parse, const struct field *field, const struct item *value) {
    struct event *event = &parse->event;
    void *place = (char *)event + field->at;
    const char *text = item_string(value);
    const size_t most_rank = COUNT_OF(event->tensor.shape);
    int64_t session = 0;
    switch (field->type) {
    case FIELD_TEXT:
        *(const char **)place = text;
        return text;
    case FIELD_SESSION:
        if (!item_integer(value, &session) || session < 0 || session > INT_MAX)
            return false;
        event->session = (int)session;
        return true;
    case FIELD_FLAG:
        *(bool *)place = value->type == ITEM_TRUE;
        return value->type == ITEM_TRUE || value->type == ITEM_FALSE;
    case FIELD_NUMBER:
        *(double *)place = strtod(value->text, NULL);
        return value->type == ITEM_NUMBER && isfinite(*(double *)place);
    case FIELD_CATEGORY:
        if (text)
            event->tensor.category =
                (enum category)word_index(text, category_names, CATEGORY_UNKNOWN);
        return text;
    case FIELD_PHASE:
        if (text)
            event->phase = (enum phase)word_index(text, phase_names, PHASE_UNKNOWN);
        return text;
    case FIELD_TENSOR_SHAPE:
        event->tensor.rank = value->count <= most_rank ? (int)value->count : -1;
        return read_shape(value, place, most_rank);
    case FIELD_LAYER_SHAPE:
        return read_shape(value, place, 3);
    case FIELD_NAMES:
    case FIELD_ACCESSES:
        return read_list(parse, field, value);
    default:
        return item_integer(value, place);
    }
}

static const char *expectation(enum field_type type) {
    switch (type) {
    case FIELD_TEXT:
    case FIELD_CATEGORY:
    case FIELD_PHASE:
        return "a string";
    case FIELD_FLAG:
        return "true or false";
    case FIELD_NUMBER:
        return "a number";
    case FIELD_TENSOR_SHAPE:
    case FIELD_LAYER_SHAPE:
        return "a list of whole numbers";
    case FIELD_NAMES:
        return "a list of names";
    case FIELD_ACCESSES:
        return "a list of tensors";
    default:
        return "a whole number";
    }
}

static struct event blank_event(enum event_kind kind) {
    struct event event;
    memset(&event, 0, sizeof event); // an initialiser would clear only the union's first member
    event.kind = kind;
    event.op = "";
    event.phase = PHASE_UNKNOWN;
    if (kind == EVENT_STEP || kind == EVENT_POOL || kind == EVENT_START)
        event.usage.loss = NAN;
    else if (kind == EVENT_LAYER)
        event.layer.name = "";
    else if (kind == EVENT_MODULE || kind == EVENT_OPTIMIZER)
        event.module = (struct event_module){.name = "", .kind = ""};
    else if (kind == EVENT_NOTE)
        event.note.text = "";
    else if (kind == EVENT_ALLOC || kind == EVENT_FREE || kind >= EVENT_REFUSED)
        event.tensor = (struct event_tensor){.name = "",
                                             .dtype = "",
                                             .device = "cpu:0",
                                             .rank = -1,
                                             .offset = -1,
                                             .category = CATEGORY_UNKNOWN};
    return event;
}

// Keys mostly come in the table's order, so each search begins where the last one ended.
static void match_keys(const struct field *fields, const struct item *object,
                       const struct item **values) {
    const struct field *field = fields;
    for (const struct item *member = NULL; (member = item_next(object, member));) {
        const struct field *first = field;
        bool found = false;
        do {
            found = *field->key == *member->key && !strcmp(field->key, member->key);
            if (found)
                values[field - fields] = member;
            field = field[1].key ? field + 1 : fields;
        } while (!found && field != first);
    }
}

static void read_event(struct input *input, enum event_kind kind, const struct item *object) {
    struct parse parse = {.input = input, .event = blank_event(kind)};
    const struct event_schema *schema = &event_schemas[kind];
    const struct item *values[MOST_FIELDS] = {0};
    match_keys(schema->fields, object, values);
    for (const struct field *field = schema->fields; field->key && !input->status; field++) {
        const struct item *value = values[field - schema->fields];
        if (!value || value->type == ITEM_NULL) {
            if (field->type == FIELD_REQUIRED)
                input_reject(input, "this %s event has no \"%s\"", schema->name, field->key);
        } else if (!read_field(&parse, field, value) && !input->status) {
            input_reject(input, "\"%s\" must be %s", field->key, expectation(field->type));
        }
    }
    if (!input->status)
        input_emit(input, &parse.event);
    for (size_t i = 0; i < parse.list_count; i++)
        free(parse.lists[i]);
}

static void read_header(struct input *input, const struct item *object) {
    const char *format = item_string(item_member(object, "format"));
    int64_t version = 0;
    if (!format || strcmp(format, TRACE_FORMAT) != 0)
        input_reject(input, "the header's format is not \"%s\"", TRACE_FORMAT);
    else if (!item_integer(item_member(object, "version"), &version) || version < 1)
        input_reject(input, "the header's version must be a whole number from 1");
    else if (version > TRACE_VERSION)
        input_reject(input,
                     "this trace is of version %lld, and this release reads version %d: it needs a "
                     "newer tensortally",
                     (long long)version, TRACE_VERSION);
}

struct lines {
    struct input *input;
    int64_t last_read; // the line of the latest value
};

static bool read_object(void *context, const struct item *object) {
    struct lines *lines = context;
    struct input *input = lines->input;
    const char *name = item_string(item_member(object, "event"));
    if (lines->last_read == input->line)
        return input_reject(input,
                            "more follows the event; each needs a line that ends in LF or CRLF");
    lines->last_read = input->line;
    if (!name)
        return input_reject(input, "the line has no \"event\" key with a name");
    if (!strcmp(name, "header"))
        read_header(input, object);
    for (int kind = 0; kind < EVENT_KIND_COUNT; kind++)
        if (*name == *event_schemas[kind].name && !strcmp(name, event_schemas[kind].name))
            read_event(input, (enum event_kind)kind, object);
    return !input->status;
}

void read_native(struct input *input) {
    struct lines lines = {input, 0};
    struct parser *parser = parser_create(0, NULL, read_object, &lines);
    if (!parser)
        input_out_of_memory(input);
    size_t length, offset;
    for (char *line; (line = input_line(input, &length));) {
        if (strspn(line, " \t\r") == length)
            continue;
        line[length] = '\n'; // so that no word or string runs on into the next line
        enum parser_status status = parser_feed(parser, line, length + 1);
        bool is_whole = lines.last_read == input->line && !parser_is_within_value(parser);
        if (status == PARSER_NO_MEMORY)
            input_out_of_memory(input);
        else if (status == PARSER_STOPPED || (status == PARSER_OK && is_whole))
            continue;
        else if (!input->line_is_whole)
            input->source->cut_line = input->line;
        else
            input_reject(input, "not JSON: %s",
                         status == PARSER_OK ? "the line ends within a value"
                                             : parser_error(parser, &offset));
    }
    parser_free(parser);
}
