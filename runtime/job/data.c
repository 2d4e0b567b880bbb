// A job's data: which sets to open, how many classes there are, and in what order to go through
// them.
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "job/job.h"
#include "job/pictures.h"
#include "ops/input.h"

enum { MOST_SPARSE_CLASSES = 1000, MOST_UNUSABLE_LISTED = 20 };

static tly_status set_classes(tly_graph *graph, int64_t classes) {
    return classes ? tly_graph_add(graph, "classes", text_of_integer(classes).text, NULL) : TLY_OK;
}

// Training takes its classes from real data; otherwise the weights know best.
tly_status job_settle_classes(struct job *job, bool has_data) {
    const char *weights = job_weights_path(job);
    TRY(set_classes(job->graph, job->options.classes));
    TRY(job_read_names(job, weights));
    if (weights && graph_needs_classes(job->graph) && (job->mode == TLY_INFER || !has_data)) {
        int64_t classes = 0;
        TRY(checkpoint_classes(weights, job->graph, &classes));
        TRY(set_classes(job->graph, classes));
    }
    if (has_data || !graph_needs_classes(job->graph))
        return TLY_OK;
    job_note(job, "Taking `dense classes` as %d; --data or --classes N would say otherwise.",
             SYNTHETIC_CLASSES);
    return set_classes(job->graph, SYNTHETIC_CLASSES);
}

static void note_unusable(void *context, const char *message) {
    struct job *job = context;
    if (++job->unusable <= MOST_UNUSABLE_LISTED)
        job_note(job, "unusable: %s", message);
    if (job->unusable == MOST_UNUSABLE_LISTED + 1)
        job_note(job, "unusable: and more, which are counted but not listed");
}

static struct dataset_request request_for(struct job *job, const char *path, enum purpose purpose) {
    const struct node *input = job->graph->nodes[job->input];
    const struct options *options = &job->options;
    return (struct dataset_request){
        .path = path,
        .purpose = purpose,
        .shape = input->shape,
        .resize = input_resize(input),
        .level = input_level(input),
        .scale = input_scale(input),
        .bags = graph_first(job->graph, "bag") != NULL,
        .classes = job_model_classes(job),
        .class_names = job->class_names,
        .class_name_count = job->class_name_count,
        .class_folders = options->class_folders || options->resume,
        .labels = job_wanted_labels(job),
        .columns = {options->pictures, options->picture_column, options->target,
                    path == options->evaluation ? NULL : options->group,
                    json_string_value(json_object_get(job->remembered, "target"))},
        .most_bytes = options->budget,
        .batch = job->graph->batch,
        .seed = (uint64_t)size_max(job->options.seed, 0),
        .skip_unusable = job->options.skip_bad,
        .on_unusable = note_unusable,
        .context = job,
    };
}

static tly_status take_data_classes(tly_graph *graph, const struct dataset *dataset) {
    if (dataset->labels && dataset->classes > size_max(dataset->examples, MOST_SPARSE_CLASSES))
        return FAIL(TLY_INVALID,
                    "%s: a label of %" PRId64 " would make more classes than its %" PRId64
                    " examples; if that is meant, give --classes N",
                    dataset->request.path, dataset->classes - 1, dataset->examples);
    // Masks that are too large to read leave it open, until the job is refused.
    return set_classes(graph, dataset->classes || !dataset->masks.classes ? dataset->classes : 2);
}

static tly_status open_first(struct job *job, const char *path) {
    bool trains_on_it = job->mode == TLY_TRAIN || job->options.validation > 0;
    struct dataset_request request = request_for(job, path,
                                                 job->unlabelled ? FOR_PREDICTION
                                                 : trains_on_it  ? FOR_TRAINING
                                                                 : FOR_EVALUATION);
    if (job->input_count > 1) {
        request.more_paths = job->inputs + 1;
        request.more_path_count = job->input_count - 1;
    }
    TRY(dataset_open(&request, &job->datasets[0]));
    const struct dataset *dataset = job->datasets[0];
    if (graph_needs_classes(job->graph))
        TRY(take_data_classes(job->graph, dataset));
    if (!job->class_names && dataset->class_names && !dataset->masks.classes)
        TRY(job_take_data_names(job, dataset));
    return TLY_OK;
}

static tly_status open_second(struct job *job) {
    const char *path = job->options.evaluation;
    if (!path && job->datasets[0]->has_test_files && job->options.validation == 0)
        path = job->options.data;
    if (!path || job->mode != TLY_TRAIN)
        return TLY_OK;
    struct dataset_request request = request_for(job, path, FOR_EVALUATION);
    return dataset_open(&request, &job->datasets[1]);
}

tly_status job_arrange_orders(struct job *job) {
    for (int index = 0; index < job->loading.order_count; index++) {
        TRY(order_arrange(&job->loading.orders[index]));
        if (order_examples(&job->loading.orders[index]) == 0)
            return FAIL(TLY_INVALID, "--validation %s leaves none of the %s to train on%s",
                        text_of_number(job->options.validation).text,
                        dataset_describe(job->datasets[0]).text,
                        job->options.group ? ", as --group keeps them together" : "");
    }
    return TLY_OK;
}

static tly_status make_orders(struct job *job) {
    const struct options *options = &job->options;
    const struct dataset *dataset = job->datasets[0];
    struct order *orders = job->loading.orders;
    bool training = job->mode == TLY_TRAIN, split = options->validation > 0;
    // A detector's boxes are ranked all together, so there every rank evaluates everything.
    int ranks = job->ranks->count, evaluators = job->detects ? 1 : ranks;
    orders[0] = orders[1] =
        (struct order){.dataset = dataset,
                       .batch = dataset->request.bags ? evaluators : job->graph->batch,
                       .seed = dataset->request.seed,
                       .held_share = options->validation,
                       .held = split,
                       .cover = job_cover(job),
                       .rank = job->ranks->rank % evaluators,
                       .ranks = evaluators};
    job->loading.order_count = training && (split || job->datasets[1]) ? 2 : 1;
    job->loading.threads = job_threads(job);
    job->loading.cache_bytes = options->cache;
    if (!training)
        return job_arrange_orders(job);
    if (options->balance &&
        !(dataset->values && dataset->request.labels.binary && dataset->classes == 1) &&
        !dataset_has_classes(dataset))
        return FAIL(TLY_INVALID, "--balance needs one class, or one yes or no, for each example%s",
                    dataset->masks.classes ? "; the loss's weights= serve masks" : "");
    orders[0].batch = dataset->request.bags ? size_max(options->bags, 1) : job->graph->batch;
    orders[0].rank = job->ranks->rank, orders[0].ranks = ranks;
    orders[0].held = false, orders[0].training = true;
    orders[0].shuffle = !options->no_shuffle;
    orders[0].balanced = options->balance;
    orders[1].dataset = job->datasets[split ? 0 : 1];
    TRY(job_arrange_orders(job));
    orders[0].repeats = job_last_step(job) > order_steps(&orders[0]);
    orders[1].repeats = options->epochs > 1;
    return TLY_OK;
}

tly_status job_open_data(struct job *job) {
    const char *path = job->unlabelled ? job->inputs[0] : job->options.data;
    path = path ? path : "synthetic";
    TRY(job_choose_labels(job));
    TRY(job_settle_classes(job, strcmp(path, "synthetic") != 0));
    TRY(open_first(job, path));
    TRY(open_second(job));
    TRY(job_size_drawing(job));
    return make_orders(job);
}
