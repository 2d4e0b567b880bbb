#include <math.h>

#include "trace/schema.h"
#include "trace/write/syntaxes.h"

static void put_text_field(struct output *output, const struct snippet *key, const char *text) {
    if (!text)
        return;
    put_snippet(output, key);
    put_json_string(output, text);
}

static void put_integer_field(struct output *output, const struct snippet *key, int64_t value) {
    put_snippet(output, key);
    put_integer(output, value);
}

static void put_shape(struct output *output, const int64_t *shape, int rank) {
    if (rank < 0)
        return;
    put_text(output, ",\"shape\":[");
    for (int i = 0; i < rank; i++) {
        if (i > 0)
            put_text(output, ",");
        put_integer(output, shape[i]);
    }
    put_text(output, "]");
}

static void put_access(struct output *output, const struct event_access *access) {
    static const struct snippet name = SNIPPET(",\"name\":"), why = SNIPPET(",\"why\":");
    put_text(output, "{\"id\":");
    put_integer(output, access->id);
    put_text_field(output, &name, access->name);
    put_text_field(output, &why, access->why);
    put_text(output, "}");
}

static void put_list(struct output *output, const struct field *field, const void *list,
                     size_t count) {
    if (!count)
        return;
    put_snippet(output, &field->after_comma);
    for (size_t i = 0; i < count; i++) {
        put_bytes(output, i ? "," : "[", 1);
        if (field->type == FIELD_NAMES)
            put_json_string(output, (*(const char *const *const *)list)[i]);
        else
            put_access(output, *(const struct event_access *const *)list + i);
    }
    put_text(output, "]");
}

static void put_field(struct output *output, const struct event *event, const struct field *field) {
    const void *value = (const char *)event + field->at;
    const void *count = (const char *)event + field->count_at;
    const int64_t *integer = value;
    switch (field->type) {
    case FIELD_TEXT:
        put_text_field(output, &field->after_comma, *(const char *const *)value);
        break;
    case FIELD_INTEGER:
    case FIELD_REQUIRED:
        put_integer_field(output, &field->after_comma, *integer);
        break;
    case FIELD_NONZERO:
    case FIELD_OFFSET:
        if (field->type == FIELD_OFFSET ? *integer >= 0 : *integer != 0)
            put_integer_field(output, &field->after_comma, *integer);
        break;
    case FIELD_SESSION:
        if (event->session)
            put_integer_field(output, &field->after_comma, event->session);
        break;
    case FIELD_FLAG:
        put_snippet(output, &field->after_comma);
        put_text(output, *(const bool *)value ? "true" : "false");
        break;
    case FIELD_NUMBER:
        if (isfinite(*(const double *)value)) {
            put_snippet(output, &field->after_comma);
            put_number(output, *(const double *)value);
        }
        break;
    case FIELD_CATEGORY:
        put_text_field(output, &field->after_comma, category_names[event->tensor.category]);
        break;
    case FIELD_PHASE:
        put_text_field(output, &field->after_comma, phase_names[event->phase]);
        break;
    case FIELD_TENSOR_SHAPE:
    case FIELD_LAYER_SHAPE:
        put_shape(output, integer, field->type == FIELD_LAYER_SHAPE ? 3 : event->tensor.rank);
        break;
    case FIELD_NAMES:
    case FIELD_ACCESSES:
        put_list(output, field, value, *(const size_t *)count);
        break;
    }
}

void put_native_header(struct output *output) {
    put_text(output, "{\"event\":\"header\",\"format\":\"" TRACE_FORMAT "\",\"version\":");
    put_integer(output, TRACE_VERSION);
    put_text(output, "}");
    put_line_end(output);
}

void put_native_event(struct output *output, const struct event *event) {
    const struct event_schema *schema = &event_schemas[event->kind];
    put_text(output, "{\"event\":");
    put_json_string(output, schema->name);
    for (const struct field *field = schema->fields; field->key; field++)
        put_field(output, event, field);
    put_text(output, "}");
    put_line_end(output);
}
