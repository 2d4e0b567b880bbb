// What a job's classes are called: by --names, by its weights, or by its data.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/json_build.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "job/job.h"

enum { MOST_NAMES_BYTES = 4 << 20 };

const char *job_class_name(const struct job *job, int64_t index) {
    return index < job->class_name_count ? job->class_names[index] : NULL;
}

static tly_status make_room_for_names(struct job *job, int64_t count) {
    job->class_names = calloc((size_t)count + 1, sizeof *job->class_names);
    return job->class_names ? TLY_OK : OUT_OF_MEMORY();
}

static tly_status read_stored_names(const char *path, json_t **names) {
    json_t *metadata;
    TRY(checkpoint_metadata(path, &metadata));
    const char *text = json_string_value(json_object_get(metadata, "class_names"));
    tly_status status = text ? metadata_parse_names(text, names) : TLY_OK;
    json_decref(metadata);
    return status == TLY_OK ? TLY_OK : FAIL(status, "%s: class_names %s", path, tly_error());
}

static tly_status read_name(void *names, char *line, int number) {
    (void)number;
    line = text_trim(line);
    return !*line || json_array_append_new(names, json_name(line)) == 0 ? TLY_OK : OUT_OF_MEMORY();
}

// New names for the classes are welcome; the old ones in another order are a slip.
static void warn_if_reordered(const struct job *job, const char *path, const json_t *names,
                              const json_t *stored) {
    size_t index = 0;
    while (json_equal(json_array_get(names, index), json_array_get(stored, index)))
        index++;
    const json_t *name = json_array_get(names, index);
    for (size_t other = index + 1; other < json_array_size(stored); other++)
        if (json_equal(name, json_array_get(stored, other))) {
            job_warn(job, "%s makes '%s' class %zu, but it was class %zu in training", path,
                     json_string_value(name), index, other);
            return;
        }
}

// --names comes before the weights' names, and those before a detector's classes.txt.
static tly_status read_names_file(struct job *job) {
    const char *path = job->options.names;
    char beside[PATH_MAX];
    if (!path && !job->stored_names && job->detects && job->options.data) {
        snprintf(beside, sizeof beside, "%s/classes.txt", job->options.data);
        path = access(beside, F_OK) == 0 ? beside : NULL;
    }
    if (!path)
        return TLY_OK;
    json_t *names = json_array();
    tly_status status =
        names ? text_read_lines(path, MOST_NAMES_BYTES, read_name, names) : OUT_OF_MEMORY();
    if (status == TLY_OK)
        warn_if_reordered(job, path, names, job->stored_names);
    json_decref(job->stored_names);
    job->stored_names = names;
    return status;
}

tly_status job_read_names(struct job *job, const char *path) {
    if (path && job->mode == TLY_INFER)
        TRY(read_stored_names(path, &job->stored_names));
    TRY(read_names_file(job));
    size_t count = json_array_size(job->stored_names);
    if (count > 0)
        TRY(make_room_for_names(job, (int64_t)count));
    for (size_t index = 0; index < count; index++) {
        job->class_names[index] = json_string_value(json_array_get(job->stored_names, index));
        if (!job->class_names[index])
            return FAIL(TLY_INVALID, "%s: class_names is not a list of names", path);
    }
    job->class_name_count = (int64_t)count;
    return TLY_OK;
}

tly_status job_take_data_names(struct job *job, const struct dataset *dataset) {
    TRY(make_room_for_names(job, dataset->classes));
    memcpy(job->class_names, dataset->class_names, (size_t)dataset->classes * sizeof(char *));
    job->class_name_count = dataset->classes;
    return TLY_OK;
}

static void warn_of_other_classes(const struct job *job, const json_t *stored) {
    if ((int64_t)json_array_size(stored) != job->class_name_count)
        return; // then so is the head of another shape
    for (int64_t index = 0; index < job->class_name_count; index++) {
        const char *name = json_string_value(json_array_get(stored, (size_t)index));
        if (name && strcmp(name, job->class_names[index]) != 0) {
            job_warn(job,
                     "in %s class %s was '%s', and it is now '%s': the last layer starts out "
                     "telling the old classes apart",
                     job->options.weights, text_of_count(index).text, name,
                     job->class_names[index]);
            return;
        }
    }
}

tly_status job_check_names(const struct job *job) {
    int64_t classes = job->detects ? job->detector.classes : job_model_classes(job);
    if (job->options.names && classes > 0 && job->class_name_count != classes)
        job_warn(job, "%s has %s name%s, but the model has %s classes", job->options.names,
                 text_of_count(job->class_name_count).text, plural(job->class_name_count),
                 text_of_count(classes).text);
    json_t *stored = NULL;
    if (job->mode == TLY_TRAIN && job->options.weights)
        TRY(read_stored_names(job->options.weights, &stored));
    warn_of_other_classes(job, stored);
    json_decref(stored);
    return TLY_OK;
}

// Frees the text, which is NULL if memory ran out.
static tly_status store_text(json_t *metadata, const char *key, char *text) {
    bool failed = !text || json_object_set_new(metadata, key, json_string(text)) != 0;
    free(text);
    return failed ? OUT_OF_MEMORY() : TLY_OK;
}

static char *text_of_mask_classes(const struct mask_classes *classes) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    mask_classes_print(stream, classes);
    if (fclose(stream) == 0)
        return text;
    free(text);
    return NULL;
}

tly_status job_store_classes(const struct job *job, json_t *metadata) {
    const struct mask_classes *masks =
        job->datasets[0] ? job->datasets[0]->masks.classes : job->mask_classes;
    if (masks)
        TRY(store_text(metadata, "mask_classes", text_of_mask_classes(masks)));
    if (!job->class_names)
        return TLY_OK;
    json_t *names = json_array();
    for (int64_t index = 0; index < job->class_name_count; index++)
        json_push(&names, json_name(job->class_names[index]));
    char *text = json_dumps(names, JSON_COMPACT);
    json_decref(names);
    return store_text(metadata, "class_names", text);
}
