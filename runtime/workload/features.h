// The outputs of a frozen encoder are the same in every epoch, unless something random or learned
// comes before it. So they are computed once, and training and evaluation are fed those instead.
#ifndef WORKLOAD_FEATURES_H
#define WORKLOAD_FEATURES_H

#include "base/console.h"
#include "base/spill.h"
#include "settings/settings.h"
#include "tasks/model.h"
#include "workload/data.h"

// For each row of each dataset, the values of each of model->encoder_outputs.
struct features {
    struct spill spill;
    const struct model *model;
    const struct data *data;
    bool is_computed;
};

// Sets the model's encoder_outputs, and the data's without_pictures, if keeping them pays.
void features_choose(struct model *model, struct data *data, const struct settings *settings,
                     int64_t passes);
int64_t features_bytes(const struct model *model, const struct data *data);
// How the pictures are read to compute them, in batches of at most `batch`; and what that asks of
// the planner.
struct loader_request features_loading(const struct data *data);
tly_status features_plan_request(const struct model *model, const struct data *data, int64_t rows,
                                 struct plan_request *request);

// Keeps them in memory if `in_memory`, and otherwise in a scratch file. Free them either way.
tly_status features_compute(struct features *features, tly_session *session, int64_t loader_bytes,
                            bool in_memory, struct console *console);
// One encoder output for one of a dataset's rows.
tly_status features_read(const struct features *features, const struct dataset *dataset,
                         int64_t row, int output, float *values);
void features_free(struct features *features); // harmless if it is zeros

#endif
