// The phases that turn a graph into a plan, in the order that they run, and what they hand on.
//
//   prune -> fuse -> assign_devices    the plan's blocks
//   choose_precisions                  which of their outputs are bfloat16
//   lower                              actions: the step, with each value computed once
//   schedule                           steps: actions in loops and replayed, as `choices` say
//   find_bands                         the lines that each step of a loop over bands runs on
//   find_lifetimes                     the buffers of those steps, and their peak
//   search                             the choices worth having, from fastest to smallest
//   lay_out -> place_buffers           buffers on devices, at offsets
//   assemble                           instructions, loops and reasons
#pragma once

#include "base/region.h"
#include "plan/plan.h"

enum { MOST_OPERANDS = MOST_INPUTS + SLOT_COUNT + 2 * MOST_PARAMETERS + ROLE_COUNT };

// An instruction before it is scheduled. Its operands name values, but no buffers yet.
struct action {
    struct instruction instruction;
    int made_count;        // the operands that a run makes come first, and then the variables
    uint64_t overwritable; // a bit for each of the first 64 operands that its output may replace
    int64_t lines;         // the height that can be cut into bands; 0 if it needs whole pictures
    int producer; // the first action to write the rows that it writes: itself, unless it adds
    int adds_to;  // the action that wrote them just before it, or NONE
    bool gathers; // it sums over all of a picture's lines, so each band adds to its result
    bool replayable;
    bool waits; // it is an update, which runs after a loop instead of ending it

    // Fused forms that may be scheduled in its place. `sliced` also updates the weight, and cannot
    // be in a loop. `summing` also does `sums_action`, a batch norm's sums, and cannot be in bands.
    const struct action *sliced, *summing;
    int sums_action;
};

// How a loop steps: so many images at a time, or one image in so many bands.
struct chunking {
    int64_t rows;
    int bands;
};

// What an action takes at some chunking, if its bands do not overlap.
struct price {
    int64_t workspace_bytes; // for one tower
    double seconds;          // for the whole subdivision
};

enum keeping {
    KEEP,        // until its last reader
    REPLAY_ONCE, // dropped after the forward pass, and kept from when it is next needed
    REPLAY_EACH, // computed again for each loop, or each layer's backward step, that needs it
};

enum { MOST_STRETCHES = 4, MOST_CHUNKINGS = 48 };

struct choices {
    uint8_t *keeping; // for each action that repeats with the subdivisions
    // A block runs in the loops of the first stretch that ends after it, if there is one.
    struct stretch {
        int end, chunking;
    } stretches[MOST_STRETCHES];
    bool small_workspaces; // convolutions take slower methods that need less workspace
};

struct compiler {
    struct plan *plan;
    struct region *scratch; // freed when compiling ends
    struct region *drafts;  // arrays of a generous size, freed once the plan has its exact copy
    int *block_of;          // for each handle, the block that gives its output, or NONE

    struct action *actions;
    int action_count;
    int forward_count;        // the first so many actions are the forward pass
    int repeated_count;       // the first so many run once for each subdivision
    int *producer, *finisher; // for each value, the actions that write it first and last
    bool *read_backward;      // for each action: the backward pass reads its result

    struct chunking
        chunkings[MOST_CHUNKINGS]; // the whole subdivision, ever fewer rows, ever more bands
    int chunking_count, first_band_chunking;
    struct price *prices[2][MOST_CHUNKINGS]; // by workspace size, chunking and action
    struct block_methods {
        bool chosen;
        struct convolution_method of[PRODUCT_COUNT];
    } * methods[2]; // by workspace size and block
};

struct step {
    const struct action *action;
    int loop; // its first step, or NONE
    int loop_last, chunking;
    bool replay;
    int *uses; // for each operand that a run makes, the instance
    struct price price;
    float share;      // how often it computes each line, on average
    uint64_t partial; // a bit for each of the first 64 operands that it touches only some lines of
    struct lines lines, *table; // in the band at hand, and in each
};

// One computation of a value.
struct instance {
    int value;
    int born, written, last_use; // steps
    int period;                  // the loop, or the layer's backward step, that it was born in
    bool before_backward;
    int home; // the instance whose buffer it lies in: itself, unless it was made in place
    int buffer;
    struct lines lines, *table; // in the band at hand, and in each
    int32_t most_lines;

    // Of a buffer, so only where `home` is the instance itself.
    bool looped, zeroed, whole_run;
    int first, last, last_reader;
    int64_t bytes; // over all towers
};

