// Reads all of a job's data once before it starts, and tells the user what is there.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "job/job.h"

enum { MOST_CLASSES_LISTED = 40 };

// In a table, a slip of the hand makes a class of its own.
static void warn_of_slips(const struct job *job, const struct dataset *dataset,
                          const int64_t *counts) {
    int64_t listed = size_min(dataset->classes, MOST_CLASSES_LISTED);
    for (int64_t class_index = 0; class_index < listed; class_index++)
        for (int64_t other = 0; counts[class_index] == 1 && other < listed; other++) {
            const char *name = dataset->class_names[class_index],
                       *like = dataset->class_names[other];
            if ((counts[other] > 1 || other < class_index) && !strpbrk(name, "0123456789") &&
                text_nearest(name, (const char *const[]){like, NULL}) == 0)
                job_warn(job, "the class '%s' has one example, and is much like '%s'", name, like);
        }
}

static tly_status list_classes(const struct job *job, const struct dataset *dataset) {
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
    tly_status status = table_print(&table, job->notes);
    if (dataset->unordered)
        warn_of_slips(job, dataset, counts);
    free(counts);
    return status;
}

static tly_status list_mask_values(const struct job *job, const struct dataset *dataset) {
    const struct mask_shares *shares = dataset->masks.shares;
    int64_t total = shares->ignored;
    for (int64_t index = 0; index < dataset->classes; index++)
        total += shares->by_class[index];
    struct table table = {.alignment = "lrl", .indent = "  "};
    for (int64_t index = 0; total && index < dataset->classes; index++)
        table_row(&table, "mask value %s\t%.2f%%\tof the pixels", dataset->class_names[index],
                  100.0 * (double)shares->by_class[index] / (double)total);
    if (shares->ignored)
        table_row(&table, "ignored\t%.2f%%", 100.0 * (double)shares->ignored / (double)total);
    TRY(table_print(&table, job->notes));
    if (shares->moved > total / 200 && !job->options.mask_values)
        job_warn(job,
                 "%.1f%% of the pixels in %s have none of the training masks' values, and went to "
                 "the nearest; --mask-values names these masks' own",
                 100.0 * (double)shares->moved / (double)total, dataset->request.path);
    else if (shares->moved)
        job_note(job, "  %s pixel%s had other values, and went to the nearest",
                 text_of_count(shares->moved).text, plural(shares->moved));
    return TLY_OK;
}

static tly_status sum_up(const struct job *job, const struct dataset *dataset) {
    const struct pair *smallest = &dataset->summary.smallest, *largest = &dataset->summary.largest;
    int64_t unusable = dataset->summary.unusable, others = dataset->summary.other_files;
    if (!job->unlabelled) {
        job_note(job, "%s: %s", dataset->request.path, dataset_describe(dataset).text);
        if (dataset->masks.classes)
            TRY(list_mask_values(job, dataset));
        else if (job->mode == TLY_TRAIN && dataset == job->datasets[0] && dataset->class_names &&
                 dataset->labels)
            TRY(list_classes(job, dataset));
        if (largest->height > 0 && memcmp(smallest, largest, sizeof *largest) == 0)
            job_note(job, "  size %" PRId64 "x%" PRId64 " (height x width)", largest->height,
                     largest->width);
        else if (largest->height > 0)
            job_note(job,
                     "  sizes from %" PRId64 "x%" PRId64 " to %" PRId64 "x%" PRId64
                     " (height x width)",
                     smallest->height, smallest->width, largest->height, largest->width);
    }
    if (dataset->summary.caveats > 0)
        job_warn(job, "%s%s", dataset->summary.caveat.text,
                 dataset->summary.caveats > 1 ? ". It is not the only such file" : "");
    if (dataset->summary.blank_tiles > 0)
        job_note(job, "  left out %s blank tile%s",
                 text_of_count(dataset->summary.blank_tiles).text,
                 plural(dataset->summary.blank_tiles));
    if (unusable > 0)
        job_note(job, "  skipped %s unusable file%s", text_of_count(unusable).text,
                 plural(unusable));
    if (job->boxes.skipped > 0)
        job_note(job, "  skipped %s box%s with no area", text_of_count(job->boxes.skipped).text,
                 job->boxes.skipped == 1 ? "" : "es");
    if (others > 0 && !job->detects) // whose label files are such
        job_note(job, "  ignored %s file%s not named as pictures, such as %s",
                 text_of_count(others).text, plural(others), dataset->summary.other_file.text);
    return TLY_OK;
}

