// Runs one layer's stages without a plan, in each of the ways that a plan may run them.
#pragma once

#include "graph/graph.h"
#include "ops/operation.h"
#include "tests/support/test.h"

// A layer's inputs and then its parameters, which are in file order here.
enum { LAYER_INPUTS = 3, LAYER_OPERANDS = LAYER_INPUTS + MOST_PARAMETERS };

struct layer {
    tly_graph *graph;
    struct node node;
    struct fusion fusion;
    int64_t rows, output_count;
    int64_t counts[LAYER_OPERANDS];
    float *operands[LAYER_OPERANDS], *output_gradient; // random
    int32_t *labels;
    bool inference;
};

// `shapes` ends with an empty one. `line` is a line of the model format.
struct layer layer_create(uint64_t *seed, int64_t rows, const struct shape *shapes,
                          struct fusion fusion, const char *line);
// The same for one input, with nothing fused.
struct layer layer_on(uint64_t *seed, int64_t rows, struct shape shape, const char *line);
// Trial 0 has one channel; the others cross each vector width.
struct shape draw_shape(uint64_t *seed, int trial);
void layer_free(struct layer *layer);

struct layer_mode {
    const struct processor *processor;
    bool lean, in_place;
    bool add;      // to input gradients that start as ones, which are taken off again
    int64_t chunk; // rows at a time; 0 for all
    uint64_t random_key;
};

struct layer_result {
    float *output, *part;
    float *gradients[LAYER_OPERANDS]; // for a running statistic: its new value
};

struct layer_result layer_run(const struct layer *layer, struct layer_mode mode);
void layer_result_free(struct layer_result *result);

// The layer's forward pass, written plainly in double precision.
typedef void layer_reference(const struct layer *layer, const void *keys,
                             double *const operands[LAYER_OPERANDS], double *output);

// On every instruction set and in every mode, checks the output against the reference, each
// gradient against the reference's finite differences, and that modes agree bit for bit. Frees it.
void layer_check(struct layer layer, layer_reference *reference, const void *keys);

// Started processors: each instruction set that runs here, with one and with three threads.
int processors_start(void **state);
int processors_stop(void **state);
extern struct processor processors[2 * SET_COUNT];
extern int processor_count;

// Where the value at `index` in file order lies in memory.
int64_t parameter_position(const struct parameter *parameter, int64_t index);
