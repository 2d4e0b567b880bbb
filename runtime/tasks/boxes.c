// The task of a detector: boxes, each with a class.
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "ops/input.h"
#include "tasks/boxes/boxes.h"
#include "tasks/scores.h"
#include "tasks/task.h"

#define USUAL_OVERLAP 0.45
// Unlikely boxes cost nothing in average precision, and they reach the end of its curve.
#define LEAST_SCORED_PROBABILITY 0.005

enum { PNG_WRITER_BYTES = 1 << 20 };

static int64_t count_classes(const struct model *model) {
    return detector_of(model->graph).classes;
}

static tly_status refuse_moving_pictures(const struct model *model) {
    static const char *const moving[] = {"crop", "random_crop", "random_flip", "random_turn",
                                         "bag"};
    enum input_resize resize = input_resize(model_input(model));
    const struct node *culprit =
        resize == INPUT_CROP || keeps_scale(resize) ? model_input(model) : NULL;
    for (size_t index = 0; !culprit && index < COUNT_OF(moving); index++)
        culprit = graph_first(model->graph, moving[index]);
    if (!culprit)
        return TLY_OK;
    error_set("a detector's boxes are places in the whole picture, which this would crop, flip or "
              "join with others");
    return graph_blame(model->graph, culprit, TLY_INVALID);
}

static tly_status open_boxes(struct model *model, const struct settings *settings) {
    (void)settings;
    struct detector detector = detector_of(model->graph);
    model->output_count = detector.head_count;
    for (int index = 0; index < detector.head_count; index++)
        model->outputs[index].node = detector.fetches[index];
    model->label_reader = malloc(sizeof(struct box_labels));
    if (!model->label_reader)
        return OUT_OF_MEMORY();
    box_labels_start(model->label_reader, detector.classes);
    return refuse_moving_pictures(model);
}

// ---- Labels

static struct wanted_labels wanted_labels(const struct model *model) {
    const struct box_labels *reader = model->label_reader;
    return (struct wanted_labels){.kind = LABEL_FILES,
                                  .count = BOX_LABEL_COUNT,
                                  .ignored = -1,
                                  .labeller = &reader->labeller};
}

static tly_status describe_labels(const struct model *model, const struct dataset *dataset,
                                  const struct settings *settings, struct console *console) {
    (void)dataset, (void)settings;
    struct box_labels *reader = model->label_reader;
    if (reader->skipped > 0)
        console_note(console, "  skipped %s box%s with no area",
                     text_of_count(reader->skipped).text, reader->skipped == 1 ? "" : "es");
    reader->skipped = 0; // the next dataset counts its own
    return TLY_OK;
}

// ---- Scores

struct box_scores {
    struct detections found;
    struct guesses guesses;
    struct guess items[];
};

static void find_boxes(const struct example *example, double threshold, double overlap,
                       struct detections *found) {
    struct detector detector = detector_of(example->model->graph);
    detector_decode(&detector, example->outputs, example->position, (float)threshold, found);
    detections_suppress(found, (float)overlap);
}

static int64_t state_bytes(const struct order *order) {
    return size_add(sizeof(struct box_scores),
                    size_multiply(order_examples(order), sizeof(struct guess[MOST_BOXES])));
}

// Both the candidates and the guesses are sorted, and qsort may copy them.
static int64_t scoring_bytes(const struct model *model, const struct order *order) {
    (void)model;
    return size_multiply(2, state_bytes(order));
}

static tly_status begin_scores(struct scores *scores) {
    struct box_scores *state = scores->state = calloc(1, (size_t)state_bytes(scores->order));
    if (!state)
        return OUT_OF_MEMORY();
    state->guesses.items = state->items;
    return TLY_OK;
}

static tly_status score_example(struct scores *scores, const struct example *example) {
    struct box_scores *state = scores->state;
    struct labelled_box labels[MOST_BOXES];
    TRY(loader_read_label(example->loader, example->position, labels));
    find_boxes(example, LEAST_SCORED_PROBABILITY, USUAL_OVERLAP, &state->found);
    precision_add(&state->guesses, &state->found, labels, scores->by_class);
    struct detector detector = detector_of(example->model->graph);
    for (int index = 0; index < detector.head_count; index++) {
        const struct node *head = example->model->graph->nodes[detector.heads[index]];
        const float *values = example_output(example, index).values;
        scores->totals.example_loss += head->operation->example_loss
                                           ? head->operation->example_loss(head, values, labels)
                                           : NAN;
    }
    return TLY_OK;
}