static tly_status sum_up_split(const struct job *job) {
    const struct order whole = order_whole(&job->loading.orders[1]), *held = &whole;
    const struct dataset *dataset = held->dataset;
    job_note(job, "  %s to train on, %s set aside",
             text_of_count(order_examples(&job->loading.orders[0])).text,
             text_of_count(order_examples(held)).text);
    if (!dataset->class_names || !dataset->labels)
        return TLY_OK;
    int64_t *counts = calloc((size_t)dataset->classes, sizeof *counts);
    if (!counts)
        return OUT_OF_MEMORY();
    dataset_count_classes(dataset, counts);
    for (int64_t step = 0; step < order_steps(held); step++)
        for (int64_t position = 0; position < order_step_examples(held, step); position++) {
            int32_t label = dataset_label(dataset, order_example(held, step, position));
            if (--counts[label] == 0)
                job_warn(job, "all of '%s' is set aside, so it will not be learnt",
                         dataset->class_names[label]);
        }
    free(counts);
    return TLY_OK;
}

// Without names, folders are numbered in order, which is only right if none is missing.
static tly_status check_numbering(const struct job *job) {
    const struct dataset *dataset = job->datasets[0];
    if (dataset->request.purpose != FOR_EVALUATION || !dataset_is_pictures(dataset->request.path) ||
        !dataset->class_names || !dataset->labels || job->stored_names ||
        dataset->classes >= job_model_classes(job))
        return TLY_OK;
    return FAIL(
        TLY_INVALID,
        "%s has folders for %" PRId64 " of the model's %" PRId64
        " classes, and the weights do not name them; give --names FILE, with a name on each line",
        dataset->request.path, dataset->classes, job_model_classes(job));
}

static int64_t smallest_step(const struct job *job) {
    const struct order *order = &job->loading.orders[0];
    int64_t rows = size_min(job->graph->batch / job->graph->subdivisions, order_examples(order));
    if (!order->dataset->request.bags)
        return (order_examples(order) - 1) % rows + 1;
    rows = order->dataset->largest_example;
    for (int64_t bag = 0; order->dataset->bag_starts && bag < order->dataset->examples; bag++)
        rows =
            size_min(rows, order->dataset->bag_starts[bag + 1] - order->dataset->bag_starts[bag]);
    return rows;
}

static void warn_of_steps(const struct job *job) {
    const struct dataset *dataset = job->datasets[0];
    if (job->mode == TLY_TRAIN && job->loading.orders[0].batch < job->ranks->count)
        job_warn(job, "a step has fewer %s than there are ranks, so some will idle; give %s %d",
                 dataset->request.bags ? "bags" : "pictures",
                 dataset->request.bags ? "--bags" : "--batch", job->ranks->count);
    if (dataset->request.bags && job->options.batch &&
        strcmp(dataset->request.path, "synthetic") != 0)
        job_warn(job, "--batch changes nothing here: a step is one whole bag%s",
                 job->mode == TLY_TRAIN ? ", or as many as --bags says" : "");
    for (tly_node handle = 0; job->mode == TLY_TRAIN && handle < job->graph->node_count; handle++) {
        const struct node *node = job->graph->nodes[handle];
        if (strcmp(node->operation->kind, "batchnorm") != 0 || node->frozen ||
            node->shape.height * node->shape.width > 1 ||
            (!node->one_row && smallest_step(job) > 1))
            continue;
        job_warn(job, "%s will normalise over one value %s, and then nothing before it learns; %s",
                 node->name,
                 node->one_row           ? "after the bag"
                 : dataset->request.bags ? "in a bag of one picture"
                 : job->graph->batch == job->graph->subdivisions
                     ? "in every step"
                     : "for the lone last picture of each epoch",
                 dataset->request.bags ? "layernorm needs no batch"
                                       : "another --batch avoids that");
        return;
    }
}

static void warn_of_other_targets(const struct job *job) {
    const struct dataset *dataset = job->datasets[job->datasets[1] ? 1 : 0];
    for (int64_t index = 0; dataset->values && dataset->class_names && !job->options.names &&
                            index < size_min(dataset->classes, job->class_name_count);
         index++)
        if (!text_same_word(dataset->class_names[index], job->class_names[index])) {
            job_warn(job, "the output that learnt '%s' is scored against the column '%s'",
                     job->class_names[index], dataset->class_names[index]);
            return;
        }
}

tly_status job_check_data(struct job *job) {
    TRY(check_numbering(job));
    for (int index = 0; index < MOST_ORDERS && job->datasets[index]; index++) {
        job->boxes.skipped = 0;
        TRY(dataset_prepare(job->datasets[index], job->footprint.loader_bytes, job_threads(job)));
        TRY(sum_up(job, job->datasets[index]));
    }
    int64_t classes = job->loading.orders[0].dataset->classes;
    if (job->mode == TLY_TRAIN && classes > 0 && job_model_classes(job) > classes)
        job_warn(job, "the model has %s outputs, but the data has only %s class%s",
                 text_of_count(job_model_classes(job)).text, text_of_count(classes).text,
                 classes == 1 ? "" : "es");
    TRY(job_check_names(job));
    warn_of_other_targets(job);
    TRY(job_arrange_orders(job));
    warn_of_steps(job);
    return job->mode == TLY_TRAIN && job->options.validation > 0 ? sum_up_split(job) : TLY_OK;
}
