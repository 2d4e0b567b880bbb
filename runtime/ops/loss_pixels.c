// loss pixel_softmax: cross-entropy over each pixel's channels against a mask, and perhaps Dice.
// The mask is fed as the picture was, and read through whatever has moved the picture since.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "kernels/scalar.h"
#include "ops/loss.h"
#include "ops/moves.h"
#include "ops/stages.h"

// An image's sums for Dice, each over the classes: of p times y, and of p plus y.
enum { OVERLAP, EXTENT, DICE_SUMS };

static const struct loss_settings *settings_of(const struct node *node) {
    return node->settings;
}

static int64_t classes_of(const struct node *node) {
    return node->input_shapes[0].channels;
}

static tly_status configure(struct node *node) {
    struct shape scores = node->input_shapes[0], mask = unmoved_shape(node);
    const struct node *move = node->last_move;
    if (node->one_row)
        return FAIL(TLY_INVALID, "a mask belongs to one picture, so it cannot follow a bag");
    if (move && (move->shape.height != scores.height || move->shape.width != scores.width))
        return FAIL(
            TLY_INVALID,
            "%s moves the mask as %s, so the scores must have that size, not %s; upsample them",
            move->name, shape_text(move->shape).text, shape_text(scores).text);
    for (; move && move->last_move; move = move->last_move)
        if (move->input_shapes[0].height != move->last_move->shape.height ||
            move->input_shapes[0].width != move->last_move->shape.width)
            return FAIL(TLY_INVALID,
                        "%s and %s both move the mask, but at different sizes; put them together",
                        move->last_move->name, move->name);
    node->reach = line_by_line(scores.height);
    node->extras = (struct extras){
        .sum_count = 1,
        .row_sum_count = size_multiply(scores.channels, DICE_SUMS),
        .label_count = size_multiply(mask.height, mask.width),
        .label_lines = lines_are_unmoved(node) ? mask.height : 1,
        .label_type = TLY_I32,
    };
    return TLY_OK;
}

static tly_status check_training(const struct node *node, const struct node *input) {
    if (classes_of(node) == 1)
        return FAIL(TLY_INVALID,
                    "a softmax over the one channel of %s is always 1; give it a channel for each "
                    "class, the background too",
                    input->name);
    TRY(loss_check_weights(node, classes_of(node)));
    return loss_check_raw_scores(node, input);
}

static bool is_ignored(const struct node *node, int32_t label) {
    return label < 0 || (label == settings_of(node)->ignore && !settings_of(node)->ignored_already);
}

static tly_status check_labels(const struct node *node, const void *labels, int64_t count) {
    for (const int32_t *label = labels; label < (const int32_t *)labels + count; label++)
        if (*label >= classes_of(node) && !is_ignored(node, *label))
            return FAIL(TLY_INVALID,
                        "a mask holds %" PRId32 ", but the model's classes run from 0 to %" PRId64
                        "; ignore=%" PRId32 " would leave it out",
                        *label, classes_of(node) - 1, *label);
    return TLY_OK;
}

// ---- Going through an image's pixels ----

// One thread's part of one image.
struct pixel_visit {
    const struct call *call;
    int64_t row;
    void (*visit)(const struct pixel_visit *, int64_t start, int32_t label);
    double *sums; // the loss or the labels' weight, and then those for Dice
    float *probabilities;
};

static int64_t thread_bytes(const struct node *node) {
    return round_up(size_multiply(classes_of(node), (DICE_SUMS + 2) * sizeof(double)), 64);
}

static int64_t workspace(const struct call *call) {
    return size_multiply(thread_bytes(call->node), call->processor->threads);
}

static double *sums_of(const struct call *call, int thread) {
    return (void *)((char *)call->workspace + thread * thread_bytes(call->node));
}

