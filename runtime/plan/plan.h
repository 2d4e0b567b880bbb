// A plan is data: instructions, and the buffers that they use. It never changes once compiled.
#pragma once

#include "graph/graph.h"
#include "ops/operation.h"
#include "trace/event.h"

enum policy { POLICY_KEEP_ALL, POLICY_LAST_USE, POLICY_LEAN };
extern const char *const policy_names[]; // ends with NULL

enum {
    NONE = -1,
    TOWERS = -2, // as a device: each of the towers, which takes every Nth image
    ALIGNMENT = 64,
    MOST_FEEDS = TLY_MOST_FEEDS,
    MOST_FETCHES = TLY_MOST_FETCHES,
};

// The largest that is fitted to a limit, and so the largest that is searched for.
enum { LARGEST_BATCH = 1 << 24 };
// What the search for a smaller plan takes itself, for each of the graph's layers.
#define SEARCH_BYTES_PER_LAYER (8 * KIB)

struct plan_options {
    int policy;
    struct processor processor;       // one device's
    int device_threads[MOST_DEVICES]; // where a device has another number of threads; else 0
    int towers;
    bool general_convolution; // im2col + sgemm everywhere
    bool no_fusion;
    bool holds_all; // count every weight of the graph, as loading and saving allocate them
    bool no_split;  // meet a limit only by moves that change no bit
    bool bf16;      // hold pictures and their gradients as bfloat16
    bool prepares;  // keep what inference works out from the weights alone, if it fits
};

struct plan_request {
    tly_mode mode;
    int64_t rows; // the largest batch, or bag
    int64_t bags; // that share an update, each a subdivision; 0 if the rows are one batch or bag
    bool shared;  // with other processes, whose sums are merged with these
    int feed_count, fetch_count;
    struct plan_feed {
        tly_node node;
        tly_type type;
        bool whole; // it cannot be read a band at a time
    } feeds[MOST_FEEDS];
    struct plan_fetch {
        tly_node node;
        enum slot slot;
        int parameter; // for a weight gradient
    } fetches[MOST_FETCHES];
};

// An array that a block's stages get when they declare that they read an input. Usually it is that
// input itself; an input that is inlined stands for several (see inline.c).
struct read {
    int input;    // that it belongs to
    int position; // in call->inputs
    int block;    // that makes it
    enum slot slot;
};

// A layer as it will run. Its node is a copy, whose inputs are blocks; `owner` is still a handle.
struct block {
    struct node node;
    tly_node handle; // the graph's node whose output it gives
    struct fusion fusion;
    const struct read *reads;
    int read_count;
    struct precisions bf16;
    struct convolution_method methods[PRODUCT_COUNT];
    int variables[MOST_PARAMETERS]; // each parameter's weight in the plan; its slots follow it
};

// The types that a caller can feed, and those that only a plan holds.
enum element {
    ELEMENT_F32 = TLY_F32,
    ELEMENT_U8 = TLY_U8,
    ELEMENT_I32 = TLY_I32,
    ELEMENT_F64 = TLY_F64,
    ELEMENT_BF16
};
extern const struct element_type {
    const char *name;
    int64_t bytes;
} element_types[];

// An array that outlives runs: a weight, a running statistic or an optimizer slot.
struct variable {
    tly_node node; // in the graph
    int parameter;
    enum role role;
    int device;
    int64_t bytes;
};

// A variable, or something computed in a run, which may lie in several buffers over time or share
// one in place. A plan's first values and buffers are its variables', in their order.
struct plan_value {
    const char *name;
    int block; // NONE for a variable
    enum slot slot;
    enum category category;
    enum element element;
    int rank; // of one row, if it has rows
    int64_t shape[MOST_AXES];
    int64_t bytes;    // likewise
    int64_t lines;    // of a picture, which share a row's bytes equally; else 1
    bool has_rows;    // one per image
    bool accumulates; // starts as zeros and is added to
    bool spans_step;  // accumulates over all the subdivisions
    bool lasts;       // from run to run, until a weight changes
    int device;
    int variable; // for a weight gradient, the weight; else NONE
};

