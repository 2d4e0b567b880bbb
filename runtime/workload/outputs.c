// The files that a run will write, each checked against those that it reads.
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "data/sources/listing.h"
#include "data/sources/source.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"
#include "tasks/task.h"
#include "workload/workload.h"

struct checker {
    const struct workload *work;
    struct hash_set inputs; // listed when the first output is found to exist
};

static tly_status add_input(struct hash_set *inputs, const char *path) {
    return hash_set_add(inputs, &(uint64_t){output_identity(path)}, 1);
}

static tly_status add_pictures(struct hash_set *inputs, const struct dataset *dataset) {
    int64_t count =
        dataset->source->name ? dataset_pictures(dataset, dataset->examples - 1).end : 0;
    for (int64_t picture = 0; picture < count; picture++) {
        TRY(add_input(inputs, source_name(dataset, PART_IMAGE, picture).text));
        if (source_wants(dataset, LABEL_MASK))
            TRY(add_input(inputs, source_name(dataset, PART_MASK, picture).text));
    }
    return TLY_OK;
}

// Training may save over the weights that it starts from, which are then kept under another name.
static tly_status list_inputs(const struct workload *work, struct hash_set *inputs) {
    const struct settings *settings = &work->settings;
    const char *paths[] = {settings->model, settings->data, settings->evaluation, settings->names,
                           work->model.graph ? work->model.graph->path : NULL};
    for (size_t index = 0; index < COUNT_OF(paths); index++)
        TRY(add_input(inputs, paths[index]));
    for (int index = 0; index < settings->input_count; index++)
        TRY(add_input(inputs, settings->inputs[index]));
    for (int index = 0; index < MOST_ORDERS && work->data.sets[index]; index++)
        TRY(add_pictures(inputs, work->data.sets[index]));
    return TLY_OK;
}

// The inputs that are found by way of others, and the weights.
static bool is_also_read(const struct workload *work, struct output_file file) {
    const struct settings *settings = &work->settings;
    const struct dataset *dataset = work->data.sets[0];
    bool is_checkpoint = file.kind == OUTPUT_WEIGHTS && settings->mode == TLY_TRAIN;
    const char *weights = settings->resume ? settings->resume : settings->weights;
    if (same_file(file.path, weights))
        return !is_checkpoint;
    if (dataset && source_wants(dataset, LABEL_FILES) && text_ends_with(file.path, ".txt"))
        return true;
    if (dataset && !dataset->source->name && (is_idx(file.path) || is_cifar(file.path)))
        return true;
    const char *models[] = {settings->model, weights};
    for (size_t index = 0; index < COUNT_OF(models) && file.kind != OUTPUT_PNG; index++)
        if (models[index] && names_onnx(models[index]) &&
            onnx_keeps_weights_in(models[index], file.path))
            return true;
    return false;
}

static tly_status check(struct checker *checker, struct output_file file) {
    if (!output_identity(file.path))
        return TLY_OK;
    if (checker->inputs.count == 0)
        TRY(list_inputs(checker->work, &checker->inputs));
    if (is_also_read(checker->work, file))
        TRY(add_input(&checker->inputs, file.path));
    return output_check(file.path, file.kind, checker->work->settings.session.overwrite,
                        &checker->inputs);
}

static tly_status check_pictures(struct checker *checker, const char *folder) {
    const struct dataset *dataset = checker->work->data.sets[0];
    for (int64_t example = 0; folder && dataset && example < dataset->examples; example++)
        TRY(check(checker, (struct output_file){picture_file_path(dataset, folder, example).text,
                                                OUTPUT_PNG}));
    return TLY_OK;
}

// Predicted masks among the true ones would be trained on as true, even where they replace none.
static tly_status check_mask_folder(const struct workload *work) {
    const char *folder = work->settings.masks;
    struct data_name pair[PART_COUNT];
    if (!folder || !work->data.sets[0] || work->settings.session.overwrite ||
        !pairs_find(name_format("%s/..", folder).text, pair) ||
        !same_folder(pair[PART_MASK].text, folder))
        return TLY_OK;
    struct data_name first = dataset_example_name(work->data.sets[0], 0);
    if (!same_file(name_format("%s/%s", pair[PART_IMAGE].text, basename(first.text)).text,
                   first.text))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%s holds the pictures' own masks; name another folder, or give --overwrite",
                folder);
}

static tly_status check_all(struct checker *checker, struct output_file more) {
    const struct settings *settings = &checker->work->settings;
    bool is_first = ranks_is_first(checker->work->ranks); // the others write only their traces
    struct data_name best = checkpoint_best_path(settings->save ? settings->save : "");
    const struct output_file files[] = {
        {settings->trace, OUTPUT_TRACE},
        {settings->save, OUTPUT_WEIGHTS},
        {settings->save && settings->keep_best && !output_is_stream(settings->save) ? best.text
                                                                                    : NULL,
         OUTPUT_WEIGHTS},
        {settings->report, OUTPUT_PAGE},
        {settings->held_out, OUTPUT_TABLE},
        {settings->predictions, OUTPUT_TABLE},
        more,
    };
    for (size_t index = 0; index < (is_first ? COUNT_OF(files) : 1); index++) {
        for (size_t other = 0; other < index; other++)
            if (same_file(files[index].path, files[other].path))
                return FAIL(TLY_INVALID, "%s is given twice, and would be written over",
                            files[index].path);
        TRY(check(checker, files[index]));
    }
    TRY(check_mask_folder(checker->work));
    TRY(check_pictures(checker, settings->masks));
    return check_pictures(checker, settings->draw);
}

tly_status workload_check_outputs(const struct workload *work, struct output_file more) {
    struct checker checker = {.work = work};
    tly_status status = check_all(&checker, more);
    hash_set_free(&checker.inputs);
    return status;
}

// /dev/stdout and its like count as streams even while they lead to a regular file.
bool output_is_stream(const char *path) {
    struct stat file;
    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode))
        return true;
    return strncmp(path, "/proc/", 6) == 0 ||
           (strncmp(path, "/dev/", 5) == 0 && strncmp(path, "/dev/shm/", 9) != 0);
}

struct data_name checkpoint_best_path(const char *save) {
    bool has_extension = text_ends_with(save, ".safetensors") || text_ends_with(save, ".weights");
    size_t length = has_extension ? (size_t)(strrchr(save, '.') - save) : strlen(save);
    return name_format("%.*s.best.safetensors", (int)length, save);
}

void workload_note_kept(const struct workload *work, const char *path, const char *earlier) {
    if (*earlier)
        console_note(work->console, "Kept the earlier %s as %s.", path, earlier);
}

tly_status workload_save(const struct workload *work, tly_session *session, const char *path,
                         bool bare) {
    char earlier[PATH_MAX];
    TRY(checkpoint_save(session, path, bare, earlier));
    workload_note_kept(work, path, earlier);
    return TLY_OK;
}