static void visit_share(void *context, int thread, int threads) {
    struct pixel_visit pixels = *(struct pixel_visit *)context;
    const struct call *call = pixels.call;
    const struct node *node = call->node;
    struct shape scores = node->input_shapes[0], mask = unmoved_shape(call->band.whole);
    pixels.sums = memset(sums_of(call, thread), 0, (size_t)thread_bytes(node));
    pixels.probabilities = (float *)(pixels.sums + 1 + DICE_SUMS * scores.channels);
    const int32_t *labels = (const int32_t *)call->fed + pixels.row * node->extras.label_count;
    int64_t first_held = node->extras.label_lines > 1 ? call->band.first_line : 0;
    struct picture_map map = picture_map_then(picture_shift(call->band.first_line, 0),
                                              moves_before(node, call, pixels.row));
    struct span lines = thread_share(scores.height, thread, threads);
    for (int64_t y = lines.first; y < lines.end; y++)
        for (int64_t x = 0; x < scores.width; x++) {
            int64_t at = picture_map_find(map, picture_of(mask), y, x);
            int32_t label = at < 0 ? -1 : labels[at - first_held * mask.width];
            pixels.visit(&pixels,
                         ((pixels.row * scores.height + y) * scores.width + x) * scores.channels,
                         is_ignored(node, label) ? -1 : label);
        }
}

// Returns the first `count` sums, over the threads.
static const double *visit_image(const struct call *call, int64_t row, int64_t count,
                                 void (*visit)(const struct pixel_visit *, int64_t, int32_t)) {
    processor_run(call->processor, visit_share, &(struct pixel_visit){call, row, .visit = visit});
    for (int thread = 1; thread < call->processor->threads; thread++)
        for (int64_t index = 0; index < count; index++)
            sums_of(call, 0)[index] += sums_of(call, thread)[index];
    return sums_of(call, 0);
}

// Fills in the probabilities, and returns the label's cross-entropy.
static float pixel_cross_entropy(const float *scores, int64_t classes, int32_t label,
                                 float *probabilities) {
    float largest = scores[0], total = 0;
    for (int64_t index = 1; index < classes; index++)
        largest = scores[index] > largest ? scores[index] : largest;
    for (int64_t index = 0; index < classes; index++)
        total += probabilities[index] = expf(scores[index] - largest);
    for (int64_t index = 0; index < classes; index++)
        probabilities[index] /= total;
    return largest - scores[label] + logf(total);
}

// ---- Forward ----

static void weigh_pixel(const struct pixel_visit *pixels, int64_t start, int32_t label) {
    (void)start;
    *pixels->sums += label < 0 ? 0 : loss_class_weight(pixels->call->node, label);
}

static void run_weigh(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++)
        *call->sums += *visit_image(call, row, 1, weigh_pixel);
}

// What a pixel of weight 1 counts for. Each subdivision takes its own mean.
static double pixel_share(const struct call *call) {
    return *call->sums > 0 ? (double)call->batch_rows / (double)call->loss_rows / *call->sums : 0;
}

void pixel_loss_add(const struct node *node, const float *scores, int32_t label,
                    float *probabilities, double *sums) {
    int64_t classes = classes_of(node);
    double *dice = sums + 1;
    *sums +=
        loss_class_weight(node, label) * pixel_cross_entropy(scores, classes, label, probabilities);
    dice[OVERLAP * classes + label] += probabilities[label];
    for (int64_t index = 0; settings_of(node)->dice > 0 && index < classes; index++)
        dice[EXTENT * classes + index] += (double)probabilities[index] + (index == label);
}

static void score_pixel(const struct pixel_visit *pixels, int64_t start, int32_t label) {
    if (label >= 0)
        pixel_loss_add(pixels->call->node, pixels->call->inputs[0] + start, label,
                       pixels->probabilities, pixels->sums);
}

static void run_forward(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++)
        *call->output += (float)(pixel_share(call) * *visit_image(call, row, 1, score_pixel));
}

static void run_overlaps(const struct call *call) {
    int64_t count = call->node->extras.row_sum_count;
    for (int64_t row = 0; row < call->rows; row++) {
        double *total = row_sums_to_add_to(call, call->row_sums, row);
        const double *sums = visit_image(call, row, 1 + count, score_pixel) + 1;
        for (int64_t index = 0; index < count; index++)
            total[index] += sums[index];
    }
}

