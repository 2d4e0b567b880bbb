// An operation is one constant descriptor. Its work is a list of stages, each of which declares
// what it reads and writes; the planner derives every lifetime, and every reason, from those.
#pragma once

#include "kernels/convolution.h"
#include "kernels/picture.h"
#include "ops/node.h"

// The arrays that a stage can name. Those of the first group have one row for each image of the
// batch.
enum slot {
    SLOT_FED,   // what the caller feeds: an input's images or a loss's labels
    SLOT_INPUT, // all inputs, or with EACH_INPUT just call->input_index; see `reads` in plan/plan.h
    SLOT_OUTPUT,
    SLOT_SAVED,    // for the backward pass, such as a mask or a pool's winners: extras.saved_bytes
    SLOT_PART,     // one float a row, which can be fetched by the operation's `part` name
    SLOT_ROW_SUMS, // extras.row_sum_count doubles; added to if call->add
    SLOT_ROW_GRADIENT_SUMS,
    SLOT_OUTPUT_GRADIENT,
    SLOT_INNER_GRADIENT, // shaped like the output: its gradient taken through a fused activation
    SLOT_INPUT_GRADIENT, // of input call->input_index; added to if call->add

    SLOT_SUMS,            // starts as zeros; rows add to it
    SLOT_STATISTICS,      // written by a WHOLE stage, and never computed twice
    SLOT_GRADIENT_SUMS,   // starts as zeros; rows add to it
    SLOT_PREPARED,        // the weights, as the forward pass's method wants them
    SLOT_WEIGHT_GRADIENT, // starts as zeros; always added to
    SLOT_WEIGHTS,         // the node's parameters; a COMMIT stage writes those that are statistics
    SLOT_WORKSPACE,       // not named in masks: a stage has it if it has a `workspace` function
    SLOT_COUNT
};

enum {
    FED = 1 << SLOT_FED,
    INPUT = 1 << SLOT_INPUT,
    OUTPUT = 1 << SLOT_OUTPUT,
    SAVED = 1 << SLOT_SAVED,
    PART = 1 << SLOT_PART,
    ROW_SUMS = 1 << SLOT_ROW_SUMS,
    ROW_GRADIENT_SUMS = 1 << SLOT_ROW_GRADIENT_SUMS,
    OUTPUT_GRADIENT = 1 << SLOT_OUTPUT_GRADIENT,
    INNER_GRADIENT = 1 << SLOT_INNER_GRADIENT,
    INPUT_GRADIENT = 1 << SLOT_INPUT_GRADIENT,
    SUMS = 1 << SLOT_SUMS,
    STATISTICS = 1 << SLOT_STATISTICS,
    GRADIENT_SUMS = 1 << SLOT_GRADIENT_SUMS,
    PREPARED = 1 << SLOT_PREPARED,
    WEIGHT_GRADIENT = 1 << SLOT_WEIGHT_GRADIENT,
    WEIGHTS = 1 << SLOT_WEIGHTS,
    FIRST_INPUT = 1 << SLOT_COUNT, // instead of INPUT: only that one
    SECOND_INPUT = FIRST_INPUT << 1,
};

// The bits of a mask that name one array.
static inline unsigned slot_bits(enum slot slot, int index) {
    return 1U << slot | (slot == SLOT_INPUT && index < 2 ? (unsigned)FIRST_INPUT << index : 0);
}

enum stage_flag {
    BACKWARD = 1 << 0,
    WHOLE = 1 << 1, // runs once for the batch, where other stages can run on any range of images
    EACH_INPUT = 1 << 2, // a backward stage that runs once for each input that needs a gradient
    COMMIT = 1 << 3,     // a WHOLE stage that updates running statistics, once the loss is known
    EARLY = 1 << 4,      // reads only labels or weights, so it runs first and does not split a loop
    LASTING = 1 << 5,    // an EARLY stage whose result stays valid until a weight changes
};

// How a layer's readers could work out its output as they read, so that it is never stored.
struct inlining {
    enum {
        NOT_INLINED,
        INLINE_ACTIVATION,
        INLINE_BATCH_NORM, // its STATISTICS start with a channel_norm's three arrays
        INLINE_LAYER_NORM, // likewise, and its SAVED tensor is the view's pixel_norm
        INLINE_GATE,       // a product of a picture and a factor for each channel
        INLINE_UPSAMPLE,
        INLINE_CONCAT,
    } kind;
    struct activation activation;
    int64_t statistic_count; // the floats of statistics that such a norm saves
    int gate_input;
    int64_t zoom;
};