static void finish_scores(struct scores *scores) {
    precision_finish(&((struct box_scores *)scores->state)->guesses, scores->by_class,
                     scores->classes);
}

static double mean_average_precision(const struct scores *scores) {
    return scores_mean_over_classes(scores, scores_auc);
}

// ---- Predictions

static int64_t prediction_bytes(const struct model *model, const struct order *order,
                                const struct settings *settings) {
    (void)model, (void)order, (void)settings;
    return 2 * sizeof(struct detections);
}

static tly_status drawing_bytes(const struct model *model, const struct dataset *dataset,
                                int64_t *bytes) {
    (void)model;
    struct pair largest = dataset->summary.largest;
    *bytes = dataset->decoder_bytes + 3 * largest.height * largest.width + PNG_WRITER_BYTES;
    return TLY_OK;
}

static tly_status begin_predictions(struct predictions *predictions) {
    predictions->state = calloc(1, sizeof(struct detections));
    return predictions->state ? TLY_OK : OUT_OF_MEMORY();
}

static struct short_text caption_of(const struct model *model, const struct detection *detection) {
    struct short_text caption;
    const char *name = model_class_name(model, detection->class_index);
    snprintf(caption.text, sizeof caption.text, "%s%.150s %.0f%%", name ? "" : "class ",
             name ? name : text_of_integer(detection->class_index).text,
             100 * detection->probability);
    return caption;
}

static tly_status draw(const struct example *example, const char *folder,
                       const struct detections *found) {
    struct data_name input = example_name(example);
    struct data_name path =
        picture_file_path(example->order->dataset, folder, example_index(example));
    struct bitmap picture;
    TRY(picture_load(input.text, &picture));
    for (int index = found->count - 1; index >= 0; index--) // the likeliest on top
        draw_detection(picture, &found->items[index],
                       caption_of(example->model, &found->items[index]).text);
    tly_status status = picture_write_png(path.text, &picture);
    free(picture.pixels);
    return status;
}

static json_t *box_json(const void *context, int64_t index) {
    const struct predictions *predictions = context;
    const struct detection *found = &((const struct detections *)predictions->state)->items[index];
    const char *name = model_class_name(predictions->example.model, found->class_index);
    return json_pack("{si so* sf sf sf sf sf}", "class", found->class_index, "class_name",
                     name ? json_name(name) : NULL, "probability", found->probability, "x",
                     found->box.x, "y", found->box.y, "width", found->box.width, "height",
                     found->box.height);
}

static tly_status predict(struct predictions *predictions, struct result *result) {
    static const struct layout layout[] = {
        {.text = "{input}: {count} box[{!is_one}es]"},
        {"  [{class_name}|class {class:integer}] {probability:percent}\tx {x:3}\ty {y:3}\twidth "
         "{width:3}\theight {height:3}",
         .each = "boxes"},
        {0}};
    const struct settings *settings = predictions->settings;
    struct detections *found = predictions->state;
    find_boxes(&predictions->example, settings->threshold, settings->overlap, found);
    result_add_list(result,
                    (struct long_list){"boxes", found->count, predictions, .item = box_json});
    result_add_detail(result, "count", json_integer(found->count));
    result_add_detail(result, "is_one", json_boolean(found->count == 1));
    result->layout = layout;
    return settings->draw ? draw(&predictions->example, settings->draw, found) : TLY_OK;
}

const struct task box_task = {
    .open = open_boxes,
    .classes = count_classes,
    .labels = wanted_labels,
    .names_file = "classes.txt",
    .describe_labels = describe_labels,
    .headline = "mean_average_precision",
    .item = "class",
    .counted = "boxes",
    .scores_alone = true,
    .columns = {{"average_precision", "mean_average_precision", scores_auc}},
    .accuracy = mean_average_precision,
    .scoring_bytes = scoring_bytes,
    .begin_scores = begin_scores,
    .score_example = score_example,
    .finish_scores = finish_scores,
    .prediction_bytes = prediction_bytes,
    .drawing_bytes = drawing_bytes,
    .begin_predictions = begin_predictions,
    .predict = predict,
};