struct timeline {
    struct step *steps;
    struct instance *instances;
    int step_count, instance_count, repeated_end;
    int64_t band_steps;  // in loops over bands, times their bands
    int64_t *live_bytes; // at each step, without the variables
    int64_t peak_bytes;
    double seconds;

    int most_steps, most_uses, *uses;
    int *current;  // for each value, its latest instance
    bool *emitted; // for each action
};

struct candidate {
    struct choices choices;
    int64_t peak_bytes;
    double seconds;
};

static inline bool is_backward(const struct action *action) {
    return action->instruction.phase == PHASE_BACKWARD;
}

static inline int step_bands(const struct compiler *compiler, const struct step *step) {
    return compiler->chunkings[step->chunking].bands;
}

// Such an instance holds one round's rows or lines.
static inline bool stays_in_loop(const struct plan *plan, const struct timeline *timeline,
                                 const struct instance *instance) {
    int loop = timeline->steps[instance->born].loop;
    return loop != NONE && loop == timeline->steps[instance->last_use].loop &&
           !plan->values[instance->value].accumulates;
}

bool request_feeds(const struct plan_request *request, tly_node node, int *feed);
bool request_fetches(const struct plan_request *request, tly_node node);
bool starts_backward(const struct plan *plan, tly_node node);

tly_status prune(struct compiler *compiler);
void remove_blocks(struct compiler *compiler, const bool *removed);
void fuse(struct compiler *compiler);
void assign_devices(struct compiler *compiler);
extern const struct operation copy_operation;
void choose_precisions(struct compiler *compiler);
void connect_reads(struct compiler *compiler, bool inlines);

tly_status lower(struct compiler *compiler, const struct plan_limits *limits);
// Removes the actions whose results nothing needs, and finds what can be replayed or cut into
// bands.
tly_status drop_dead_actions(struct compiler *compiler);

// Sets the blocks' methods for that workspace size; and fills in prices for the chunkings so far.
void choose_methods(const struct compiler *compiler, bool small_workspaces);
void set_prices(struct compiler *compiler, bool small_workspaces);
// Largest first, since the first is what a new split starts with.
void add_row_chunkings(struct compiler *compiler);
double action_flops(const struct compiler *compiler, const struct action *action);
int64_t band_workspace(const struct plan *plan, const struct action *action, struct lines lines);

struct timeline timeline_create(const struct compiler *compiler, int most_steps);
// Everything kept that the backward pass reads; nothing split.
struct choices plain_choices(const struct compiler *compiler);
// False if the replays outgrow the timeline, or need what a loop over bands cannot give.
bool schedule(const struct compiler *compiler, const struct choices *choices,
              struct timeline *timeline);

enum precision {
    TYPICAL_BAND, // every band is taken to be like one of them, which is enough for a search
    EVERY_BAND,
    BAND_TABLES, // and the lines are written down for the plan
};
void find_bands(const struct compiler *compiler, struct timeline *timeline, enum precision);
void find_lifetimes(const struct compiler *compiler, struct timeline *timeline);

// Returns candidates that are each smaller and slower than the one before, and makes the timeline
// long enough for them. It may leave out those that only a peak below `enough` bytes would need.
struct candidate *search(struct compiler *compiler, struct timeline *timeline, int64_t enough,
                         int *count);
// Each calls `offer` with choices that are a good start, until it returns false.
typedef bool choice_taker(void *context, const struct choices *);
// The best ways to cut the forward pass into kept and replayed segments.
void segment_forward_pass(const struct compiler *compiler, choice_taker *offer, void *context);
// Stretches that keep nothing but what crosses their ends.
void stream_stretches(const struct compiler *compiler, choice_taker *offer, void *context);

// Schedules, then fills in the plan's buffers and peaks, with each arena at its lower bound.
void lay_out(const struct compiler *compiler, const struct choices *choices,
             struct timeline *timeline);
tly_status place_buffers(struct plan *plan);
void count_work(const struct compiler *compiler, const struct timeline *timeline);
// After laying out and placing the same choices.
void assemble(const struct compiler *compiler, const struct choices *choices,
              struct timeline *timeline);

// Runs a job on a new compiler, turning a lack of memory into a status. `plan` may be NULL.
typedef tly_status compiler_job(struct compiler *compiler, void *context);
tly_status with_compiler(const tly_graph *graph, const struct plan_options *options,
                         const struct plan_request *request, compiler_job *job, void *context,
                         struct plan **plan);
// All the phases up to the actions and their prices.
tly_status prepare(struct compiler *compiler, const struct plan_limits *limits);
