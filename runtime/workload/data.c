// Opens the datasets that the settings name, and chooses the orders to go through them in.
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "data/sources/source.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "ops/input.h"
#include "workload/runner.h"
#include "workload/workload.h"

enum { MOST_SPARSE_CLASSES = 1000, MOST_UNUSABLE_LISTED = 20 };

static tly_status check_settings(const struct workload *work) {
    const struct settings *settings = &work->settings;
    bool has_table = dataset_is_table(settings->data) || dataset_is_table(settings->evaluation);
    bool has_masks = work->model.task->labels(&work->model).kind == LABEL_MASK;
    if (!has_table && settings->input_count == 0 &&
        ((settings->pictures && !has_masks) || settings->picture_column || settings->target ||
         split_names_column(settings->group) || settings->encoding || settings->label_values ||
         settings->tag_separator))
        return FAIL(TLY_INVALID, "--pictures, --target, --group, --encoding, --label-values and "
                                 "--tag-separator go with a .csv or .tsv table as --data");
    if (settings->mask_folder && !has_masks)
        return FAIL(TLY_INVALID, "--mask-folder is for a model with `loss pixel_softmax`");
    if (settings->group && settings->validation == 0)
        console_warn(work->console, "--group changes nothing without --validation");
    if (settings->held_out && settings->validation == 0)
        return FAIL(TLY_INVALID, "--held-out lists what --validation sets aside, so it needs that");
    return TLY_OK;
}

// `eval --validation` sets aside what training did.
static tly_status apply_stored_split(struct workload *work) {
    struct settings *settings = &work->settings;
    const char *seed = weights_stored_text(work, "seed");
    if (settings->mode != TLY_INFER || settings->validation == 0)
        return TLY_OK;
    const char *group = weights_stored_text(work, "group");
    if (!settings->group && (dataset_is_table(settings->data) || !split_names_column(group)))
        settings->group = group;
    if (settings->session.seed == NO_SEED && seed &&
        !text_to_integer(seed, &settings->session.seed))
        return FAIL(TLY_INVALID, "%s: its seed is not a number", work->weights.name);
    return TLY_OK;
}

// In inference, a table's labels mean what they meant in training.
static const char *given_or_stored(const struct workload *work, const char *given,
                                   const char *key) {
    return given || work->settings.mode != TLY_INFER ? given : weights_stored_text(work, key);
}

// The reader of masks leaves the ignored value out, and another value may then get its number.
static tly_status let_data_ignore_labels(const struct workload *work) {
    const tly_graph *graph = work->model.graph;
    const char *meanings = given_or_stored(work, work->settings.label_values, "label-values");
    for (tly_node node = 0; node < graph->node_count; node++)
        if (graph->nodes[node]->operation->flags & IS_LOSS) {
            struct loss_settings *loss = graph->nodes[node]->settings;
            loss->ignored_already = true;
            loss->skips_nan = meanings && strcasestr(meanings, "ignore");
            TRY(loss->skips_nan ? node_configure(graph->nodes[node]) : TLY_OK);
        }
    return TLY_OK;
}

// ---- Datasets

static void note_unusable(void *context, const char *message) {
    struct workload *work = context;
    if (++work->unusable_files <= MOST_UNUSABLE_LISTED)
        console_note(work->console, "unusable: %s", message);
    if (work->unusable_files == MOST_UNUSABLE_LISTED + 1)
        console_note(work->console, "unusable: and more, which are counted but not listed");
}

static bool is_stopped(void *context) {
    return ((const struct workload *)context)->console->stop_requested;
}

// Weights keep the pixel range that they were trained with. Those of release 0.1.0 record none, and
// used the whole range of the pixels' type. Any other run measures the range.
static const char *choose_pixel_range(const struct workload *work) {
    const struct settings *settings = &work->settings;
    const char *stored = weights_stored_text(work, "pixel_range");
    if (settings->pixel_range)
        return settings->pixel_range;
    if (settings->mode == TLY_INFER)
        return stored && strcmp(stored, "auto") != 0 ? stored : NULL;
    if (settings->partial || (!stored && !weights_stored_text(work, "data_fingerprint")))
        return "auto";
    return stored ? stored : "none";
}

