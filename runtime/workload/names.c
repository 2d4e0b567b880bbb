// What the classes are called: by --names, by the weights, or by the data.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "data/ranges.h"
#include "data/sources/source.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "workload/workload.h"

enum { MOST_NAMES_BYTES = 4 << 20 };

static tly_status allocate_names(struct model *model, int64_t count) {
    model->class_names = calloc((size_t)count + 1, sizeof *model->class_names);
    model->class_name_count = model->class_names ? count : 0;
    return model->class_names ? TLY_OK : OUT_OF_MEMORY();
}

// `names` stays NULL if the weights have none.
static tly_status read_stored_names(const struct workload *work, json_t **names) {
    const char *text = weights_stored_text(work, "class_names");
    tly_status status = text ? metadata_parse_names(text, names) : TLY_OK;
    return status == TLY_OK ? TLY_OK
                            : FAIL(status, "%s: class_names: %s", work->weights.name, tly_error());
}

static tly_status read_name(void *names, char *line, int number) {
    (void)number;
    line = text_trim(line);
    return !*line || json_array_append_new(names, json_name(line)) == 0 ? TLY_OK : OUT_OF_MEMORY();
}

// New names for the classes are welcome; the old ones in another order are a mistake.
static tly_status check_order(const char *path, const json_t *names, const json_t *stored) {
    struct map positions = {0};
    tly_status status = TLY_OK;
    for (size_t index = 0; status == TLY_OK && index < json_array_size(stored); index++) {
        const char *name = json_string_value(json_array_get(stored, index));
        size_t *position = map_insert(&positions, text_key(name), sizeof *position, NULL);
        if (position)
            *position = index;
        else
            status = OUT_OF_MEMORY();
    }
    for (size_t index = 0; status == TLY_OK && index < json_array_size(names); index++) {
        const json_t *name = json_array_get(names, index);
        const size_t *position = map_find(&positions, text_key(json_string_value(name)));
        if (position && !json_equal(name, json_array_get(stored, index)))
            status =
                FAIL(TLY_INVALID,
                     "%s makes '%s' class %zu, but it was class %zu in training. Leave --names "
                     "out, since the weights name their classes",
                     path, json_string_value(name), index, *position);
    }
    map_free(&positions);
    return status;
}

// --names comes before the weights' names, and those before a file in the data's folder.
static tly_status read_names_file(struct workload *work) {
    struct model *model = &work->model;
    const char *path = work->settings.names;
    struct data_name in_folder;
    if (!path && !model->own_names && model->task->names_file && work->settings.data) {
        in_folder = name_format("%s/%s", work->settings.data, model->task->names_file);
        path = access(in_folder.text, F_OK) == 0 ? in_folder.text : NULL;
    }
    if (!path)
        return TLY_OK;
    json_t *names = json_array();
    tly_status status =
        names ? text_read_lines(path, MOST_NAMES_BYTES, read_name, names) : OUT_OF_MEMORY();
    if (status == TLY_OK)
        status = check_order(path, names, model->own_names);
    json_decref(model->own_names);
    model->own_names = names;
    return status;
}

static tly_status read_earlier_names(struct workload *work) {
    struct weights_source *weights = &work->weights;
    TRY(read_stored_names(work, &weights->names));
    size_t count = json_array_size(weights->names);
    if (!(weights->name_list = calloc(count + 1, sizeof *weights->name_list)))
        return OUT_OF_MEMORY();
    for (size_t index = 0; index < count; index++)
        weights->name_list[index] = json_string_value(json_array_get(weights->names, index));
    return TLY_OK;
}

tly_status names_read(struct workload *work) {
    struct model *model = &work->model;
    TRY(work->settings.mode == TLY_INFER ? read_stored_names(work, &model->own_names)
                                         : read_earlier_names(work));
    TRY(read_names_file(work));
    size_t count = json_array_size(model->own_names);
    if (count > 0)
        TRY(allocate_names(model, (int64_t)count));
    for (size_t index = 0; index < count; index++)
        model->class_names[index] = json_string_value(json_array_get(model->own_names, index));
    return TLY_OK;
}

tly_status names_take_from_data(struct model *model, const struct dataset *dataset) {
    TRY(allocate_names(model, dataset->classes));
    memcpy(model->class_names, dataset->class_names, (size_t)dataset->classes * sizeof(char *));
    return TLY_OK;
}

static void warn_of_other_classes(const struct workload *work, const json_t *stored) {
    const struct model *model = &work->model;
    if ((int64_t)json_array_size(stored) != model->class_name_count)
        return; // then the head has another shape too, and is not loaded
    for (int64_t index = 0; index < model->class_name_count; index++) {
        const char *name = json_string_value(json_array_get(stored, (size_t)index));
        if (strcmp(name, model->class_names[index]) != 0) {
            console_warn(work->console,
                         "in %s class %s was '%s', and it is now '%s': the last layer starts out "
                         "telling the old classes apart",
                         work->weights.name, text_of_count(index).text, name,
                         model->class_names[index]);
            return;
        }
    }
}

tly_status names_check(const struct workload *work) {
    const struct model *model = &work->model;
    int64_t classes = model->task->classes(model);
    // One yes or no may have a name for each answer.
    if (work->settings.names && classes > 1 && model->class_name_count != classes)
        console_warn(work->console, "%s has %s name%s, but the model has %s classes",
                     work->settings.names, text_of_count(model->class_name_count).text,
                     plural(model->class_name_count), text_of_count(classes).text);
    if (work->weights.names && work->weights.is_given)
        warn_of_other_classes(work, work->weights.names);
    return TLY_OK;
}

// Frees the text, which is NULL if memory ran out.
static tly_status store_text(json_t *metadata, const char *key, char *text) {
    tly_status status = text ? metadata_set(metadata, key, text) : OUT_OF_MEMORY();
    free(text);
    return status;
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

// After training on 8-bit pictures it stays "auto", so that deeper ones can still be measured.
static tly_status store_pixel_range(const struct workload *work, json_t *metadata) {
    const struct dataset *dataset = work->data.sets[0];
    const char *given = dataset ? dataset->request.pixel_range : work->settings.pixel_range;
    if (dataset && dataset->deep)
        return store_text(metadata, "pixel_range", ranges_text(dataset));
    return metadata_set(metadata, "pixel_range",
                        given ? given : weights_stored_text(work, "pixel_range"));
}

tly_status names_store(const struct workload *work, json_t *metadata) {
    const struct model *model = &work->model;
    const struct mask_classes *masks =
        work->data.sets[0] ? work->data.sets[0]->masks.classes : model->mask_classes;
    if (masks)
        TRY(store_text(metadata, "mask_classes", text_of_mask_classes(masks)));
    TRY(store_pixel_range(work, metadata));
    if (!model->class_names)
        return TLY_OK;
    json_t *names = json_array();
    for (int64_t index = 0; index < model->class_name_count; index++)
        json_push(&names, json_name(model->class_names[index]));
    char *text = json_dumps(names, JSON_COMPACT);
    json_decref(names);
    return store_text(metadata, "class_names", text);
}
