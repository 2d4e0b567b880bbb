#include <math.h>

#include "trace/schema.h"
#include "trace/write/output.h"

static void put_list(struct output *output, const struct event *event,
                     const struct event_field *field, size_t count) {
    const void *list = (const char *)event + field->at;
    put_text(output, field->after_comma);
    put_text(output, "[");
    for (size_t i = 0; i < count; i++) {
        if (field->type == FIELD_NAMES) {
            put_json_string(output, i ? "," : "", (*(const char *const *const *)list)[i]);
        } else if (field->type == FIELD_ACCESSES) {
            const struct event_access *access = *(const struct event_access *const *)list + i;
            put_integer(output, i ? ",{\"id\":" : "{\"id\":", access->id);
            if (access->name)
                put_json_string(output, ",\"name\":", access->name);
            if (access->why)
                put_json_string(output, ",\"why\":", access->why);
            put_text(output, "}");
        } else {
            put_integer(output, i ? "," : "", ((const int64_t *)list)[i]);
        }
    }
    put_text(output, "]");
}

static void put_field(struct output *output, const struct event *event,
                      const struct event_field *field) {
    const char *key = field->after_comma;
    const void *value = (const char *)event + field->at;
    const size_t *count = (const void *)((const char *)event + field->count_at);
    const int64_t *integer = value;
    switch (field->type) {
    case FIELD_TEXT:
        if (*(const char *const *)value)
            put_json_string(output, key, *(const char *const *)value);
        break;
    case FIELD_INTEGER:
    case FIELD_REQUIRED:
        put_integer(output, key, *integer);
        break;
    case FIELD_NONZERO:
    case FIELD_OFFSET:
        if (field->type == FIELD_OFFSET ? *integer >= 0 : *integer != 0)
            put_integer(output, key, *integer);
        break;
    case FIELD_SESSION:
        if (event->session)
            put_integer(output, key, event->session);
        break;
    case FIELD_FLAG:
        put_format(output, "%s%s", key, *(const bool *)value ? "true" : "false");
        break;
    case FIELD_NUMBER: // with as many digits as a float needs
        if (isfinite(*(const double *)value))
            put_format(output, "%s%.9g", key, *(const double *)value);
        break;
    case FIELD_CATEGORY:
        put_json_string(output, key, category_names[event->tensor.category]);
        break;
    case FIELD_PHASE:
        put_json_string(output, key, phase_names[event->phase]);
        break;
    case FIELD_TENSOR_SHAPE:
        if (event->tensor.rank >= 0)
            put_list(output, event, field, (size_t)event->tensor.rank);
        break;
    case FIELD_LAYER_SHAPE:
        put_list(output, event, field, 3);
        break;
    case FIELD_NAMES:
    case FIELD_ACCESSES:
        if (*count)
            put_list(output, event, field, *count);
        break;
    }
}

void put_native_header(struct output *output) {
    put_format(output, "{\"event\":\"header\",\"format\":\"" TRACE_FORMAT "\",\"version\":%d}\n",
               TRACE_VERSION);
}

void put_native_event(struct output *output, const struct event *event) {
    const struct event_schema *schema = &event_schemas[event->kind];
    put_json_string(output, "{\"event\":", schema->name);
    for (const struct event_field *field = schema->fields; field->key; field++)
        put_field(output, event, field);
    put_last(output, "}\n");
}