static struct dataset_request request_for(struct workload *work, const char *path,
                                          enum purpose purpose) {
    const struct model *model = &work->model;
    const struct node *input = model_input(model);
    const struct settings *settings = &work->settings;
    return (struct dataset_request){
        .path = path,
        .purpose = purpose,
        .shape = input->shape,
        .resize = input_resize(input),
        .level = input_level(input),
        .page = settings->page + 1,
        .pixel_range = choose_pixel_range(work),
        .scale = input_scale(input),
        .bags = model->bag,
        .classes = task_label_classes(model),
        .class_names = model->class_names,
        .class_name_count = model->class_name_count,
        .earlier_names = work->weights.name_list,
        .earlier_name_count = (int64_t)json_array_size(work->weights.names),
        .class_folders = settings->class_folders || settings->resume,
        .labels = model->task->labels(model),
        .columns = {settings->pictures, settings->picture_column, settings->target,
                    path == settings->evaluation ? NULL : settings->group,
                    given_or_stored(work, NULL, "target"), settings->encoding,
                    given_or_stored(work, settings->label_values, "label-values"),
                    given_or_stored(work, settings->tag_separator, "tag-separator"),
                    settings->mask_folder},
        .most_bytes = settings->session.budget,
        .batch = model->graph->batch,
        .seed = settings_seed(&settings->session),
        .skip_unusable = settings->skip_bad,
        .on_unusable = note_unusable,
        .is_stopped = is_stopped,
        .context = work,
    };
}

static tly_status take_classes(tly_graph *graph, const struct dataset *dataset) {
    if (dataset->labels && dataset->classes > size_max(dataset->examples, MOST_SPARSE_CLASSES))
        return FAIL(TLY_INVALID,
                    "%s: a label of %" PRId64 " would make more classes than its %" PRId64
                    " examples; if that is meant, give --classes N",
                    dataset->request.path, dataset->classes - 1, dataset->examples);
    if (dataset->classes > 0)
        return graph_set_classes(graph, dataset->classes);
    // Masks that are too large for the budget are not read. Any count serves to plan the refusal.
    return dataset->masks.classes ? graph_set_classes(graph, 2) : TLY_OK;
}

// Weights that have been trained on masks here go on reading pictures as they did then.
static bool should_use_windows(const struct workload *work) {
    const struct model *model = &work->model;
    return model->task->wants_windows && !work->settings.resize &&
           input_resize(model_input(model)) == INPUT_STRETCH &&
           !weights_stored_text(work, "mask_classes") && !work->settings.resume &&
           model->task->wants_windows(model, work->data.sets[0]);
}

static tly_status open_first(struct workload *work, const char *path) {
    const struct settings *settings = &work->settings;
    enum purpose purpose = FOR_EVALUATION;
    if (settings->input_count > 0)
        purpose = FOR_PREDICTION;
    else if (settings->mode == TLY_TRAIN || settings->validation > 0)
        purpose = FOR_TRAINING;
    struct dataset_request request = request_for(work, path, purpose);
    if (settings->input_count > 1) {
        request.more_paths = settings->inputs + 1;
        request.more_path_count = settings->input_count - 1;
    }
    TRY(dataset_open(&request, &work->data.sets[0]));
    if (should_use_windows(work)) {
        console_note(work->console,
                     "Reading %s in windows at the pictures' own scale; --resize stretch would fit "
                     "each picture to the model's input instead.",
                     path);
        dataset_close(work->data.sets[0]);
        work->data.sets[0] = NULL;
        work->settings.resize = "window"; // so that checkpoints have it
        TRY(node_set(work->model.graph->nodes[work->model.input], "resize", "window"));
        return open_first(work, path);
    }
    const struct dataset *dataset = work->data.sets[0];
    if (graph_needs_classes(work->model.graph))
        TRY(take_classes(work->model.graph, dataset));
    if (!work->model.class_names && dataset->class_names && !dataset->masks.classes)
        TRY(names_take_from_data(&work->model, dataset));
    return TLY_OK;
}

