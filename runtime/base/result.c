#include "base/result.h"

#include <math.h>

#include "base/arithmetic.h"
#include "base/error.h"

void result_add_detail(struct result *result, const char *key, json_t *value) {
    if (!result->details)
        result->details = json_object();
    if (json_object_set_new(result->details, key, value) != 0)
        json_put(&result->object, key, NULL); // so that printing says "out of memory"
}

void result_release(struct result *result) {
    json_decref(result->object);
    json_decref(result->details);
    result->object = result->details = NULL;
    if (result->part)
        result_release(result->part);
}

static tly_status print_item(FILE *stream, const struct long_list *list, int64_t index) {
    if (list->item)
        return print_json(stream, list->item(list->context, index));
    double number = list->number(list->context, index);
    if (isfinite(number))
        fprintf(stream, "%.9g", number);
    else
        fputs("null", stream);
    return TLY_OK;
}

static tly_status print_as_json(FILE *stream, const struct result *result) {
    if (!result->object)
        return OUT_OF_MEMORY();
    fputc('{', stream);
    if (json_dumpf(result->object, stream, JSON_STYLE | JSON_EMBED) != 0 && !ferror(stream))
        return OUT_OF_MEMORY();
    const char *comma = json_object_size(result->object) ? "," : "";
    for (int i = 0; i < result->list_count; i++, comma = ",") {
        fputs(comma, stream);
        TRY(print_json(stream, json_name(result->lists[i].key))); // it may be a layer's name
        fputs(":[", stream);
        for (int64_t index = 0; index < result->lists[i].count; index++) {
            fputs(index ? "," : "", stream);
            TRY(print_item(stream, &result->lists[i], index));
        }
        fputc(']', stream);
    }
    if (result->part) {
        fprintf(stream, "%s\"%s\":", comma, result->part_key);
        TRY(print_as_json(stream, result->part));
    }
    fputc('}', stream);
    return TLY_OK;
}

// One object with all that a layout may show, or NULL if memory ran out.
static json_t *gather_for_text(const struct result *result) {
    json_t *object = json_copy(result->object);
    for (const struct long_list *list = result->lists; list < result->lists + result->list_count;
         list++) {
        json_t *items = json_array();
        for (int64_t index = 0; list->item && index < size_min(list->count, MOST_LISTED_IN_TEXT);
             index++)
            json_push(&items, list->item(list->context, index));
        json_put(&object, list->key, items);
    }
    if (result->part)
        json_put(&object, result->part_key, gather_for_text(result->part));
    if (result->details && json_object_update(object, result->details) != 0)
        json_put(&object, "", NULL); // out of memory
    return object;
}

tly_status result_print(FILE *stream, struct result *result, bool as_json) {
    tly_status status = as_json ? print_as_json(stream, result)
                                : render(stream, gather_for_text(result), result->layout);
    if (as_json && status == TLY_OK)
        fputc('\n', stream);
    result_release(result);
    return status;
}
