// Stages and small helpers that several operations share.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "kernels/elementwise.h"
#include "ops/operation.h"

// The bound on a count or a side in a model line. Far smaller models already cannot fit.
#define LARGEST_EXTENT 1e12

// The start of an entry in an attribute table.
#define SETTING(name, kind, settings, field) \
    .key = (name), .type = (kind), .offset = offsetof(settings, field)

// The start of a descriptor, in a file that has a `struct keys`.
#define ONE_INPUT(name, table, configuration, list)                             \
    .kind = (name), .least_inputs = 1, .most_inputs = 1, .attributes = (table), \
    .settings_size = sizeof(struct keys), .configure = (configuration), .stages = (list)

// The end of a stages() function: return LIST_STAGES(stages, &forward, &backward);
#define LIST_STAGES(stages, ...) \
    list_stages(stages, (const struct stage *const[]){__VA_ARGS__, NULL})
int list_stages(const struct stage *stages[MOST_STAGES], const struct stage *const *list);

// Two stages() functions that list the operation's stage_table. With the second, the layer passes
// its input on unchanged in inference.
int table_stages(const struct node *, struct situation, const struct stage **stages);
int training_stages(const struct node *, struct situation, const struct stage **stages);
int list_table(const struct stage **stages, const struct stage *table);

// A layer with weights has three products that differ in one argument. From a file's product_run,
// product_workspace and product_cost, this makes the functions that a stage points to.
#define DEFINE_PRODUCT(name, product)                          \
    static void name##_run(const struct call *call) {          \
        product_run(call, product);                            \
    }                                                          \
    static int64_t name##_workspace(const struct call *call) { \
        return product_workspace(call, product);               \
    }                                                          \
    static struct cost name##_cost(const struct call *call) {  \
        return product_cost(call, product);                    \
    }
#define PRODUCT_FUNCTIONS(name) \
    .run = name##_run, .workspace = name##_workspace, .cost = name##_cost

extern const struct stage identity_forward;  // the output is the input
extern const struct stage identity_gradient; // each input's gradient is the output's
// Makes INNER_GRADIENT for a fused activation, from the output.
const struct stage *fused_activation_gradient(struct activation);

// The configure() of an operation whose output is shaped like its input.
tly_status keep_shape(struct node *node);
// A layer's count of units or filters may be the word `classes`. This gives the number.
extern const char *const unit_words[];
int64_t units_of(struct node *node, int64_t given);
// A `weight` of ones and a `bias` of zeros, over the channels.
void add_scale_and_shift(struct node *node);
// A saved tensor of one byte for each value of the output.
struct extras byte_per_output(const struct node *node, const char *name);

// The inner gradient if the stage reads one, or else the output's.
const float *incoming_gradient(const struct call *call);
// Hands the incoming gradient to the input.
void copy_gradient(const struct call *call);
// Whether one of the call's arrays holds bfloat16.
bool is_bf16(const struct call *call, const void *array);
// Runs `job` on as many values as the call's rows of output have.
void run_elementwise(const struct call *call, struct elementwise job);
// Shares the call's rows among the threads.
typedef void row_function(const struct call *call, int64_t row);
void for_each_row(const struct call *call, row_function *function);
void for_each_pixel(const struct call *call, row_function *function); // counted through the rows
uint64_t image_key(const struct call *call, uint64_t layer_key, int64_t row);
uint64_t row_random_key(const struct call *call, int64_t row); // with the call's own layer's key
// A row of ROW_SUMS or ROW_GRADIENT_SUMS, cleared unless an earlier band has begun it.
double *row_sums_to_add_to(const struct call *call, double *sums, int64_t row);

// The arrays that start the statistics of a norm that another layer applies.
enum { NORM_MEAN, NORM_SCALE, NORM_SHIFT, NORM_ARRAYS };
struct channel_norm norm_from(const float *statistics, int64_t channels); // all NULL for NULL
// The first input, with its parts in `parts`. It has none if it is stored, or is not read.
struct input_view view_of(const struct call *call, struct view_part parts[MOST_VIEW_ARRAYS]);

static inline struct picture picture_of(struct shape shape) {
    return (struct picture){shape.height, shape.width, shape.channels};
}

// "28x28x1", for a message.
struct shape_text {
    char text[64];
};
struct shape_text shape_text(struct shape shape);
