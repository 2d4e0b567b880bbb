// The task of a class for each pixel. Outputs are scored and written a line at a time, since a
// picture may never be whole in memory.
#include "tasks/masks/masks.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "ops/input.h"
#include "ops/moves.h"
#include "ops/stages.h"
#include "tasks/scores.h"

static bool suits(const struct model *model, const struct settings *settings) {
    return model_has_loss(model, LOSS_PIXELS) || settings->masks;
}

static int64_t count_classes(const struct model *model) {
    const struct node *loss = model_loss(model);
    return (loss ? loss->input_shapes[0] : model_output(model)->shape).channels;
}

// ---- Labels

static struct wanted_labels wanted_labels(const struct model *model) {
    const struct node *loss = model_has_loss(model, LOSS_PIXELS) ? model_loss(model) : NULL;
    struct shape mask = loss ? unmoved_shape(loss) : model_output(model)->shape;
    return (struct wanted_labels){
        .kind = LABEL_MASK,
        .mask_size = {mask.height, mask.width},
        .ignored = loss ? ((const struct loss_settings *)loss->settings)->ignore : -1,
        .known = model->mask_classes};
}

static tly_status open_masks(struct model *model, const struct settings *settings) {
    const struct node *input = model_input(model), *output = model_output(model);
    struct shape scores = output->shape, whole = input->shape;
    struct pair mask = wanted_labels(model).mask_size;
    bool has_windows = input_resize(input) == INPUT_WINDOW;
    if (settings->masks && (output->one_row || (scores.height == 1 && scores.width == 1) ||
                            scores.channels > UINT16_MAX))
        return FAIL(TLY_INVALID, "--masks needs a score for each pixel, but %s is %s", output->name,
                    shape_text(scores).text);
    if (has_windows && (mask.height != whole.height || mask.width != whole.width ||
                        scores.height > mask.height || scores.width > mask.width))
        return graph_blame(
            model->graph, output,
            FAIL(TLY_INVALID,
                 "resize=window needs a score for each of the window's pixels, but %s gives %s",
                 shape_text(whole).text, shape_text(scores).text));
    if (settings->masks && !has_windows &&
        (input_resize(input) == INPUT_CROP || scores.height != mask.height ||
         scores.width != mask.width))
        return FAIL(TLY_INVALID, "--masks: the model sees only the middle of a picture; give "
                                 "--resize window, or stretch without a crop");
    int64_t stride = size_max((whole.height + mask.height / 2) / mask.height, 1);
    if (mask.height < whole.height && llabs(mask.height * stride - whole.height) >= stride)
        return graph_warn(model->graph,
                          "the input is %s and the scores are %s, so each mask is squeezed to fit; "
                          "pad=same keeps them in line",
                          shape_text(whole).text, shape_text(scores).text);
    return TLY_OK;
}

static tly_status describe_labels(const struct model *model, const struct dataset *dataset,
                                  const struct settings *settings, struct console *console) {
    (void)model;
    if (!dataset->masks.classes)
        return TLY_OK;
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
    TRY(table_print(&table, console_stream(console, TLY_NOTE)));
    if (shares->moved > total / 200 && !settings->mask_values)
        console_warn(console,
                     "%.1f%% of the pixels in %s have none of the training masks' values, and went "
                     "to the nearest; --mask-values names these masks' own",
                     100.0 * (double)shares->moved / (double)total, dataset->request.path);
    else if (shares->moved)
        console_note(console, "  %s pixel%s had other values, and went to the nearest",
                     text_of_count(shares->moved).text, plural(shares->moved));
    return TLY_OK;
}

// ---- Scores

// The state is cut into these.
struct mask_scores {
    double *sums;         // the loss's, for each of a step's examples
    float *raw_scores;    // of one pixel
    float *probabilities; // likewise
    int32_t *labels;      // of one line
};

static int64_t scoring_bytes(const struct model *model, const struct order *order) {
    int64_t classes = count_classes(model);
    int64_t sums = size_multiply(order_most_examples(order), pixel_loss_sum_count(classes));
    return size_add(
        size_multiply(sums, sizeof(double)),
        size_multiply(2 * classes + wanted_labels(model).mask_size.width, sizeof(float)));
}

static struct mask_scores state_of(const struct scores *scores, int64_t position) {
    int64_t count = pixel_loss_sum_count(scores->classes);
    double *sums = scores->state;
    float *rest = (float *)(sums + order_most_examples(scores->order) * count);
    return (struct mask_scores){sums + position * count, rest, rest + scores->classes,
                                (int32_t *)(rest + 2 * scores->classes)};
}

static tly_status score_pixels(void *context, struct pixel_run run) {
    struct scores *scores = context;
    const struct node *loss = model_loss(scores->model);
    struct mask_scores state = state_of(scores, run.example->position);
    TRY(loader_read(run.example->loader, PART_MASK, run.row,
                    (struct span){run.label.height, run.label.height + 1}, state.labels));
    struct output_row pixel = {model_output(scores->model), run.scores, scores->classes};
    for (int64_t index = 0; index < run.count; index++, pixel.values += pixel.count) {
        int32_t label = state.labels[run.label.width + index];
        if (label < 0)
            continue;
        pixel_loss_add(loss, output_raw_scores(pixel, loss, state.raw_scores), label,
                       state.probabilities, state.sums);
        scores->totals.weight += loss_class_weight(loss, label);
        scores_count(scores, label, output_best_class(pixel));
    }
    return TLY_OK;
}

static tly_status score_example(struct scores *scores, const struct example *example) {
    double *sums = state_of(scores, example->position).sums;
    scores->totals.loss += sums[0];
    scores->totals.example_loss += pixel_loss_dice(model_loss(scores->model), sums + 1);
    memset(sums, 0, (size_t)pixel_loss_sum_count(scores->classes) * sizeof *sums);
    return scores_check_finite(scores, example);
}

static double intersection_over_union(const struct scores *scores, int64_t class_index) {
    const struct class_score *score = &scores->by_class[class_index];
    return score->correct / (score->count + score->predicted - score->correct);
}

const struct task mask_task = {
    .suits = suits,
    .open = open_masks,
    .classes = count_classes,
    .labels = wanted_labels,
    .cover = mask_cover,
    .describe_labels = describe_labels,
    .headline = "dice",
    .item = "class",
    .counted = "pixels",
    .columns = {{"dice", "dice", scores_f1}, {"iou", "iou", intersection_over_union}},
    .accuracy = scores_share_correct,
    .correct_by_guessing = scores_commonest_count,
    .scoring_bytes = scoring_bytes,
    .score_pixels = score_pixels,
    .score_example = score_example,
    .prediction_bytes = stitching_bytes,
    .begin_predictions = stitching_begin,
    .predict_pixels = stitching_add,
    .predict = stitching_predict,
    .free_predictions = stitching_free,
};