// Instructions first..last run together in rounds. A round has some of the outer loop's images, or
// one of the bands that each image is cut into.
struct loop {
    int first, last, outer;
    int64_t rows;
    int bands;
};
enum { SUBDIVISIONS }; // the first loop, around all the others; without any it has one round

struct lines {
    int32_t first, end;
};

struct buffer {
    int value;  // the first that it holds
    int device; // a value on the TOWERS has one buffer for each, in a row; operands name the first
    int tower;  // which of those this is, or NONE
    int64_t rows, bytes, offset; // the offset counts from the end of the device's variables
    int first, last;             // instructions, both included
    int loop;                    // it holds one round of this, and is made anew for each; or NONE
    const struct lines *lines;   // that it holds in each band; NULL for all
    bool zeroed;                 // it starts as zeros
    bool whole_run;              // stays allocated between runs
    int next_born, next_dying;   // the next buffer with the same first, or last; or NONE
    int kept_for;                // the block that reads it last, or NONE
    const char *why;
};

struct operand {
    enum slot slot;
    int index; // which input or parameter
    int value, buffer;
    bool reads, writes;
    bool adds;       // to what an earlier writer left, or to zeros
    const char *why; // where the backward pass reads something from the forward pass
};

enum instruction_kind {
    INSTRUCTION_LOAD,   // reads rows of a feed
    INSTRUCTION_STAGE,  // runs a stage of an operation
    INSTRUCTION_COPY,   // moves rows between devices
    INSTRUCTION_MERGE,  // adds the other towers' sums into the first's, through a workspace copy;
                        // then, if `index` is 1, the other processes'
    INSTRUCTION_UPDATE, // the optimizer's step for one variable
    INSTRUCTION_SLICED_UPDATE, // a sliced stage and the update, a workspace of gradient at a time
    INSTRUCTION_FETCH,         // hands a value to the caller
};

struct instruction {
    enum instruction_kind kind;
    enum phase phase;
    int block;
    const struct stage *stage;
    int index; // the feed, the fetch, the variable updated, or the input that gets a gradient
    int device;
    bool on_rows; // runs on a range of images, rather than once
    bool alone;   // each round of it is too little work to share among threads
    bool lasts;   // so does what it writes
    const struct operand *operands;
    int operand_count;
    int loop;                    // the innermost that it is in, or NONE
    const struct lines *lines;   // of its block's reach, that it runs on in each band; NULL for all
    int first_born, first_dying; // the buffers allocated before it and freed after it, as lists
    double flops, seconds;       // for a whole subdivision; the seconds are the cost model's
};

struct plan {
    struct region *region; // owns everything here
    const tly_graph *graph;
    struct plan_options options;
    struct plan_request request;
    int64_t compile_ns; // how long it took to make, for the trace

    struct block *blocks; // pruned and fused, with copies between devices
    struct variable *variables;
    struct plan_value *values;
    struct buffer *buffers;
    struct instruction *instructions;
    struct loop *loops;
    int block_count, value_count, buffer_count, instruction_count, loop_count, device_count;
    int variable_count, held_count; // those that it uses; and with those the session holds anyway

    int64_t subdivisions, subdivision_rows;
    int64_t chunk_rows; // the fewest images in any loop's round
    int bands;          // and the most bands
    bool small_workspaces;

    // With the variables, and with whatever else the session held when this was compiled.
    int64_t peak_bytes, arena_bytes;
    int64_t peak_by_category[CATEGORY_COUNT];
    int peak_instruction;
    int64_t
        own_bytes; // what a plan of many loops or bands takes itself, which the limit covers too
    struct device_need {
        int64_t variable_bytes, peak_bytes, arena_bytes;
    } devices[MOST_DEVICES];

    double flops, recomputed_flops; // per step
    double seconds;                 // the cost model's, for one core
    bool fitted;                    // the limit changed it
    bool fits;                      // if not, this is the plan with no limit, and
    int64_t smallest_arena_bytes;   // this is the least limit that would do
    bool too_deep;                  // to be searched within the limit: a smaller one might do too
};

