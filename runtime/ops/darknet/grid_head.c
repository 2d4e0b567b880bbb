// YOLOv1's head (Redmon and others, 2016). A grid's cells each predict class scores and a few boxes
// with confidences. The loss is half the scaled sum of squared errors, averaged over images.
#include <inttypes.h>
#include <math.h>

#include "ops/darknet/heads.h"
#include "ops/loss.h"
#include "ops/rows.h"
#include "ops/softmax.h"

static const struct grid_head *settings_of(const struct node *loss) {
    return &((const struct loss_settings *)loss->settings)->grid;
}

const struct grid_head *grid_head_of(const struct node *node) {
    const struct loss_settings *settings = node->settings;
    return node->operation->flags & IS_LOSS && settings->kind == LOSS_DETECTION ? &settings->grid
                                                                                : NULL;
}

static float value_at(const struct grid_cell *cell, int64_t place) {
    return cell->values[channels_last(cell->shape, place)];
}

struct grid_cell grid_cell_at(const struct node *loss, const float *values, int64_t index) {
    const struct grid_head *head = settings_of(loss);
    int64_t cells = head->side * head->side;
    struct grid_cell cell = {head,
                             loss->input_shapes[0],
                             values,
                             index / head->side,
                             index % head->side,
                             .classes = index * head->classes,
                             .confidences = cells * head->classes + index * head->boxes,
                             .boxes =
                                 cells * (head->classes + head->boxes) + 4 * index * head->boxes};
    if (head->softmax) {
        struct score_row scores = input_scores(loss);
        scores.span = (struct span){cell.classes, cell.classes + head->classes};
        // A class's cross-entropy is that sum's logarithm less its score.
        double entropy = cross_entropy(&scores, values, (struct wanted){.label = cell.classes});
        cell.log_sum = (float)entropy + value_at(&cell, cell.classes);
    }
    return cell;
}

float grid_class_probability(const struct grid_cell *cell, int64_t class_index) {
    float score = value_at(cell, cell->classes + class_index);
    return cell->head->softmax ? expf(score - cell->log_sum) : score;
}

float grid_confidence(const struct grid_cell *cell, int64_t box) {
    return value_at(cell, cell->confidences + box);
}

struct box grid_box(const struct grid_cell *cell, int64_t box) {
    int64_t place = cell->boxes + 4 * box;
    float width = value_at(cell, place + 2), height = value_at(cell, place + 3);
    bool squared = cell->head->square_roots;
    return (struct box){((float)cell->column + value_at(cell, place)) / (float)cell->head->side,
                        ((float)cell->row + value_at(cell, place + 1)) / (float)cell->head->side,
                        squared ? width * width : width, squared ? height * height : height};
}

// ---- The loss ----

static int64_t cell_along(float centre, int64_t side) {
    return size_min((int64_t)(centre * (float)side), side - 1);
}

// The first label centred in the cell, leaving out specks as Darknet does; or NULL.
static const struct labelled_box *label_in(const struct grid_cell *cell,
                                           const struct labelled_box *labels, int count) {
    const float least_size = 0.005F;
    int64_t side = cell->head->side;
    for (const struct labelled_box *label = labels; label < labels + count; label++)
        if (cell_along(label->box.y, side) == cell->row &&
            cell_along(label->box.x, side) == cell->column && label->box.width >= least_size &&
            label->box.height >= least_size)
            return label;
    return NULL;
}

// The box that overlaps the label most or, if none does, the nearest.
static int64_t responsible_box(const struct grid_cell *cell, struct box truth) {
    int64_t best = 0;
    float best_fit = -INFINITY;
    for (int64_t index = 0; index < cell->head->boxes; index++) {
        struct box box = grid_box(cell, index);
        float fit = box_overlap(box, truth);
        if (fit == 0)
            fit = -hypotf(hypotf(box.x - truth.x, box.y - truth.y),
                          hypotf(box.width - truth.width, box.height - truth.height));
        if (fit > best_fit) {
            best_fit = fit;
            best = index;
        }
    }
    return best;
}

static void add_gradient(const struct grid_cell *cell, int64_t place, double slope) {
    if (cell->gradient)
        cell->gradient[channels_last(cell->shape, place)] += (float)(cell->share * slope);
}

// This and the next two return a part of the loss, and add its gradient.
static double squared_error(const struct grid_cell *cell, int64_t place, double scale,
                            float target) {
    double error = value_at(cell, place) - target;
    add_gradient(cell, place, scale * error);
    return scale * error * error / 2;
}

