// What loading and saving agree on: a checkpoint's tensors and its metadata.
#pragma once

#include "base/display.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"

enum { FORMAT_VERSION = 1 };
#define PRODUCER "tensortally"
#define PRODUCER_OF_BARE_WEIGHTS "tensortally convert"
// The hashes of the pictures that were trained on, ascending, as bytes [N, 8].
#define HISTORY_TENSOR "tensortally.trained_on"

// One array that a checkpoint of the graph may hold.
struct checkpoint_entry {
    struct tensor_name name;
    tly_node node;
    int index;
    const struct parameter *parameter;
    enum role role;
    const struct stored_tensor *stored; // for loading: where to take it from
};

// Lists every role of every parameter, the weights first. The caller frees the array.
tly_status checkpoint_entries(const tly_graph *graph, struct checkpoint_entry **entries,
                              int *count);
struct stored_tensor checkpoint_tensor(const struct checkpoint_entry *entry);
// The key that says how many updates Adam's slots missed, if they were made late.
struct short_text checkpoint_missed_key(const struct checkpoint_entry *entry);

const char *metadata_text(const json_t *metadata, const char *key); // empty if it is absent
bool checkpoint_is_whole(const json_t *metadata);                   // ours, and not bare weights
// Whether release 0.1.0 wrote it, which stored every dense weight channels first.
bool checkpoint_predates_order(const json_t *metadata);

// model.c
void checkpoint_describe_model(FILE *text, const void *graph);
tly_status checkpoint_compare_lines(const json_t *metadata, const tly_graph *graph);
