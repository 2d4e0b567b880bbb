// A job's data: which sets to open, how many classes there are, and what they are called.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cli/detect/detect.h"
#include "cli/terminal/output.h"
#include "formats/checkpoint.h"
#include "formats/json_text.h"
#include "ops/input.h"

enum { SYNTHETIC_CLASSES = 10, MOST_CLASSES_LISTED = 40, MOST_SPARSE_CLASSES = 1000 };

const char *job_class_name(const struct job *job, int64_t index) {
    return index < job->class_name_count ? job->class_names[index] : NULL;
}

bool job_has_scores(const struct job *job) {
    return job->detects || job->labels.labeller.count == 0;
}

static tly_status make_room_for_names(struct job *job, int64_t count) {
    job->class_names = calloc((size_t)count + 1, sizeof *job->class_names);
    return job->class_names ? TLY_OK : OUT_OF_MEMORY();
}

static tly_status read_stored_names(struct job *job, const char *path) {
    json_t *metadata;
    TRY(checkpoint_metadata(path, &metadata));
    const char *text = json_string_value(json_object_get(metadata, "class_names"));
    tly_status status = text ? json_text_parse(text, strlen(text), &job->stored_names) : TLY_OK;
    json_decref(metadata);
    return status == TLY_OK ? TLY_OK : FAIL(status, "%s: class_names: %s", path, tly_error());
}