static double class_loss(const struct grid_cell *cell, int64_t truth) {
    double scale = cell->head->class_scale, loss = 0;
    for (int64_t index = 0; index < cell->head->classes; index++) {
        float target = index == truth ? 1 : 0;
        if (cell->head->softmax) // Darknet's gradient is then that of cross-entropy
            add_gradient(cell, cell->classes + index,
                         scale * (grid_class_probability(cell, index) - target));
        else
            loss += squared_error(cell, cell->classes + index, scale, target);
    }
    return cell->head->softmax ? scale * (cell->log_sum - value_at(cell, cell->classes + truth))
                               : loss;
}

static double box_loss(const struct grid_cell *cell, int64_t box, struct box truth) {
    const struct grid_head *head = cell->head;
    float targets[] = {truth.x * (float)head->side - (float)cell->column,
                       truth.y * (float)head->side - (float)cell->row,
                       head->square_roots ? sqrtf(truth.width) : truth.width,
                       head->square_roots ? sqrtf(truth.height) : truth.height};
    double loss = squared_error(cell, cell->confidences + box, head->object_scale,
                                head->rescore ? box_overlap(grid_box(cell, box), truth) : 1);
    for (int i = 0; i < 4; i++)
        loss += squared_error(cell, cell->boxes + 4 * box + i, head->coordinate_scale, targets[i]);
    return loss;
}

// One image's loss. `share` times its gradient is added to `gradient`, unless that is NULL.
static double image_loss(const struct node *node, const float *values,
                         const struct labelled_box *labels, double share, float *gradient) {
    const struct grid_head *head = settings_of(node);
    int label_count = labelled_box_count(labels);
    double loss = 0;
    for (int64_t index = 0; index < head->side * head->side; index++) {
        struct grid_cell cell = grid_cell_at(node, values, index);
        cell.gradient = gradient;
        cell.share = share;
        const struct labelled_box *label = label_in(&cell, labels, label_count);
        int64_t responsible = label ? responsible_box(&cell, label->box) : -1;
        for (int64_t box = 0; box < head->boxes; box++)
            if (box != responsible)
                loss += squared_error(&cell, cell.confidences + box, head->noobject_scale, 0);
        if (label)
            loss += box_loss(&cell, responsible, label->box) +
                    class_loss(&cell, (int64_t)label->class_index);
    }
    return loss;
}

static double example_loss(const struct node *node, const float *values, const void *labels) {
    return image_loss(node, values, labels, 1, NULL);
}

static double row_loss(const struct call *call, int64_t row, float *gradient) {
    return image_loss(call->node, call->inputs[0] + row * shape_size(call->node->input_shapes[0]),
                      (const struct labelled_box *)call->fed + row * MOST_BOXES,
                      1 / (double)call->loss_rows, gradient);
}

static void forward(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++)
        *call->output += (float)(row_loss(call, row, NULL) / (double)call->loss_rows);
}

static void backward_row(const struct call *call, int64_t row) {
    row_loss(call, row, input_gradient_row(call, row));
}

static const struct stage stages[] = {
    {"forward", 0, INPUT | FED, OUTPUT, .run = forward},
    {"input gradient", BACKWARD, INPUT | FED, INPUT_GRADIENT,
     .why = "needs the predictions and the labelled boxes to compute their difference",
     .run_row = backward_row},
    {0},
};

static tly_status check_labels(const struct node *node, const void *fed, int64_t values) {
    for (int64_t row = 0; row < values / node->extras.label_count; row++) {
        const struct labelled_box *labels = (const struct labelled_box *)fed + row * MOST_BOXES;
        for (int i = 0, count = labelled_box_count(labels); i < count; i++)
            TRY(labelled_box_check(labels[i], settings_of(node)->classes));
    }
    return TLY_OK;
}

static tly_status configure(struct node *node) {
    const struct grid_head *head = settings_of(node);
    int64_t needed = head->side * head->side * (head->classes + 5 * head->boxes);
    if (shape_size(node->input_shapes[0]) != needed)
        return FAIL(TLY_INVALID,
                    "the layer before it needs %" PRId64 " outputs, for %" PRId64 "x%" PRId64
                    " cells x (%" PRId64 " classes + 5 x %" PRId64 " boxes), but has %" PRId64,
                    needed, head->side, head->side, head->classes, head->boxes,
                    shape_size(node->input_shapes[0]));
    node->extras.label_count = BOX_LABEL_COUNT;
    node->extras.label_type = TLY_F32;
    return TLY_OK;
}

const struct operation detection_loss = {.configure = configure,
                                         .stage_table = stages,
                                         .check_labels = check_labels,
                                         .example_loss = example_loss};
