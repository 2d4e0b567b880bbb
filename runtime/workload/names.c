// What the classes are called: by --names, by the weights, or by the data.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "data/sources/source.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "workload/workload.h"

enum { MOST_NAMES_BYTES = 4 << 20 };

// The list ends with NULL, and points into the array.
static tly_status list_names(const json_t *names, const char ***list) {
    if (!(*list = calloc(json_array_size(names) + 1, sizeof **list)))
        return OUT_OF_MEMORY();
    for (size_t index = 0; index < json_array_size(names); index++)
        (*list)[index] = json_string_value(json_array_get(names, index));
    return TLY_OK;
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

// In training, the weights' names are only those of an earlier run: the data has its own.
tly_status names_read(struct workload *work) {
    struct model *model = &work->model;
    struct weights_source *weights = &work->weights;
    const char *stored = weights_stored_text(work, "class_names");
    json_t **names = work->settings.mode == TLY_INFER ? &model->own_names : &weights->names;
    tly_status status = stored ? metadata_parse_names(stored, names) : TLY_OK;
    if (status != TLY_OK)
        return FAIL(status, "%s: class_names: %s", weights->name, tly_error());
    TRY(list_names(weights->names, &weights->name_list));
    TRY(read_names_file(work));
    model->class_name_count = (int64_t)json_array_size(model->own_names);
    return model->class_name_count > 0 ? list_names(model->own_names, &model->class_names) : TLY_OK;
}

tly_status names_take_from_data(struct model *model, const struct dataset *dataset) {
    if (!(model->class_names = calloc((size_t)dataset->classes + 1, sizeof(char *))))
        return OUT_OF_MEMORY();
    memcpy(model->class_names, dataset->class_names, (size_t)dataset->classes * sizeof(char *));
    model->class_name_count = dataset->classes;
    return TLY_OK;
}

void names_check(const struct workload *work) {
    const struct model *model = &work->model;
    int64_t classes = model->task->classes(model), count = model->class_name_count, same = 0;
    // One yes or no may have a name for each answer.
    if (work->settings.names && classes > 1 && count != classes)
        console_warn(work->console, "%s has %s name%s, but the model has %s classes",
                     work->settings.names, text_of_count(count).text, plural(count),
                     text_of_count(classes).text);
    // With another number of classes, the earlier head is not loaded.
    if (!work->weights.is_given || (int64_t)json_array_size(work->weights.names) != count)
        return;
    const char **earlier = work->weights.name_list;
    while (same < count && strcmp(earlier[same], model->class_names[same]) == 0)
        same++;
    if (same < count)
        console_warn(work->console,
                     "in %s class %s was '%s', and it is now '%s': the last layer starts out "
                     "telling the old classes apart",
                     work->weights.name, text_of_count(same).text, earlier[same],
                     model->class_names[same]);
}

static void print_mask_classes(FILE *stream, const void *classes) {
    mask_classes_print(stream, classes);
}

// After training on 8-bit pictures it stays "auto", so that deeper ones can still be measured.
static tly_status store_pixel_range(const struct workload *work, json_t *metadata) {
    const struct dataset *dataset = work->data.sets[0];
    const char *given = dataset ? dataset->request.pixel_range : work->settings.pixel_range;
    if (dataset && dataset->deep)
        return metadata_take(metadata, "pixel_range", ranges_text(dataset));
    return metadata_set(metadata, "pixel_range",
                        given ? given : weights_stored_text(work, "pixel_range"));
}

tly_status names_store(const struct workload *work, json_t *metadata) {
    const struct model *model = &work->model;
    const struct mask_classes *masks =
        work->data.sets[0] ? work->data.sets[0]->masks.classes : model->mask_classes;
    if (masks)
        TRY(metadata_take(metadata, "mask_classes", printed_text(print_mask_classes, masks)));
    TRY(store_pixel_range(work, metadata));
    if (!model->class_names)
        return TLY_OK;
    json_t *names = json_array();
    for (int64_t index = 0; index < model->class_name_count; index++)
        json_push(&names, json_name(model->class_names[index]));
    char *text = json_dumps(names, JSON_COMPACT);
    json_decref(names);
    return metadata_take(metadata, "class_names", text);
}
