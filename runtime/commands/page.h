// The report page, for `report` and for `--report` on `plan` and `train`.
#ifndef COMMANDS_PAGE_H
#define COMMANDS_PAGE_H

#include "commands/job.h"

struct page;
struct scene;

// Opens the job, and plans its model under every policy and a budget, as it is and with other
// batches and precisions. It need not fit.
tly_status report_model(struct job *job);

// The page of a finished trace. It goes by the last part of `title`, a file's name.
tly_status report_trace(const char *trace_path, const char *title, const char *page_path);

// The two halves of both: trace/report's functions with our statuses and messages.
tly_status report_read(struct scene *scene, const char *trace_path);
typedef tly_status scene_source(void *context, struct page *page); // calls page_add
tly_status report_save(scene_source *source, void *context, const char *title,
                       const char *page_path);
tly_status report_one_scene(void *scene, struct page *page); // a scene_source

// Somewhere to trace to when only a page is wanted. It vanishes on fclose, or with the process.
struct scratch_trace {
    int descriptor;
    char path[32];
};
tly_status scratch_trace_open(struct scratch_trace *scratch);
// An error about the trace is put in terms of the page, which is the file that the user knows.
void scratch_trace_close(const struct scratch_trace *scratch,
                         const char *page_path); // harmless if it is zeroed

#endif
