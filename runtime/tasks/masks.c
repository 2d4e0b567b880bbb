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
#include "tasks/task.h"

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
        .mask_frame = mask_frame(model),
        .ignored = loss ? ((const struct loss_settings *)loss->settings)->ignore : -1,
        .known = model->mask_classes};
}

static bool is_size(struct pair size, struct shape shape) {
    return size.height == shape.height && size.width == shape.width;
}

static bool scores_whole_picture(const struct model *model) {
    return input_resize(model_input(model)) != INPUT_CROP && !mask_frame(model).height &&
           is_size(wanted_labels(model).mask_size, model_output(model)->shape);
}

// Windows need scores at the picture's own scale.
static bool can_use_windows(const struct model *model) {
    struct wanted_labels wanted = wanted_labels(model);
    struct shape scores = model_output(model)->shape;
    return is_size(wanted.mask_frame.height ? wanted.mask_frame : wanted.mask_size,
                   model_input(model)->shape) &&
           scores.height <= wanted.mask_size.height && scores.width <= wanted.mask_size.width;
}

// An imported model's input size is only that of its exporter's example, and shrinking a much
// larger picture to it loses the detail. And overlapping windows let a model without padding reach
// the edges.
static bool wants_windows(const struct model *model, const struct dataset *dataset) {
    struct shape input = model_input(model)->shape;
    struct pair smallest = dataset->summary.smallest, largest = dataset->summary.largest;
    bool is_much_larger = largest.height * largest.width >= 4 * input.height * input.width;
    bool has_input_size = is_size(smallest, input) && is_size(largest, input);
    return can_use_windows(model) && !dataset->masks.are_labels &&
           ((is_much_larger && text_ends_with(model->graph->path, ".onnx")) ||
            (has_input_size && mask_frame(model).height));
}

static tly_status open_masks(struct model *model, const struct settings *settings) {
    const struct node *input = model_input(model), *output = model_output(model);
    struct shape scores = output->shape;
    if (settings->masks && (output->one_row || (scores.height == 1 && scores.width == 1) ||
                            scores.channels > UINT16_MAX))
        return FAIL(TLY_INVALID, "--masks needs a score for each pixel, but %s is %s", output->name,
                    shape_text(scores).text);
    if (input_resize(input) == INPUT_WINDOW && !can_use_windows(model))
        return graph_blame(
            model->graph, output,
            FAIL(TLY_INVALID,
                 "resize=window needs a score for each of the window's pixels, but %s gives %s",
                 shape_text(input->shape).text, shape_text(scores).text));
    return TLY_OK;
}

static tly_status begin_predictions(struct predictions *predictions) {
    const struct settings *settings = predictions->settings;
    if ((settings->masks || settings->draw) && !order_covers(predictions->example.order) &&
        !scores_whole_picture(predictions->example.model))
        return FAIL(TLY_INVALID, "the model sees only the middle of a picture; give "
                                 "--resize window, or stretch without a crop");
    return stitching_begin(predictions);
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
    bool lacks_class = false;
    for (int64_t index = 0; index < dataset->classes; index++)
        lacks_class |= shares->by_class[index] == 0;
    // Smoothed edges leave a few pixels between the values. If there are many, or a whole class is
    // missing, these masks use other values than the training masks did.
    if (shares->moved > (lacks_class ? 0 : total / 200) && !settings->mask_values &&
        dataset->request.labels.known)
        return FAIL(TLY_INVALID,
                    "%.1f%% of the pixels in %s have none of the training masks' values; "
                    "--mask-values names these masks' own, in the order of the classes",
                    100.0 * (double)shares->moved / (double)total, dataset->request.path);
    if (shares->moved)
        console_note(console, "  %s pixel%s had other values, and went to the nearest",
                     text_of_count(shares->moved).text, plural(shares->moved));
    return TLY_OK;
}

// ---- Scores

struct mask_scores {
    struct cursor cursor;              // for masks at their stored size
    int32_t *labels;                   // of one line, as the loss takes them
    int32_t *stored;                   // of one line of a mask at its stored size
    int32_t *predicted;                // of one line of scores
    float *raw_scores, *probabilities; // of one pixel
    double *latest;                    // the sums of the example that was scored last
    double sums[];                     // for each of a step's examples: see sums_of
};

