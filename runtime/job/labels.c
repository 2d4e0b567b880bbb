// What a job's model needs for labels.
#include <stdlib.h>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "job/job.h"
#include "ops/input.h"
#include "ops/loss.h"
#include "ops/moves.h"
#include "ops/stages.h"

const struct node *job_output(const struct job *job) {
    return job->graph->nodes[job->outputs[job->output_count - 1].node];
}

bool job_has_loss(const struct job *job, enum loss_kind kind) {
    const struct node *loss = graph_first(job->graph, "loss");
    return loss && loss_kind_of(loss) == kind;
}

int64_t job_model_classes(const struct job *job) {
    const struct node *loss = graph_first(job->graph, "loss");
    if (!loss || graph_needs_classes(job->graph) || job->label_kind == LABEL_FILES ||
        job->label_kind == LABEL_VALUES)
        return 0;
    return job->label_kind == LABEL_MASK ? loss->input_shapes[0].channels
                                         : shape_size(loss->input_shapes[0]);
}

struct wanted_labels job_wanted_labels(struct job *job) {
    const struct node *loss = graph_first(job->graph, "loss");
    struct shape mask =
        job_has_loss(job, LOSS_PIXELS) ? unmoved_shape(loss) : job_output(job)->shape;
    struct wanted_labels wanted = {
        .kind = job->label_kind,
        .count = job->detects ? BOX_LABEL_COUNT : 0,
        .binary = job_has_loss(job, LOSS_BINARY),
        .mask_size = {mask.height, mask.width},
        .ignored = -1,
        .known = job->datasets[0] ? job->datasets[0]->masks.classes : job->mask_classes,
        .labeller = &job->boxes.labeller,
    };
    if (job->label_kind == LABEL_VALUES && !graph_needs_classes(job->graph))
        wanted.count = loss->extras.label_count;
    if (job_has_loss(job, LOSS_PIXELS))
        wanted.ignored = ((const struct loss_settings *)loss->settings)->ignore;
    return wanted;
}

static const char *remembered(const struct job *job, const char *key) {
    return json_string_value(json_object_get(job->remembered, key));
}

// Labels mean in inference what they meant in training.
tly_status job_recall_labels(struct job *job) {
    struct options *options = &job->options;
    if (job->mode == TLY_INFER && job_weights_path(job))
        TRY(checkpoint_metadata(job_weights_path(job), &job->remembered));

    if (!options->group && dataset_is_table(options->data) && options->validation > 0)
        options->group = remembered(job, "group");
    if (options->seed < 0 && options->validation > 0 && remembered(job, "seed") &&
        !text_to_integer(remembered(job, "seed"), &options->seed))
        return FAIL(TLY_INVALID, "%s: its seed is not a number", options->weights);
    const char *values =
        options->mask_values ? options->mask_values : remembered(job, "mask_classes");
    if (!values)
        return TLY_OK;
    if (!(job->mask_classes = malloc(sizeof *job->mask_classes)))
        return OUT_OF_MEMORY();
    return mask_classes_read(values, job->mask_classes) == TLY_OK
               ? TLY_OK
               : FAIL(TLY_INVALID, "--mask-values: %s", tly_error());
}

static tly_status check_options(const struct job *job) {
    const struct options *options = &job->options;
    bool has_table = dataset_is_table(options->data) || dataset_is_table(options->evaluation);
    for (int index = 0; index < job->input_count; index++)
        has_table |= dataset_is_table(job->inputs[index]);
    if (!has_table && !job->unlabelled &&
        (options->pictures || options->picture_column || options->target || options->group))
        return FAIL(TLY_INVALID,
                    "--pictures, --target and --group go with a .csv or .tsv table as --data");
    if (options->group && options->validation == 0)
        job_warn(job, "--group changes nothing without --validation");
    if (options->held_out && options->validation == 0)
        return FAIL(TLY_INVALID, "--held-out lists what --validation sets aside, so it needs that");
    if (options->mask_values && job->label_kind != LABEL_MASK)
        return FAIL(TLY_INVALID, "--mask-values is for a model with `loss pixel_softmax`");
    if (options->bags > 1 && !graph_first(job->graph, "bag"))
        return FAIL(
            TLY_INVALID,
            "--bags is for a model with a `bag`; --batch sets the pictures for each update");
    return TLY_OK;
}

static tly_status check_input(struct job *job) {
    const struct node *input = job->graph->nodes[job->input], *output = job_output(job);
    struct shape scores = output->shape, whole = input->shape;
    struct pair mask = job_wanted_labels(job).mask_size;
    bool has_bag = graph_first(job->graph, "bag") != NULL,
         windows = input_resize(input) == INPUT_WINDOW;
    if (input_resize(input) == INPUT_TILES && !has_bag)
        return graph_blame(job->graph, input,
                           FAIL(TLY_INVALID, "resize=tiles makes a bag, so the model needs a `bag` "
                                             "line; resize=window needs none"));
    if (windows && has_bag)
        return graph_blame(job->graph, input,
                           FAIL(TLY_INVALID, "a bag takes resize=tiles, not resize=window"));
    if (job->label_kind != LABEL_MASK)
        return TLY_OK;
    if (job->options.masks && (output->one_row || (scores.height == 1 && scores.width == 1) ||
                               scores.channels > UINT16_MAX))
        return FAIL(TLY_INVALID, "--masks needs a score for each pixel, but %s is %s", output->name,
                    shape_text(scores).text);
    if (windows && (mask.height != whole.height || mask.width != whole.width ||
                    scores.height > mask.height || scores.width > mask.width))
        return graph_blame(
            job->graph, output,
            FAIL(TLY_INVALID,
                 "resize=window needs a score for each of the window's pixels, but %s gives %s",
                 shape_text(whole).text, shape_text(scores).text));
    if (job->options.masks && !windows &&
        (input_resize(input) == INPUT_CROP || scores.height != mask.height ||
         scores.width != mask.width))
        return FAIL(TLY_INVALID, "--masks: the model sees only the middle of a picture; give "
                                 "--resize window, or stretch without a crop");
    int64_t stride = size_max((whole.height + mask.height / 2) / mask.height, 1);
    if (mask.height < whole.height && llabs(mask.height * stride - whole.height) >= stride)
        job_warn(job,
                 "the input is %s and the scores are %s, so each mask is squeezed to fit; pad=same "
                 "keeps them in line",
                 shape_text(whole).text, shape_text(scores).text);
    return TLY_OK;
}

tly_status job_choose_labels(struct job *job) {
    const struct node *loss = graph_first(job->graph, "loss");
    job->label_kind = job->detects                                           ? LABEL_FILES
                      : job_has_loss(job, LOSS_PIXELS) || job->options.masks ? LABEL_MASK
                      : loss && loss->extras.label_type == TLY_F32           ? LABEL_VALUES
                                                                             : LABEL_CLASS;
    box_labels_start(&job->boxes, job->detector.classes);
    // The masks' reader leaves the ignored value out, and another may then get its number.
    for (tly_node node = 0; node < job->graph->node_count; node++)
        if (job->graph->nodes[node]->operation->flags & IS_LOSS)
            ((struct loss_settings *)job->graph->nodes[node]->settings)->ignored_already = true;
    TRY(check_options(job));
    TRY(job_recall_labels(job));
    return check_input(job);
}
