#include "trace/read/profile.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

int64_t profile_integer(const json_t *object, const char *key, int64_t fallback) {
    const json_t *value = json_object_get(object, key);
    double number = json_number_value(value);
    return json_is_number(value) && fabs(number) <= 0x1p53 ? (int64_t)number : fallback;
}

static int64_t nanoseconds(const json_t *object, const char *key) {
    double microseconds = fmin(fmax(json_number_value(json_object_get(object, key)), 0), 0x1p52);
    double whole = floor(microseconds);
    return (int64_t)whole * 1000 + llround((microseconds - whole) * 1000);
}

static bool has_text(const json_t *object, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(object, key));
    return value && !strcmp(value, text);
}

static bool classify(struct entry *entry) {
    if (!strcmp(entry->name, "[memory]")) {
        entry->kind = ENTRY_MEMORY;
        return true;
    }
    // A GPU's timeline repeats the annotations, later.
    if (!has_text(entry->object, "ph", "X") ||
        has_text(entry->object, "cat", "gpu_user_annotation"))
        return false;
    if (!strncmp(entry->name, PROFILE_STEP_PREFIX, strlen(PROFILE_STEP_PREFIX)))
        entry->kind = ENTRY_STEP;
    else if (!strncmp(entry->name, "Optimizer.", strlen("Optimizer.")))
        entry->kind = ENTRY_OPTIMIZER;
    else
        entry->kind = ENTRY_OPERATOR;
    return entry->kind != ENTRY_OPERATOR || has_text(entry->object, "cat", "cpu_op");
}

static int compare_entries(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    if (a->ns != b->ns)
        return a->ns < b->ns ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->duration_ns != b->duration_ns)
        return a->duration_ns > b->duration_ns ? -1 : 1;
    return a->position < b->position ? -1 : a->position > b->position;
}

static bool parse_whole(struct input *input, json_t **root) {
    struct stat file;
    bool too_large = !stat(input->path, &file) && file.st_size > MOST_PROFILE_BYTES;
    if (!too_large && !input_fill(input, (size_t)MOST_PROFILE_BYTES + 1))
        return false;
    if (too_large || input->end - input->start > MOST_PROFILE_BYTES)
        return input_reject(input,
                            "a PyTorch profile is read whole, and this one is over the limit of %d "
                            "MiB; profile fewer steps",
                            MOST_PROFILE_BYTES / MEBIBYTE);
    // Integers are read as reals, because fields that we do not use can exceed 63 bits.
    json_error_t error;
    errno = 0; // Jansson takes some failed allocations for faults of syntax
    *root = json_loadb(input->buffer + input->start, input->end - input->start,
                       JSON_DECODE_INT_AS_REAL, &error);
    if (*root)
        return true;
    if (errno == ENOMEM)
        return input_out_of_memory(input);
    input->line = error.line;
    return input_reject(input, "this PyTorch profile is cut or damaged: %s", error.text);
}

bool profile_load(struct input *input, struct profile *profile) {
    if (!parse_whole(input, &profile->root))
        return false;
    const json_t *events = json_is_array(profile->root)
                               ? profile->root
                               : json_object_get(profile->root, "traceEvents");
    profile->entries = calloc(json_array_size(events) + 1, sizeof *profile->entries);
    if (!profile->entries)
        return input_out_of_memory(input);
    bool has_memory = false;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *object = json_array_get(events, i);
        struct entry entry = {.object = object,
                              .name = json_string_value(json_object_get(object, "name")),
                              .position = (int64_t)i + 1,
                              .thread = profile_integer(object, "tid", 0),
                              .ns = nanoseconds(object, "ts"),
                              .duration_ns = nanoseconds(object, "dur")};
        if (!entry.name || !classify(&entry))
            continue;
        has_memory |= entry.kind == ENTRY_MEMORY;
        profile->entries[profile->count++] = entry;
    }
    if (!has_memory)
        return input_reject(
            input, "this profile has no [memory] events; record it with profile_memory=True");
    qsort(profile->entries, profile->count, sizeof *profile->entries, compare_entries);
    return true;
}

void profile_free(struct profile *profile) {
    free(profile->entries);
    json_decref(profile->root);
}