// The loss's sums; each class's pixels that are right, and that are true or predicted; and last,
// the sum of the pixels' weights.
static int64_t sum_count(int64_t classes) {
    return pixel_loss_sum_count(classes) + 2 * classes + 1;
}

static double *sums_of(const struct scores *scores, int64_t position) {
    return ((struct mask_scores *)scores->state)->sums + position * sum_count(scores->classes);
}

// Dice is that of the masks that `predict` writes, which are as large as the pictures.
static bool scores_at_stored_size(const struct model *model, const struct order *order) {
    const struct dataset *dataset = order->dataset;
    struct shape scores = model_output(model)->shape;
    bool is_resized =
        dataset->summary.largest.height > 0 &&
        !(is_size(dataset->summary.smallest, scores) && is_size(dataset->summary.largest, scores) &&
          dataset->summary.widest <= scores.width);
    return is_resized && !order_covers(order) && scores_whole_picture(model) &&
           !dataset->masks.are_labels;
}

static int64_t longest_line(const struct order *order) {
    const struct dataset *dataset = order->dataset;
    return size_max(size_max(dataset->summary.widest, dataset->summary.largest.width),
                    dataset->request.labels.mask_size.width);
}

static int64_t state_bytes(const struct model *model, const struct order *order) {
    int64_t classes = count_classes(model);
    int64_t sums = size_multiply(order_most_examples(order) + 1, sum_count(classes));
    return size_add(sizeof(struct mask_scores),
                    size_add(size_multiply(sums, sizeof(double)),
                             size_multiply(2 * classes + 3 * longest_line(order), sizeof(float))));
}

static int64_t scoring_bytes(const struct model *model, const struct order *order) {
    return size_add(state_bytes(model, order),
                    scores_at_stored_size(model, order) ? stored_mask_bytes(order->dataset) : 0);
}

static tly_status begin_scores(struct scores *scores) {
    const struct order *order = scores->order;
    struct mask_scores *state = scores->state =
        calloc(1, (size_t)state_bytes(scores->model, order));
    if (!state)
        return OUT_OF_MEMORY();
    state->latest = sums_of(scores, order_most_examples(order));
    state->raw_scores = (float *)sums_of(scores, order_most_examples(order) + 1);
    state->probabilities = state->raw_scores + scores->classes;
    state->labels = (int32_t *)(state->probabilities + scores->classes);
    state->stored = state->labels + longest_line(order);
    state->predicted = state->stored + longest_line(order);
    return scores_at_stored_size(scores->model, order)
               ? work_buffer_reserve(stored_mask_bytes(order->dataset), &state->cursor.buffer)
               : TLY_OK;
}

static void free_scores(struct scores *scores) {
    struct mask_scores *state = scores->state;
    cursor_close(&state->cursor);
    work_buffer_release(&state->cursor.buffer);
}

static void count_pixel(struct scores *scores, int64_t position, int32_t label, int32_t predicted) {
    double *right = sums_of(scores, position) + pixel_loss_sum_count(scores->classes);
    double *true_or_predicted = right + scores->classes;
    if (label < 0)
        return;
    scores_count(scores, label, predicted);
    right[label] += predicted == label;
    true_or_predicted[label]++;
    true_or_predicted[predicted]++;
}

// Compares a line of scores with each line of the stored mask that it is resized to.
static tly_status count_at_stored_size(struct scores *scores, struct scored_pixels run) {
    struct mask_scores *state = scores->state;
    const struct dataset *dataset = run.example->order->dataset;
    int64_t picture = example_index(run.example), lines = model_output(scores->model)->shape.height;
    struct pair size = dataset_size(dataset, picture);
    for (int64_t y = size_max(run.place.height * size.height / lines - 1, 0);
         y < size.height && mask_nearest(y, size.height, lines) <= run.place.height; y++) {
        if (mask_nearest(y, size.height, lines) < run.place.height)
            continue;
        TRY(dataset_read_stored_mask(dataset, picture, y, &state->cursor, state->stored));
        for (int64_t x = 0; x < size.width; x++)
            count_pixel(scores, run.example->position, state->stored[x],
                        state->predicted[mask_nearest(x, size.width, run.count)]);
    }
    return TLY_OK;
}