// Choosing the best epoch by the test files would bias their score upwards.
static bool scores_test_files(struct workload *work) {
    struct settings *settings = &work->settings;
    if (settings->evaluation || !work->data.sets[0]->has_test_files || settings->validation > 0)
        return false;
    if (!settings->keep_best && !settings->patience)
        return true;
    if (settings->resume)
        return history_has_first_split(work) && weights_stored_text(work, "best_of");
    settings->validation = 0.1;
    console_note(work->console, "Choosing the best epoch on --validation 0.1 of the training "
                                "files; `eval` scores the test files.");
    return false;
}

static tly_status open_second(struct workload *work) {
    const struct settings *settings = &work->settings;
    const char *path = scores_test_files(work) ? settings->data : settings->evaluation;
    if (!path || settings->mode != TLY_TRAIN)
        return TLY_OK;
    struct dataset_request request = request_for(work, path, FOR_EVALUATION);
    request.training_set = work->data.sets[0];
    request.labels.known = work->data.sets[0]->masks.classes;
    return dataset_open(&request, &work->data.sets[1]);
}

static tly_status measure_drawing(struct workload *work) {
    const struct dataset *dataset = work->data.sets[0];
    if (!work->settings.draw)
        return TLY_OK;
    if (!dataset->source->name)
        return FAIL(TLY_INVALID, "--draw: %s is not a picture file", dataset->request.path);
    return task_for_predictions(&work->model)
        ->drawing_bytes(&work->model, dataset, &work->data.drawing_bytes);
}

// ---- Orders

int64_t workload_last_step(const struct workload *work) {
    if (work->settings.steps >= 0)
        return work->settings.steps;
    return size_multiply(size_max(work->settings.epochs, 1),
                         order_steps(&work->data.loading.orders[0]));
}

static tly_status refuse_empty_order(const struct workload *work, const struct order *order) {
    const struct split_summary *summary = &order->split_summary;
    if (order->held && summary->trained > 0)
        return FAIL(
            TLY_INVALID,
            "%s may have been trained on all of %s that could be held out; give other data%s, "
            "or leave out %s",
            work->weights.name, order->dataset->request.path,
            work->settings.mode == TLY_TRAIN ? " as --eval" : "",
            work->settings.folds ? "--folds" : "--validation");
    return FAIL(TLY_INVALID, "--validation %s leaves none of the %s to %s%s%s",
                text_of_number(work->settings.validation).text,
                dataset_describe(order->dataset).text,
                order->held ? "hold out, as one of each class stays to train on" : "train on",
                *summary->grouped_by.text ? "; they are grouped by "
                : summary->copies         ? "; copies of a picture count as one"
                                          : "",
                summary->grouped_by.text);
}

tly_status workload_arrange_orders(struct workload *work) {
    struct loader_request *loading = &work->data.loading;
    for (int index = 0; index < loading->order_count; index++) {
        TRY(order_arrange(&loading->orders[index]));
        if (order_examples(&loading->orders[index]) == 0)
            return refuse_empty_order(work, &loading->orders[index]);
    }
    return TLY_OK;
}

// The split of a small dataset may decide the size of a step, so the plan needs it. A large dataset
// is split only once the run is known to fit.
static tly_status arrange_to_plan(struct workload *work) {
    enum { MOST_EXAMPLES = 1 << 14 };
    return work->data.sets[0]->examples <= MOST_EXAMPLES ? workload_arrange_orders(work) : TLY_OK;
}

// The earlier hashes count twice, since sorting copies them. New hashes are added after the split
// has freed its memory, and need less than it did.
static int64_t history_bytes(const struct workload *work) {
    const struct weights_source *weights = &work->weights;
    const struct dataset *dataset = work->data.sets[0];
    int64_t earlier = 0;
    if (weights->session)
        earlier = (int64_t)(session_provenance(weights->session)->trained.count * sizeof(uint64_t));
    else if (weights->name)
        earlier = checkpoint_history_bytes(weights->name);
    bool records = work->settings.mode == TLY_TRAIN && dataset->source->prepare;
    return size_add(2 * earlier,
                    records || work->settings.validation > 0 ? split_bytes(dataset) : 0);
}

