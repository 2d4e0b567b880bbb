// Our own JSON Lines. Unknown events and keys are passed over, so that older releases read newer
// traces of the same version.
#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "trace/read/input.h"
#include "trace/schema.h"

enum { MOST_LISTS = 3 };

struct parse {
    struct input *input;
    struct event event;
    void *lists[MOST_LISTS];
    size_t list_count;
};

// pandas writes a column that has gaps as floats, so 7.0 is an integer too.
static bool to_integer(const json_t *value, int64_t *integer) {
    if (json_is_integer(value)) {
        *integer = json_integer_value(value);
        return true;
    }
    double real = json_real_value(value);
    if (!json_is_real(value) || real != floor(real) || fabs(real) > 0x1p53)
        return false;
    *integer = (int64_t)real;
    return true;
}

static int word_index(const char *word, const char *const *words, int unknown) {
    for (int i = 0; i < unknown; i++)
        if (!strcmp(word, words[i]))
            return i;
    return unknown;
}

static bool read_shape(const json_t *value, int64_t *shape, size_t capacity) {
    for (size_t i = 0; i < json_array_size(value) && i < capacity; i++)
        if (!to_integer(json_array_get(value, i), &shape[i]))
            return false;
    return json_is_array(value);
}

// An object, or just the id or the name.
static bool read_access(const json_t *value, struct event_access *access) {
    const json_t *id = json_is_object(value) ? json_object_get(value, "id") : value;
    const char *name =
        json_string_value(json_is_object(value) ? json_object_get(value, "name") : value);
    *access = (struct event_access){.id = -1,
                                    .name = name ? name : "",
                                    .why = json_string_value(json_object_get(value, "why"))};
    return to_integer(id, &access->id) || name;
}

static bool read_list(struct parse *parse, const struct field *field, const json_t *value) {
    size_t count = json_array_size(value);
    if (!count)
        return json_is_array(value);
    bool has_names = field->type == FIELD_NAMES;
    void *items = calloc(count, has_names ? sizeof(char *) : sizeof(struct event_access));
    if (!items)
        return input_out_of_memory(parse->input);
    parse->lists[parse->list_count++] = items;
    memcpy((char *)&parse->event + field->at, &items, sizeof items);
    memcpy((char *)&parse->event + field->count_at, &count, sizeof count);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(value, i);
        if (has_names)
            ((const char **)items)[i] = json_string_value(item);
        if (has_names ? !json_is_string(item)
                      : !read_access(item, (struct event_access *)items + i))
            return false;
    }
    return true;
}

static bool read_field(struct parse *parse, const struct field *field, const json_t *value) {
    struct event *event = &parse->event;
    void *place = (char *)event + field->at;
    const char *text = json_string_value(value);
    const size_t most_rank = sizeof event->tensor.shape / sizeof *event->tensor.shape;
    int64_t session = 0;
    switch (field->type) {
    case FIELD_TEXT:
        *(const char **)place = text;
        return text;
    case FIELD_SESSION:
        if (!to_integer(value, &session) || session < 0 || session > INT_MAX)
            return false;
        event->session = (int)session;
        return true;
    case FIELD_FLAG:
        *(bool *)place = json_is_true(value);
        return json_is_boolean(value);
    case FIELD_NUMBER:
        *(double *)place = json_number_value(value);
        return json_is_number(value);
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
        event->tensor.rank = json_array_size(value) <= most_rank ? (int)json_array_size(value) : -1;
        return read_shape(value, place, most_rank);
    case FIELD_LAYER_SHAPE:
        return read_shape(value, place, 3);
    case FIELD_NAMES:
    case FIELD_ACCESSES:
        return read_list(parse, field, value);
    default:
        return to_integer(value, place);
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
    if (kind == EVENT_STEP || kind == EVENT_POOL)
        event.usage.loss = NAN;
    else if (kind == EVENT_LAYER)
        event.layer.name = "";
    else if (kind == EVENT_ALLOC || kind == EVENT_FREE || kind >= EVENT_REFUSED)
        event.tensor = (struct event_tensor){.name = "",
                                             .dtype = "",
                                             .device = "cpu:0",
                                             .rank = -1,
                                             .offset = -1,
                                             .category = CATEGORY_UNKNOWN};
    return event;
}

static void read_event(struct input *input, enum event_kind kind, const json_t *object) {
    struct parse parse = {.input = input, .event = blank_event(kind)};
    const struct event_schema *schema = &event_schemas[kind];
    for (const struct field *field = schema->fields; field->key && !input->status; field++) {
        const json_t *value = json_object_get(object, field->key);
        if (!value || json_is_null(value)) {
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

static void read_header(struct input *input, const json_t *object) {
    const char *format = json_string_value(json_object_get(object, "format"));
    int64_t version = 0;
    if (!format || strcmp(format, TRACE_FORMAT) != 0)
        input_reject(input, "the header's format is not \"%s\"", TRACE_FORMAT);
    else if (!to_integer(json_object_get(object, "version"), &version) || version < 1)
        input_reject(input, "the header's version must be a whole number from 1");
    else if (version > TRACE_VERSION)
        input_reject(input,
                     "this trace is of version %lld, and this release reads version %d: it needs a "
                     "newer tensortally",
                     (long long)version, TRACE_VERSION);
}

static void read_object(struct input *input, const json_t *object) {
    const char *name = json_string_value(json_object_get(object, "event"));
    if (!name)
        input_reject(input, "the line has no \"event\" key with a name");
    else if (!strcmp(name, "header"))
        read_header(input, object);
    for (int kind = 0; name && kind < EVENT_KIND_COUNT; kind++)
        if (!strcmp(name, event_schemas[kind].name))
            read_event(input, (enum event_kind)kind, object);
}

void read_native(struct input *input) {
    size_t length;
    for (char *line; (line = input_line(input, &length));) {
        if (strspn(line, " \t\r") == length)
            continue;
        json_error_t error;
        errno = 0; // Jansson takes some failed allocations for faults of syntax
        json_t *object = json_loadb(line, length, 0, &error);
        if (object)
            read_object(input, object);
        else if (errno == ENOMEM)
            input_out_of_memory(input);
        else if (json_error_code(&error) == json_error_end_of_input_expected)
            input_reject(input,
                         "more follows the event; each needs a line that ends in LF or CRLF");
        else if (!input->line_is_whole)
            input->source->cut_line = input->line;
        else
            input_reject(input, "not JSON: %s", error.text);
        json_decref(object);
    }
}