// A view's part before it has addresses: each of its arrays is named by a position in call->inputs,
// or 0 if there is none.
struct planned_part {
    struct view_part part;
    int values, pixel_norm, norm, gate;
    int64_t norm_channels, first_norm_channel; // a norm may span several parts
};

// A layer that reads a view has at most two inputs. Other arrays follow them in call->inputs.
enum { OUTPUT_NORM_ARRAY = 2, FIRST_VIEW_ARRAY, MOST_VIEW_ARRAYS = 54, MOST_FUSED = 3 };

// What the planner has moved into a layer from those around it.
struct fusion {
    // From the layers before it.
    struct pixel_scale pixels;  // it reads its input as bytes
    struct planned_part *parts; // it reads its first input through a view
    int part_count;
    // The last of the view's layers, if the trace would not show it otherwise.
    const char *inlined_layer;
    // Its input is this concat, to each of whose inputs it gives a gradient itself.
    const struct node *concat;
    uint64_t concat_bf16; // a bit for each of those inputs

    // From the layers after it, in the order that they are applied.
    bool normalises; // in inference, by a batch norm's running statistics
    tly_node norm;   // the handle of the block that works out that norm's numbers
    bool adds;       // a second input
    struct activation activation;
    bool pools; // 2x2 max-pool of stride 2; the node has the pool's shape and winners
    bool sums;  // it adds up its output for a batch norm, in calls that have the sums
    const char *layers[1 + MOST_FUSED];
    int layer_count; // 0 if nothing was folded in

    bool inlined;  // it is a norm that another layer applies, or a concat that gets no gradient
    bool prepared; // its weights are packed once, by a LASTING stage
};

// Which of a layer's pictures, and their gradients, are held as bfloat16. See kernels/bf16.h.
struct precisions {
    uint64_t inputs; // a bit for each
    bool output;
    bool rounds; // it may also round what it multiplies to bfloat16
};

// What decides an operation's stages.
struct situation {
    bool training;
    bool lean;           // keep as little as possible, rather than what TensorFlow keeps
    bool needs_backward; // some gradient will pass through or end in this node
    struct fusion fusion;
};

// A stage that runs on a band of one picture's lines sees a node with the band's heights. Sums
// and gradients that it is handed may be one band's share, and are added to.
struct band {
    const struct node *whole; // the node with the picture's heights
    int64_t first_line, first_input_line;
    struct span own; // bands overlap: these of the call's lines, from 0, belong to this one alone
};

// What a stage runs on. Row arrays point at the first of `rows`. Slots not declared are NULL.
// To size or price a stage, only the fields up to `rows`, and `input_index`, are set.
struct call {
    const struct node *node;
    const struct fusion *fusion;
    const struct convolution_method *methods; // from choose()
    const struct processor *processor;
    bool training;

    struct band band;
    struct precisions bf16; // such an array holds bfloat16, whatever its pointer's type below

    int64_t rows;        // in this call; for a WHOLE stage, the batch
    int64_t batch_rows;  // in the batch that batch norm and bags see
    int64_t loss_rows;   // in the whole update; the loss is the mean over these
    double label_weight; // the sum of those rows' class weights, if the loss has any
    int64_t first_row;   // within that batch; a bag sees its rows in order, from 0
    // Row r's random numbers follow from the step's key, the layer's name and the image's number,
    // which is first_image + r * image_stride.
    uint64_t step_key;
    int64_t first_image, image_stride;

    const void *fed;
    const float *inputs[MOST_INPUTS]; // bytes, if fusion->pixels is set
    float *output;                    // a loss's is one value that starts as zero and is added to
    void *saved;
    float *part;
    const float *output_gradient;
    float *inner_gradient, *input_gradient;
    int input_index;
    bool add; // to the gradient that it writes, or a row's sums
    double *sums, *gradient_sums, *row_sums, *row_gradient_sums;
    float *statistics, *prepared;

    float *parameters[MOST_PARAMETERS];
    float *parameter_gradients[MOST_PARAMETERS]; // NULL for those not wanted from this stage
    // For a `sliced` stage: the values of parameter 0 to do, whole slices. Its gradient pointer is
    // that of value slice.first. However the work is cut, each value must come out exactly the
    // same.
    struct span slice;
    void *workspace; // aligned to 64 bytes; uninitialised
};

struct cost {
    double flops;   // as for direct convolution; 0 for work that only moves memory
    double seconds; // on one core; the planner adds the time to move what is read and written
};