static inline const struct node *block_node(const struct plan *plan, int block) {
    return &plan->blocks[block].node;
}

// The node whose inputs get a block's input gradients.
static inline const struct node *gradient_node(const struct block *block) {
    return block->fusion.concat ? block->fusion.concat : &block->node;
}

// As much of a call as sizes and prices a stage.
static inline struct call block_call(const struct block *block, const struct processor *processor,
                                     int64_t rows) {
    return (struct call){&block->node,
                         &block->fusion,
                         block->methods,
                         processor,
                         .band = {&block->node, .own = {0, block->node.reach.lines}},
                         .bf16 = block->bf16,
                         .rows = rows};
}

// Restricts a call to some lines; its node is then the copy in `band_node`.
void cut_call(struct call *call, struct lines lines, struct node *band_node);
// The lines of a value that an instruction touches when it runs on `lines`.
struct lines operand_lines(const struct plan *plan, const struct instruction *instruction,
                           const struct operand *operand, struct lines lines);
// Bands share out a picture's lines evenly, whatever its height.
static inline struct lines own_lines(int64_t height, int band, int bands) {
    return (struct lines){(int32_t)(height * band / bands), (int32_t)(height * (band + 1) / bands)};
}

// Towers are alike, so all take after the first.
static inline struct processor device_processor(const struct plan_options *options, int device) {
    int threads = options->device_threads[device < options->towers ? 0 : device];
    return (struct processor){options->processor.set,
                              threads ? threads : options->processor.threads, NULL};
}

// How many of `rows` images a tower takes.
static inline int64_t tower_rows(int64_t rows, int tower, int towers) {
    return (rows + towers - 1 - tower) / towers;
}

struct variable variable_of(const tly_graph *graph, tly_node owner, int parameter, enum role role);

// Such as "conv1.weight.adam_m".
struct tensor_name {
    char text[NAME_SIZE + 48];
};
struct tensor_name variable_name(const tly_graph *graph, const struct variable *variable);
// What the trace says of a variable. It has no name yet.
struct plan_value variable_value(const tly_graph *graph, const struct variable *variable);
const char *variable_reason(const struct variable *variable);

struct plan_limits {
    int64_t arena_bytes;                // over all devices; TOO_LARGE for none
    int64_t device_bytes[MOST_DEVICES]; // likewise
    const struct variable *held; // by the session already, whether this plan uses them or not
    int held_count;
};

// Succeeds also when the plan does not fit: see `fits`.
tly_status plan_compile(const tly_graph *graph, const struct plan_options *options,
                        const struct plan_request *request, const struct plan_limits *limits,
                        struct plan **plan);
void plan_free(struct plan *plan);

// The trade of memory for time, from the plan with no limit down to the smallest. Returns at most
// `most` points, evenly spread.
struct curve_point {
    int64_t arena_bytes, chunk_rows;
    int bands;
    double recomputed_flops, seconds;
};
tly_status plan_curve(const struct plan *plan, struct curve_point *points, int most, int *count);

// What is live at the peak, largest first. Returns how many were written.
struct peak_tensor {
    char name[sizeof(struct tensor_name)];
    enum category category;
    int device;
    int64_t bytes;
    const char *why;
};
int plan_largest_at_peak(const struct plan *plan, struct peak_tensor *tensors, int most);

// The first tensor that takes the live bytes past a limit, on one device or on all (NONE), and the
// instruction that makes it (NONE if it is there before any). If only the gaps between tensors do,
// the largest.
struct peak_tensor plan_first_past(const struct plan *plan, int device, int64_t limit,
                                   int *instruction);

const char *instruction_action(const struct instruction *instruction); // "forward", "update"
bool plan_uses_blas(const struct plan *plan);

// Bytes made by a graph node's forward step that wait for the backward pass, and their names.
int64_t plan_kept_bytes(const struct plan *plan, tly_node node, char *names, size_t size);
