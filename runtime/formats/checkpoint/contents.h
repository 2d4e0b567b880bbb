// What loading and saving agree on: a checkpoint's tensors and its metadata.
#ifndef FORMATS_CHECKPOINT_CONTENTS_H
#define FORMATS_CHECKPOINT_CONTENTS_H

#include "execution/session.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"

// The hashes of the pictures that were trained on, ascending, as bytes [N, 8].
#define HISTORY_TENSOR "tensortally.trained_on"

// One array that a checkpoint of the graph may hold.
struct checkpoint_entry {
    char name[sizeof(struct tensor_name)];
    tly_node node;
    int index;
    const struct parameter *parameter;
    enum role role;
    const struct stored_tensor *stored; // for loading: where to take it from
};

// Lists every role of every parameter, the weights first. The caller frees the array.
tly_status checkpoint_entries(const tly_graph *graph, struct checkpoint_entry **entries,
                              int *count);

// The session's metadata with the producer; and unless `bare`, the format's version, the step and
// a description of the model.
tly_status checkpoint_describe(tly_session *session, bool bare, json_t **metadata);
// What else belongs to an array that the session holds: into the metadata, and back out of it.
tly_status checkpoint_describe_slot(tly_session *session, const struct checkpoint_entry *entry,
                                    json_t *metadata);
void checkpoint_restore_slot(tly_session *session, const struct checkpoint_entry *entry);
// Refuses a file from a later version of the format.
tly_status checkpoint_check_version(const struct safetensors *file);
// Refuses plain weights, and a checkpoint of another model with the first difference.
tly_status checkpoint_check_resumable(const struct safetensors *file, const tly_graph *graph);
// Whether the first release wrote it, which listed every dense weight channels first.
bool checkpoint_predates_order(const struct safetensors *file);
// TLY_INVALID, with the first difference, if the file says that it came from other layers.
tly_status checkpoint_compare_layers(const struct safetensors *file, const tly_graph *graph);
// Adds the file's history to the session's; or if it supplies `every_weight`, replaces that.
tly_status checkpoint_restore_history(const struct safetensors *file, bool every_weight,
                                      tly_session *session);
tly_status checkpoint_copy_history(tly_session *source, bool every_weight, tly_session *session);
// Gives the session the file's step and metadata.
tly_status checkpoint_restore_progress(const struct safetensors *file, tly_session *session);

#endif
