// Reads all the data once before a run starts, tells the user what is there, and checks that it
// goes with the model.
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "workload/workload.h"

static void note_pixels(const struct dataset *dataset, struct console *console) {
    struct pair smallest = dataset->summary.smallest, largest = dataset->summary.largest;
    if (smallest.height != largest.height || smallest.width != largest.width)
        console_note(console,
                     "  sizes from %" PRId64 "x%" PRId64 " to %" PRId64 "x%" PRId64
                     " (height x width)",
                     smallest.height, smallest.width, largest.height, largest.width);
    else if (largest.height > 0)
        console_note(console, "  size %" PRId64 "x%" PRId64 " (height x width)", largest.height,
                     largest.width);
    if (dataset->deep && dataset->ranges)
        console_note(
            console,
            "  the first channel's values from %g to %g become 0 to 1; --pixel-range sets that",
            dataset->ranges->low, dataset->ranges->high);
}

static tly_status describe_dataset(const struct workload *work, const struct dataset *dataset) {
    struct console *console = work->console;
    if (dataset->request.purpose != FOR_PREDICTION) {
        console_note(console, "%s: %s", dataset->request.path, dataset_describe(dataset).text);
        TRY(work->model.task->describe_labels(&work->model, dataset, &work->settings, console));
        note_pixels(dataset, console);
    }
    if (dataset->summary.blank_slides > 0)
        console_warn(
            console,
            "in %s of the slides all the tiles are blank, so one of those stands for the slide",
            text_of_count(dataset->summary.blank_slides).text);
    int64_t blank = dataset->summary.blank_tiles, unusable = dataset->summary.unusable;
    int64_t others = dataset->summary.other_files;
    if (dataset->summary.unlabelled > 0)
        console_note(console, "  left out %s %s", text_of_count(dataset->summary.unlabelled).text,
                     dataset->table ? "whose label is ignored" : "without a mask");
    if (blank > 0)
        console_note(console, "  left out %s blank tile%s", text_of_count(blank).text,
                     plural(blank));
    if (unusable > 0)
        console_note(console, "  skipped %s unusable file%s", text_of_count(unusable).text,
                     plural(unusable));
    if (others > 0 && dataset->request.labels.kind != LABEL_FILES)
        console_note(console, "  ignored %s file%s not named as pictures, such as %s",
                     text_of_count(others).text, plural(others), dataset->summary.other_file.text);
    return TLY_OK;
}

// Without names, folders are numbered in order, which is only right if none is missing.
static tly_status check_numbering(const struct workload *work) {
    const struct dataset *dataset = work->data.sets[0];
    int64_t classes = task_label_classes(&work->model);
    if (dataset->request.purpose != FOR_EVALUATION || !dataset_is_pictures(dataset->request.path) ||
        !dataset->class_names || !dataset->labels || work->model.own_names ||
        dataset->classes >= classes)
        return TLY_OK;
    return FAIL(
        TLY_INVALID,
        "%s has folders for %" PRId64 " of the model's %" PRId64
        " classes, and the weights do not name them; give --names FILE, with a name on each line",
        dataset->request.path, dataset->classes, classes);
}

// A column may have been renamed since training, but it must not stand in for another output's.
static tly_status check_targets(const struct workload *work) {
    const struct model *model = &work->model;
    const struct dataset *dataset = work->data.sets[work->data.sets[1] ? 1 : 0];
    if (!dataset->values || !dataset->class_names || !model->class_names || work->settings.names)
        return TLY_OK;
    for (int64_t index = 0; index < size_min(dataset->classes, model->class_name_count); index++) {
        const char *learnt = model->class_names[index], *column = dataset->class_names[index];
        if (text_same_word(column, learnt))
            continue;
        if (text_find_word(column, model->class_names) >= 0)
            return FAIL(TLY_INVALID,
                        "the output that learnt '%s' would be scored against the column '%s'; give "
                        "--target in the order of training, or leave it out",
                        learnt, column);
        console_warn(work->console, "the output that learnt '%s' is scored against the column '%s'",
                     learnt, column);
    }
    return TLY_OK;
}

tly_status workload_read_data(struct workload *work, int64_t bytes, int threads) {
    TRY(check_numbering(work));
    for (int index = 0; index < MOST_ORDERS && work->data.sets[index]; index++) {
        TRY(dataset_prepare(work->data.sets[index], bytes, threads));
        if (work->settings.fold <= 1)
            TRY(describe_dataset(work, work->data.sets[index]));
    }
    int64_t classes = work->data.sets[0]->classes, outputs = task_label_classes(&work->model);
    if (work->settings.mode == TLY_TRAIN && classes > 0 && outputs > classes)
        console_warn(work->console,
                     "the model has %s outputs, but the data has only %s class%s; --head new fits "
                     "the last layer to the data",
                     text_of_count(outputs).text, text_of_count(classes).text,
                     classes == 1 ? "" : "es");
    names_check(work);
    return check_targets(work);
}

// ---- The orders

// The fewest pictures that batch norm will see together.
static int64_t smallest_step(const struct workload *work) {
    const tly_graph *graph = work->model.graph;
    const struct order *order = &work->data.loading.orders[0];
    const struct dataset *dataset = order->dataset;
    int64_t rows = size_min(graph->batch / graph->subdivisions, order_examples(order));
    if (!work->model.bag)
        return (order_examples(order) - 1) % rows + 1;
    rows = dataset->largest_example;
    for (int64_t bag = 0; dataset->bag_starts && bag < dataset->examples; bag++)
        rows = size_min(rows, dataset->bag_starts[bag + 1] - dataset->bag_starts[bag]);
    return rows;
}

// Batch norm over one value gives a constant, so no gradient passes through it.
static tly_status check_batchnorm(const struct workload *work) {
    const tly_graph *graph = work->model.graph;
    const struct order *order = &work->data.loading.orders[0];
    bool has_bags = work->model.bag;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        if (strcmp(node->operation->kind, "batchnorm") != 0 || node->frozen ||
            node->shape.height * node->shape.width > 1 ||
            (!node->one_row && smallest_step(work) > 1))
            continue;
        const char *advice = has_bags ? "layernorm needs no batch" : "another --batch avoids that";
        int64_t most = has_bags
                           ? order->dataset->largest_example
                           : size_min(graph->batch / graph->subdivisions, order_examples(order));
        if (node->one_row || most == 1)
            return FAIL(
                TLY_INVALID,
                "%s would normalise over one value %s, and then nothing before it learns; %s",
                node->name, node->one_row ? "after the bag" : "in every step", advice);
        console_warn(work->console,
                     "%s will normalise over one value %s, which teaches nothing; %s", node->name,
                     has_bags ? "in a bag of one picture"
                              : "for the lone last picture of each epoch",
                     advice);
        break;
    }
    return TLY_OK;
}

tly_status workload_check_orders(struct workload *work) {
    const struct settings *settings = &work->settings;
    bool has_bags = work->model.bag, trains = settings->mode == TLY_TRAIN;
    if (has_bags && settings->batch && !dataset_is_synthetic(work->data.sets[0]->request.path))
        console_warn(work->console, "--batch changes nothing here: a step is one whole bag%s",
                     trains ? ", or as many as --bags says" : "");
    if (!trains)
        return TLY_OK;
    if (work->data.loading.orders[0].batch < work->ranks->count)
        console_warn(work->console,
                     "a step has fewer %s than there are ranks, so some will idle; give %s %d",
                     has_bags ? "bags" : "pictures", has_bags ? "--bags" : "--batch",
                     work->ranks->count);
    return check_batchnorm(work);
}