static tly_status read_names(struct job *job, const char *path) {
    if (path && job->mode == TLY_INFER)
        TRY(read_stored_names(job, path));
    TRY(detect_read_names(job, &job->stored_names));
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

static tly_status take_data_names(struct job *job, const struct dataset *dataset) {
    TRY(make_room_for_names(job, dataset->classes));
    memcpy(job->class_names, dataset->class_names, (size_t)dataset->classes * sizeof(char *));
    job->class_name_count = dataset->classes;
    return TLY_OK;
}

static tly_status set_classes(tly_graph *graph, int64_t classes) {
    return classes ? tly_graph_add(graph, "classes", text_of_integer(classes).text, NULL) : TLY_OK;
}

// Training takes its classes from real data; otherwise the weights know best.
static tly_status settle_classes(struct job *job, bool synthetic) {
    const char *weights = job_weights_path(job);
    TRY(set_classes(job->graph, job->options.classes));
    TRY(read_names(job, weights));
    if (weights && graph_needs_classes(job->graph) && (job->mode == TLY_INFER || synthetic)) {
        int64_t classes = 0;
        TRY(checkpoint_classes(weights, job->graph, &classes));
        TRY(set_classes(job->graph, classes));
    }
    if (!synthetic || !graph_needs_classes(job->graph))
        return TLY_OK;
    note("Taking `dense classes` as %d; --data or --classes N would say otherwise.",
         SYNTHETIC_CLASSES);
    return set_classes(job->graph, SYNTHETIC_CLASSES);
}

static int64_t model_classes(const struct job *job) {
    const struct node *loss = graph_first(job->graph, "loss");
    if (!loss || graph_needs_classes(job->graph) || job->labels.labeller.count > 0)
        return 0;
    return shape_size(loss->input_shapes[0]);
}

static void note_unusable(void *context, const char *message) {
    (void)context;
    note("unusable: %s", message);
}

static struct dataset_request request_for(const struct job *job, const char *path,
                                          enum purpose purpose) {
    const struct node *input = job->graph->nodes[job->input];
    return (struct dataset_request){
        .path = path,
        .purpose = purpose,
        .shape = input->shape,
        .resize = input_resize(input),
        .bags = graph_first(job->graph, "bag") != NULL,
        .classes = model_classes(job),
        .class_names = job->class_names,
        .class_name_count = job->class_name_count,
        .labeller =
            job->labels.labeller.count > 0 && !job->unlabelled ? &job->labels.labeller : NULL,
        .batch = job->graph->batch,
        .seed = (uint64_t)size_max(job->options.seed, 0),
        .skip_unusable = job->options.skip_bad,
        .on_unusable = note_unusable,
    };
}

static tly_status take_data_classes(tly_graph *graph, const struct dataset *dataset) {
    if (dataset->classes > size_max(dataset->examples, MOST_SPARSE_CLASSES))
        return FAIL(TLY_INVALID,
                    "%s: a label of %" PRId64 " would make more classes than its %" PRId64
                    " examples; if that is meant, give --classes N",
                    dataset->request.path, dataset->classes - 1, dataset->examples);
    return set_classes(graph, dataset->classes);
}

static tly_status open_first(struct job *job, const char *path, struct arguments inputs) {
    bool trains_on_it = job->mode == TLY_TRAIN || job->options.validation > 0;
    struct dataset_request request = request_for(job, path,
                                                 job->unlabelled ? FOR_PREDICTION
                                                 : trains_on_it  ? FOR_TRAINING
                                                                 : FOR_EVALUATION);
    if (inputs.count > 1) {
        request.more_paths = (const char *const *)inputs.items + 1;
        request.more_path_count = inputs.count - 1;
    }
    TRY(dataset_open(&request, &job->datasets[0]));
    const struct dataset *dataset = job->datasets[0];
    if (graph_needs_classes(job->graph))
        TRY(take_data_classes(job->graph, dataset));
    if (!job->class_names && dataset->class_names)
        TRY(take_data_names(job, dataset));
    return TLY_OK;
}

static tly_status open_second(struct job *job) {
    const char *path = job->options.evaluation;
    if (!path && job->datasets[0]->has_test_files && job->options.validation == 0 &&
        job_has_scores(job))
        path = job->options.data;
    if (!path || job->mode != TLY_TRAIN)
        return TLY_OK;
    struct dataset_request request = request_for(job, path, FOR_EVALUATION);
    return dataset_open(&request, &job->datasets[1]);
}

static tly_status check_split(const struct job *job) {
    for (int index = 0; index < job->loading.order_count; index++)
        if (order_examples(&job->loading.orders[index]) == 0)
            return FAIL(TLY_INVALID, "--validation %s leaves none of the %s to train on",
                        text_of_number(job->options.validation).text,
                        dataset_describe(job->datasets[0]).text);
    return TLY_OK;
}

static void arrange_orders(struct job *job) {
    const struct options *options = &job->options;
    struct order *orders = job->loading.orders;
    bool training = job->mode == TLY_TRAIN, split = options->validation > 0;
    orders[0] = orders[1] = (struct order){.dataset = job->datasets[0],
                                           .batch = job->graph->batch,
                                           .seed = job->datasets[0]->request.seed,
                                           .held_share = options->validation,
                                           .held = split};
    job->loading.order_count = training && (split || job->datasets[1]) ? 2 : 1;
    job->loading.threads = job_threads(job);
    job->loading.cache_bytes = options->cache;
    if (!training)
        return;
    orders[0].held = false;
    orders[0].shuffle = !options->no_shuffle;
    orders[0].repeats = job_last_step(job) > order_steps(&orders[0]);
    orders[1].dataset = job->datasets[split ? 0 : 1];
    orders[1].repeats = options->epochs > 1;
}

tly_status job_open_data(struct job *job, struct arguments inputs) {
    const char *path = job->unlabelled ? inputs.items[0] : job->options.data;
    path = path ? path : "synthetic";
    float_labels_for(job->graph, &job->labels);
    TRY(settle_classes(job, strcmp(path, "synthetic") == 0));
    TRY(open_first(job, path, inputs));
    TRY(open_second(job));
    arrange_orders(job);
    return check_split(job);
}

static tly_status list_classes(const struct dataset *dataset) {
    int64_t *counts = calloc((size_t)dataset->classes, sizeof *counts);
    if (!counts)
        return OUT_OF_MEMORY();
    dataset_count_classes(dataset, counts);
    struct table table = {.alignment = "lr", .indent = "  "};
    for (int64_t index = 0; index < size_min(dataset->classes, MOST_CLASSES_LISTED); index++)
        table_row(&table, "%s\t%s", dataset->class_names[index], text_of_count(counts[index]).text);
    if (dataset->classes > MOST_CLASSES_LISTED)
        table_row(&table, "and %s more",
                  text_of_count(dataset->classes - MOST_CLASSES_LISTED).text);
    free(counts);
    return table_print(&table, stderr);
}

static tly_status sum_up(const struct job *job, const struct dataset *dataset) {
    const struct pair *smallest = &dataset->summary.smallest, *largest = &dataset->summary.largest;
    int64_t unusable = dataset->summary.unusable, others = dataset->summary.other_files;
    if (!job->unlabelled) {
        note("%s: %s", dataset->request.path, dataset_describe(dataset).text);
        if (job->mode == TLY_TRAIN && dataset == job->datasets[0] && dataset->class_names)
            TRY(list_classes(dataset));
        if (largest->height > 0 && memcmp(smallest, largest, sizeof *largest) == 0)
            note("  size %" PRId64 "x%" PRId64 " (height x width)", largest->height,
                 largest->width);
        else if (largest->height > 0)
            note("  sizes from %" PRId64 "x%" PRId64 " to %" PRId64 "x%" PRId64 " (height x width)",
                 smallest->height, smallest->width, largest->height, largest->width);
    }
    if (unusable > 0)
        note("  skipped %s unusable file%s", text_of_count(unusable).text, plural(unusable));
    if (job->labels.skipped > 0)
        note("  skipped %s box%s with no area", text_of_count(job->labels.skipped).text,
             job->labels.skipped == 1 ? "" : "es");
    if (others > 0 && !job->detects) // whose label files are such
        note("  ignored %s file%s not named as pictures", text_of_count(others).text,
             plural(others));
    return TLY_OK;
}

// Without names, folders are numbered in order, which is only right if none is missing.
static tly_status check_numbering(const struct job *job) {
    const struct dataset *dataset = job->datasets[0];
    if (dataset->request.purpose != FOR_EVALUATION || strcmp(dataset->kind, "pictures") != 0 ||
        !dataset->class_names || job->stored_names || dataset->classes >= model_classes(job))
        return TLY_OK;
    return FAIL(
        TLY_INVALID,
        "%s has folders for %" PRId64 " of the model's %" PRId64
        " classes, and the weights do not name them; give --names FILE, with a name on each line",
        dataset->request.path, dataset->classes, model_classes(job));
}

tly_status job_check_data(struct job *job) {
    TRY(check_numbering(job));
    for (int index = 0; index < MOST_ORDERS && job->datasets[index]; index++) {
        job->labels.skipped = 0;
        TRY(dataset_prepare(job->datasets[index], job->footprint.loader_bytes, job_threads(job)));
        TRY(sum_up(job, job->datasets[index]));
    }
    int64_t classes = job->loading.orders[0].dataset->classes;
    if (job->mode == TLY_TRAIN && classes > 0 && model_classes(job) > classes)
        note("warning: the model has %s outputs, but the data has only %s class%s",
             text_of_count(model_classes(job)).text, text_of_count(classes).text,
             classes == 1 ? "" : "es");
    return check_split(job);
}
