// Builds JSON without a check at every step. Each function takes its value over. On failure the
// container is released and becomes NULL, which json_pack's "o" refuses in turn.
#ifndef BASE_JSON_BUILD_H
#define BASE_JSON_BUILD_H

#include <jansson.h>

static inline void json_push(json_t **array, json_t *value) {
    if (json_array_append_new(*array, value)) {
        json_decref(*array);
        *array = NULL;
    }
}

static inline void json_put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value)) {
        json_decref(*object);
        *object = NULL;
    }
}

#endif