static struct order order_for_inference(const struct workload *work,
                                        const struct dataset *dataset) {
    const struct model *model = &work->model;
    struct shape input = model_input(model)->shape;
    struct cover side_by_side = {.size = {input.height, input.width},
                                 .stride = {input.height, input.width}};
    bool keeps_split = work->settings.resume || work->settings.mode == TLY_INFER;
    int ranks = model->task->scores_alone ? 1 : work->ranks->count;
    return (struct order){.dataset = dataset,
                          .batch = model->bag ? ranks : model->graph->batch,
                          .seed = dataset->request.seed,
                          .split = {work->settings.validation, (int)work->settings.folds,
                                    (int)size_max(work->settings.fold - 1, 0),
                                    .group = work->settings.group,
                                    .first_version = keeps_split && history_has_first_split(work)},
                          .held = work->settings.validation > 0,
                          .cover = model->task->cover ? model->task->cover(model) : side_by_side,
                          .rank = work->ranks->rank % ranks,
                          .ranks = ranks};
}

static struct order order_for_training(const struct workload *work) {
    struct order order = order_for_inference(work, work->data.sets[0]);
    order.batch = work->model.bag ? size_max(work->settings.bags, 1) : work->model.graph->batch;
    order.rank = work->ranks->rank;
    order.ranks = work->ranks->count;
    order.held = false;
    order.training = true;
    order.shuffle = !work->settings.no_shuffle;
    order.balanced = work->settings.balance;
    return order;
}

static tly_status make_orders(struct workload *work) {
    const struct settings *settings = &work->settings;
    const struct dataset *dataset = work->data.sets[0];
    struct loader_request *loading = &work->data.loading;
    *loading = (struct loader_request){.order_count = 1,
                                       .threads = settings_threads(&settings->session),
                                       .cache_bytes = settings->cache};
    if (settings->mode == TLY_INFER) {
        loading->orders[0] = order_for_inference(work, dataset);
        return arrange_to_plan(work);
    }
    bool is_one_yes_or_no =
        dataset->values && dataset->request.labels.binary && dataset->classes == 1;
    if (settings->balance && !is_one_yes_or_no && !dataset_has_classes(dataset))
        return FAIL(TLY_INVALID, "--balance needs one class, or one yes or no, for each example%s",
                    dataset->masks.classes ? "; the loss's weights= serve masks" : "");
    loading->orders[0] = order_for_training(work);
    const struct dataset *evaluated = settings->validation > 0 ? dataset : work->data.sets[1];
    if (evaluated)
        loading->orders[loading->order_count++] = order_for_inference(work, evaluated);
    TRY(arrange_to_plan(work));
    loading->orders[0].repeats = workload_last_step(work) > order_steps(&loading->orders[0]);
    loading->orders[1].repeats = settings->epochs > 1;
    features_choose(&work->model, &work->data, settings,
                    workload_last_step(work) / order_steps(&loading->orders[0]));
    return TLY_OK;
}

tly_status workload_open_data(struct workload *work) {
    const struct settings *settings = &work->settings;
    const char *path = settings->input_count > 0 ? settings->inputs[0] : settings->data;
    if (!path)
        path = "synthetic";
    if (settings->folds)
        work->settings.validation = 1 / (double)settings->folds;
    TRY(check_settings(work));
    TRY(apply_stored_split(work));
    TRY(let_data_ignore_labels(work));
    TRY(turning_take_over(&work->model));
    TRY(workload_find_classes(work, !dataset_is_synthetic(path)));
    TRY(open_first(work, path));
    TRY(open_second(work));
    TRY(measure_drawing(work));
    work->data.history_bytes = history_bytes(work);
    return make_orders(work);
}
