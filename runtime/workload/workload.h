// Opens what the settings name: a model, the weights that it starts from, and data.
#pragma once

#include "base/output.h"
#include "base/ranks.h"
#include "data/loader.h"
#include "tasks/task.h"

// A run's datasets, and the orders in which it goes through them.
// The first order is the data to work on. Training may have a second, to evaluate on.
struct data {
    struct dataset *sets[MOST_ORDERS];
    struct loader_request loading;
    bool evaluates_trained; // every example of the second order is trained on
    int64_t history_bytes;  // for the hashes of what is trained on, and for splitting by them
    int64_t drawing_bytes;  // for the largest picture that --draw writes
};

// The order that inference goes through, which is the last; or NULL if there is only training.
static inline const struct order *inference_order(const struct loader_request *loading) {
    const struct order *last = &loading->orders[loading->order_count - 1];
    return last->training ? NULL : last;
}

struct weights_source {
    const char *name; // of the file, or of a session's weights in messages; NULL if there are none
    tly_session *session;   // that holds them instead of a file; or NULL
    bool is_given;          // they are no ONNX model's own, and no run's that is being resumed
    bool has_trained_head;  // they bring --head themselves, so the head does not start afresh
    json_t *metadata;       // never NULL once the model is open
    json_t *names;          // of their classes, in training; or NULL
    const char **name_list; // the same
};

// Set the first four members, and leave the rest zero.
struct workload {
    struct settings settings; // opening adds what the weights' metadata supplies
    struct console *console;
    struct ranks *ranks;
    tly_session *borrowed; // a program's, with the weights to start from; or NULL

    struct weights_source weights;
    struct model model;
    struct data data;
    struct data_name own_save; // MODEL.run-N.safetensors, if `settings.save` points here
    int64_t unusable_files;    // that the user has been told of
};

// model.c
tly_status workload_open_model(struct workload *work);
// Sizes `dense classes` and names the classes, as far as the settings and the weights say.
tly_status workload_find_classes(struct workload *work, bool has_data);
void workload_close(struct workload *work);

// shaping.c: the settings that change a model's layers.
tly_status shaping_input_size(const struct settings *settings, struct pair *size); // or zeros
tly_status shaping_apply(tly_graph *graph, const struct settings *settings);

// weights.c
tly_status weights_find(struct workload *work); // before the model is read, since they may shape it
const char *weights_stored_text(const struct workload *work, const char *key); // or NULL
tly_status weights_require(const struct workload *work);                       // for inference
tly_status weights_load(const struct workload *work, tly_session *session);    // if there are any
// Puts the settings with any of these `uses` into the metadata, or takes out those not given.
tly_status weights_store_settings(const struct settings *settings, unsigned uses, json_t *metadata);

// What weights need when they go on alone: the classes, and the settings that shaped their model.
tly_status weights_store_origin(const struct workload *work, json_t *metadata);

// names.c
tly_status names_read(struct workload *work);
tly_status names_take_from_data(struct model *model, const struct dataset *dataset);
void names_check(const struct workload *work);
tly_status names_store(const struct workload *work, json_t *metadata); // and the masks' values

// data.c. Opening reads only names, headers and labels, which is enough to plan with.
tly_status workload_open_data(struct workload *work);
tly_status workload_arrange_orders(struct workload *work); // again, when the examples have changed
int64_t workload_last_step(const struct workload *work);

// checks.c: in this order, before the first step.
// Reads all the data once, in `bytes` of memory, and tells the user what is there.
tly_status workload_read_data(struct workload *work, int64_t bytes, int threads);
tly_status workload_check_orders(struct workload *work); // after history_arrange_orders

// outputs.c
// Refuses to go on if a file that the settings name, or `more`, may not be written.
tly_status workload_check_outputs(const struct workload *work, struct output_file more);
bool output_is_stream(const char *path); // a pipe or a device: no file is named after it
struct data_name checkpoint_best_path(const char *save);
// Saves as checkpoint_save does, and tells of a file that was kept.
tly_status workload_save(const struct workload *work, tly_session *session, const char *path,
                         bool bare);
void workload_note_kept(const struct workload *work, const char *path, const char *earlier);

// history.c
bool history_has_first_split(const struct workload *work); // the weights' run had that split
// Copies what says how a run split its data, for weights that go on without their checkpoint.
tly_status history_pass_on(const json_t *from, json_t *metadata);
// Arranges the orders, once the data has been read and the session has the weights.
tly_status history_arrange_orders(struct workload *work, tly_session *session);

// held_out.c
tly_status workload_list_held_out(const struct workload *work); // if --held-out asks for it

// normalization.c
tly_status normalization_expand(struct settings *settings); // --normalize into --mean and --std
void normalization_find(struct workload *work); // whether the model, weights or settings say it
tly_status normalization_require(const struct workload *work);    // fails, asking, if none does
tly_status normalization_check_data(const struct workload *work); // likewise, if there are pictures
