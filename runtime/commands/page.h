// The report page, for `report` and for `--report` on `plan` and `train`.
#pragma once

#include "commands/job.h"
#include "tasks/scores.h"
#include "trace/report/scene.h"

// Opens the job, and plans its model under every policy and a budget, as it is and with other
// batches and precisions. It need not fit.
tly_status report_model(struct job *job);

// Writes the page of a finished trace. `*is_no_trace`, unless that is NULL, says whether it failed
// because the file is no trace at all.
tly_status report_trace(const char *trace_path, struct scene_context context,
                        const struct settings *settings, bool *is_no_trace);

struct scene_context report_context(const struct session_settings *settings);
// The ROC curves and the confusion matrix. NULL if there are none, or memory ran out.
json_t *report_evaluation(const struct scores *scores);

// Writes settings->report, under the name of settings->model.
typedef tly_status scene_source(void *context, FILE *page); // calls page_add
tly_status report_save(scene_source *source, void *context, const struct settings *settings);

// Somewhere to trace to when only a page is wanted. It vanishes on fclose, or with the process.
struct scratch_trace {
    int descriptor;
    char path[32];
};
tly_status scratch_trace_open(struct scratch_trace *scratch);
// An error about the trace is put in terms of the page, which is the file that the user knows.
void scratch_trace_close(const struct scratch_trace *scratch,
                         const char *page_path); // harmless if it is zeroed
