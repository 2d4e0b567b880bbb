// The passes that turn a graph into a plan, in the order that they run, and what they hand on.
//
//   prune -> fuse -> assign_devices    the plan's blocks
//   lower                              tasks: the step, with each value computed once
//   schedule                           steps: tasks in loops and replayed, as `choices` say
//   find_lifetimes                     the buffers of those steps, and their peak
//   search                             the choices worth having, from fastest to smallest
//   lay_out -> place_buffers           buffers on devices, at offsets
//   assemble                           instructions and reasons
#ifndef PLAN_COMPILER_H
#define PLAN_COMPILER_H

#include "base/region.h"
#include "plan/plan.h"

enum { MOST_OPERANDS = MOST_INPUTS + SLOT_COUNT + MOST_PARAMETERS };

// An instruction before it is scheduled. Its operands name values, but no buffers yet.
struct task {
    struct instruction instruction;
    uint64_t overwritable; // a bit for each of the first 64 operands that its output may replace
    bool replayable;
    bool waits;                // an update: it does not end a loop, but follows it
    const struct task *sliced; // does this task and the update of its weight, if not in a loop
};

// What a task takes when it runs on so many rows at a time.
struct price {
    int64_t workspace_bytes; // for one tower
    double seconds;          // for the whole pass
};

enum keeping {
    KEEP,        // until its last reader
    REPLAY_ONCE, // dropped after the forward pass, and kept from when it is next needed
    REPLAY_EACH, // computed again for each loop, or each layer's backward step, that needs it
};

struct choices {
    uint8_t *keeping; // for each task of the forward pass
    int split;        // nodes before this one run in loops
    int chunk;        // on this entry of chunk_rows
    bool thrifty;     // with small workspaces
};

enum { MOST_CHUNKS = 26 };

struct compiler {
    struct plan *plan;
    struct region *scratch; // freed when compiling ends
    int *block_of;          // for each handle, the block that gives its output, or NONE
    struct variable *idle;  // held by the session, though this plan does not use them
    int idle_count;

    struct task *tasks;
    int task_count, forward_count, pass_count; // the forward pass; all that repeats per pass
    int *producer;                             // for each value, the task that first writes it
    bool *saved;                               // for each task: the backward pass reads its result

    int64_t chunk_rows[MOST_CHUNKS]; // the first is the whole pass
    int chunk_count;
    struct price *prices[2][MOST_CHUNKS]; // by thriftiness, chunk and task
};

struct step {
    const struct task *task;
    int loop; // its first step, or NONE
    int loop_last;
    bool replay;
    int *uses; // for each operand, the instance
    const struct price *price;
};

// One computation of a value.
struct instance {
    int value;
    int born, last_use; // steps
    int period;         // the loop, or the layer's backward step, that it was born in
    bool before_backward;
    int home; // the instance whose buffer it lies in: itself, unless it was made in place
    int buffer;

    // Of a buffer, so only where `home` is the instance itself.
    bool looped, whole_run;
    int first, last, last_reader;
    int64_t bytes; // over all towers
};

struct timeline {
    struct step *steps;
    struct instance *instances;
    int step_count, instance_count, pass_end;
    int64_t *live_bytes; // at each step, without the variables
    int64_t peak_bytes;
    double seconds;

    int most_steps, most_uses, *uses;
    int *current; // for each value, its latest instance
};

struct candidate {
    struct choices choices;
    int64_t peak_bytes;
    double seconds;
};

bool request_feeds(const struct plan_request *request, tly_node node, int *feed);
bool request_fetches(const struct plan_request *request, tly_node node);
bool starts_backward(const struct plan *plan, tly_node node);

tly_status prune(struct compiler *compiler);
void remove_blocks(struct compiler *compiler, const bool *removed);
void fuse(struct compiler *compiler);
void assign_devices(struct compiler *compiler);
extern const struct operation copy_operation;

tly_status lower(struct compiler *compiler);
// Removes the tasks whose results nothing needs, and notes what can be replayed.
tly_status drop_dead_tasks(struct compiler *compiler);

// Sets the blocks' methods for that thriftiness; and fills in prices for the first `chunks`.
void choose_methods(const struct compiler *compiler, bool thrifty);
void set_prices(struct compiler *compiler, bool thrifty, int chunks);
double task_flops(const struct compiler *compiler, const struct task *task);

// Room for `stretch` times the tasks, in steps.
struct timeline timeline_create(const struct compiler *compiler, int stretch);
// Everything kept that the backward pass reads; nothing split.
struct choices plain_choices(const struct compiler *compiler);
// False if the replays outgrow the timeline.
bool schedule(const struct compiler *compiler, const struct choices *choices,
              struct timeline *timeline);
void find_lifetimes(const struct compiler *compiler, const struct choices *choices,
                    struct timeline *timeline);

// Returns candidates that are each smaller and slower than the one before.
enum { SEARCH_STRETCH = 6 };
struct candidate *search(struct compiler *compiler, struct timeline *timeline, int *count);
// Calls `offer` with the best ways to cut the forward pass into kept and replayed segments.
void segment_forward_pass(const struct compiler *compiler,
                          void (*offer)(void *context, const struct choices *), void *context);

// Schedules, then fills in the plan's buffers and peaks, with each arena at its lower bound.
void lay_out(const struct compiler *compiler, const struct choices *choices,
             struct timeline *timeline);
tly_status place_buffers(struct plan *plan);
void count_work(const struct compiler *compiler, const struct choices *choices,
                const struct timeline *timeline);
void assemble(const struct compiler *compiler, const struct choices *choices,
              const struct timeline *timeline);

// Runs a job on a new compiler, turning a lack of memory into a status. `plan` may be NULL.
typedef tly_status compiler_job(struct compiler *compiler, void *context);
tly_status with_compiler(const tly_graph *graph, const struct plan_options *options,
                         const struct plan_request *request, compiler_job *job, void *context,
                         struct plan **plan);
// All the passes up to the tasks and their prices.
tly_status prepare(struct compiler *compiler, const struct plan_limits *limits);

#endif