static tly_status score_pixels(void *context, struct scored_pixels run) {
    struct scores *scores = context;
    struct mask_scores *state = scores->state;
    const struct node *loss = model_loss(scores->model);
    bool at_stored_size = state->cursor.buffer.start;
    TRY(loader_read(run.example->loader, PART_MASK, run.row,
                    (struct span){run.label.height, run.label.height + 1}, state->labels));
    double *sums = sums_of(scores, run.example->position);
    struct output_row pixel = {model_output(scores->model), run.scores, scores->classes};
    for (int64_t index = 0; index < run.count; index++, pixel.values += pixel.count) {
        int32_t label = state->labels[run.label.width + index];
        state->predicted[index] = (int32_t)output_best_class(pixel);
        if (!at_stored_size)
            count_pixel(scores, run.example->position, label, state->predicted[index]);
        if (label < 0)
            continue;
        pixel_loss_add(loss, output_raw_scores(pixel, loss, state->raw_scores), label,
                       state->probabilities, sums);
        sums[sum_count(scores->classes) - 1] += loss_class_weight(loss, label);
    }
    return at_stored_size ? count_at_stored_size(scores, run) : TLY_OK;
}

// Of the example that was scored last; NaN for a class that is in neither of its masks.
static double picture_dice(const struct scores *scores, int64_t class_index) {
    const struct mask_scores *state = scores->state;
    const double *right = state->latest + pixel_loss_sum_count(scores->classes);
    return 2 * right[class_index] / right[scores->classes + class_index];
}

static tly_status score_example(struct scores *scores, const struct example *example) {
    struct mask_scores *state = scores->state;
    double *sums = sums_of(scores, example->position);
    size_t count = (size_t)sum_count(scores->classes);
    double weight = sums[count - 1],
           dice_loss = pixel_loss_dice(model_loss(scores->model), sums + 1);
    scores->totals.loss += sums[0];
    scores->totals.weight += weight;
    scores->totals.example_loss += dice_loss;
    scores->latest.loss = (weight > 0 ? sums[0] / weight : 0) + dice_loss;
    memcpy(state->latest, sums, count * sizeof *sums);
    memset(sums, 0, count * sizeof *sums);
    scores->latest.is_wrong = scores_mean_over_classes(scores, picture_dice) < 1;
    cursor_close(&state->cursor); // the next example may be of another dataset
    return scores_check_finite(scores, example);
}

static void tabulate(struct judged_example judged, struct cells cells) {
    if (!judged.scores) {
        stitching_tabulate(judged.predictions, cells);
        return;
    }
    cells_put_number(cells, "loss", judged.scores->latest.loss);
    cells_put_number(cells, "dice", scores_mean_over_classes(judged.scores, picture_dice));
    for (int64_t index = 0; !cells.is_brief && index < judged.scores->classes; index++)
        cells_put_for_class(cells, "dice", scores_class_name(judged.scores, index), index,
                            picture_dice(judged.scores, index));
}

static double intersection_over_union(const struct scores *scores, int64_t class_index) {
    const struct class_score *score = &scores->by_class[class_index];
    return score->correct / (score->count + score->predicted - score->correct);
}

const struct task mask_task = {
    .open = open_masks,
    .classes = count_classes,
    .labels = wanted_labels,
    .cover = mask_cover,
    .wants_windows = wants_windows,
    .describe_labels = describe_labels,
    .headline = "dice",
    .item = "class",
    .counted = "pixels",
    .columns = {{"dice", "dice", scores_f1}, {"iou", "iou", intersection_over_union}},
    .accuracy = scores_share_correct,
    .correct_by_guessing = scores_commonest_count,
    .scoring_bytes = scoring_bytes,
    .begin_scores = begin_scores,
    .free_scores = free_scores,
    .score_pixels = score_pixels,
    .score_example = score_example,
    .prediction_bytes = stitching_bytes,
    .drawing_bytes = picture_drawing_bytes,
    .begin_predictions = begin_predictions,
    .predict_pixels = stitching_add,
    .predict = stitching_predict,
    .free_predictions = stitching_free,
    .tabulate = tabulate,
};