struct stage {
    const char *action; // "forward", "weight gradient"
    unsigned flags, reads, writes;
    unsigned overwrites; // of `reads`: those whose buffer its result may take over
    unsigned may_write;  // sums of its result, if the planner leaves a batch norm's to it
    unsigned parameters; // with WEIGHT_GRADIENT: a bit for each parameter it serves; 0 for all
    int input_index;     // with INPUT_GRADIENT, unless EACH_INPUT
    bool sliced;         // honours call->slice. It must be the last stage that reads parameter 0
    // For a backward stage that reads something from the forward pass. It follows
    // "conv2's backward step ": "needs its input to compute the weight gradient".
    const char *why;

    // Either runs all of the call's rows, or runs one, and then the threads share them. A stage
    // with neither can be planned but not run.
    void (*run)(const struct call *);
    void (*run_row)(const struct call *, int64_t row);
    int64_t (*workspace)(const struct call *); // optional
    struct cost (*cost)(const struct call *);  // optional
};

void stage_run(const struct stage *stage, const struct call *call);

enum { MOST_STAGES = 10 };

enum operation_flag {
    IS_INPUT = 1 << 0,
    IS_LOSS = 1 << 1,     // is fed labels; its output is one value; the backward pass starts here
    IS_HEAD = 1 << 2,     // an output like any other, at which the backward pass starts too
    JOINS_ROWS = 1 << 3,  // a bag: its output is one row, written by a WHOLE stage
    SQUASHES = 1 << 4,    // its output is already a probability, so `loss softmax` refuses it
    NO_GRADIENT = 1 << 5, // nothing flows back through it
    BY_LINES = 1 << 6,    // each line of its output needs that line of its inputs alone
    IS_BATCH_NORM = 1 << 7,
    REPEATS_FORWARD = 1 << 8, // its backward step recomputes what a fused activation was given
    TAKES_BF16 = 1 << 9,      // its inputs and output may be bfloat16

    // What the planner may move into it: see `struct fusion`.
    TAKES_PIXELS = 1 << 10,
    TAKES_VIEW = 1 << 11,
    TAKES_CONCAT = 1 << 12, // a view whose parts are read as they are stored
    TAKES_SUMS = 1 << 13,
    TAKES_NORM = 1 << 14,
    TAKES_ADD = 1 << 15,
    TAKES_ADD_IN_INFERENCE = 1 << 16,
    TAKES_ACTIVATION = 1 << 17,
    TAKES_POOL = 1 << 18,
    TAKES_CLIPPED_NORM = 1 << 19, // a view of one part: a batch norm, with a clip or no activation
};

struct operation {
    const char *kind;
    unsigned flags;
    int least_inputs, most_inputs;
    const struct attribute *attributes; // may be NULL
    size_t settings_size;
    const char *part; // the name that SLOT_PART is fetched by

    // From settings, input_shapes and one_row, sets shape, parameters and extras, which
    // start as zeros. It runs again when `classes` changes.
    tly_status (*configure)(struct node *);
    // Lists the stages in running order, forward before backward, and returns how many. The
    // planner drops those whose results nothing needs.
    int (*stages)(const struct node *, struct situation, const struct stage *stages[MOST_STAGES]);

    // The rest are optional.
    const struct stage *stage_table; // for table_stages or training_stages; it ends with {0}
    // Says what this node would add to the one before it, if it can be folded in at all.
    bool (*fold)(const struct node *, struct fusion *contribution);
    struct inlining (*inlining)(const struct node *, bool training);
    // For a layer that only moves pixels: from its output's to its input's, for an image's key.
    struct picture_map (*map)(const struct node *, uint64_t key, bool training);
    // Picks how each of its three products is computed.
    void (*choose)(const struct call *, struct convolution_limits,
                   struct convolution_method methods[PRODUCT_COUNT]);
    int64_t (*prepared_bytes)(const struct call *);
    // Refuses training that would be silently wrong, or labels that it cannot take.
    tly_status (*check_training)(const struct node *, const struct node *input);
    tly_status (*check_labels)(const struct node *, const void *labels, int64_t count);
    // With extras.weighs_labels: what one row's label counts for in the loss's divisor.
    double (*weigh_label)(const struct node *, const void *label);
    // One row's loss, before it is divided by the rows or their weights. Evaluation uses it too.
    double (*example_loss)(const struct node *, const float *scores, const void *label);
};

// Whether its stages see a row for each image: true up to a bag, and of the bag itself.
static inline bool takes_rows(const struct node *node) {
    return !node->one_row || node->operation->flags & JOINS_ROWS;
}

// Every operation in turn, and then NULL.
const struct operation *operation_at(size_t index);
const struct operation *activation_operation(size_t index); // those of activation.c