static double dice_share(const struct call *call) {
    return settings_of(call->node)->dice / (double)(call->loss_rows * classes_of(call->node));
}

double pixel_loss_dice(const struct node *node, const double *sums) {
    int64_t classes = classes_of(node);
    double total = 0;
    for (int64_t index = 0; index < classes; index++)
        total +=
            1 - (2 * sums[OVERLAP * classes + index] + 1) / (sums[EXTENT * classes + index] + 1);
    return settings_of(node)->dice * total / (double)classes;
}

static void run_dice(const struct call *call) {
    double total = 0;
    for (int64_t row = 0; row < call->rows; row++)
        total +=
            pixel_loss_dice(call->node, call->row_sums + row * call->node->extras.row_sum_count);
    *call->output += (float)(total / (double)call->loss_rows);
}

// ---- Backward ----

// The derivative of the Dice term by one probability.
static double dice_slope(const struct pixel_visit *pixels, int64_t index, int32_t label) {
    const struct call *call = pixels->call;
    if (!call->row_sums)
        return 0;
    int64_t classes = classes_of(call->node);
    const double *sums = call->row_sums + pixels->row * DICE_SUMS * classes;
    double extent = sums[EXTENT * classes + index] + 1;
    return dice_share(call) *
           ((2 * sums[OVERLAP * classes + index] + 1) / extent - 2 * (index == label)) / extent;
}

static void pixel_gradient(const struct pixel_visit *pixels, int64_t start, int32_t label) {
    const struct call *call = pixels->call;
    int64_t classes = classes_of(call->node);
    double weight = 0, expected = 0;
    if (label >= 0) {
        pixel_cross_entropy(call->inputs[0] + start, classes, label, pixels->probabilities);
        weight = pixel_share(call) * loss_class_weight(call->node, label);
        for (int64_t index = 0; index < classes; index++)
            expected += pixels->probabilities[index] * dice_slope(pixels, index, label);
    }
    for (int64_t index = 0; index < classes; index++) {
        double probability = pixels->probabilities[index];
        put_value(call->input_gradient + start + index,
                  label < 0 ? 0
                            : weight * (probability - (index == label)) +
                                  probability * (dice_slope(pixels, index, label) - expected),
                  call->add);
    }
}

static void run_backward(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++)
        visit_image(call, row, 0, pixel_gradient);
}

// ---- Stages ----

#define BACKWARD_STAGE(sums)                                                               \
    {                                                                                      \
        "input gradient", BACKWARD, INPUT | FED | (sums), INPUT_GRADIENT,                  \
            .overwrites = INPUT,                                                           \
            .why = "needs the scores and the mask to see how far off each probability is", \
            .run = run_backward, .workspace = workspace                                    \
    }

static const struct stage weigh = {"count labels",        EARLY, FED, SUMS, .run = run_weigh,
                                   .workspace = workspace};
static const struct stage forward = {
    "forward", 0, INPUT | FED | SUMS, OUTPUT, .run = run_forward, .workspace = workspace};
static const struct stage overlaps = {
    "overlaps", 0, INPUT | FED, ROW_SUMS, .run = run_overlaps, .workspace = workspace};
static const struct stage dice = {"Dice", 0, ROW_SUMS, OUTPUT, .run = run_dice};
static const struct stage backward = BACKWARD_STAGE(SUMS);
static const struct stage backward_with_dice = BACKWARD_STAGE(SUMS | ROW_SUMS);

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)situation;
    if (settings_of(node)->dice > 0)
        return LIST_STAGES(stages, &weigh, &forward, &overlaps, &dice, &backward_with_dice);
    return LIST_STAGES(stages, &weigh, &forward, &backward);
}

const struct operation pixel_loss = {
    .configure = configure,
    .stages = list,
    .check_training = check_training,
    .check_labels = check_labels,
};
