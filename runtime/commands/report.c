// tensortally report
#include "base/atomic_file.h"
#include "base/error.h"
#include "base/file.h"
#include "commands/page.h"

// Unless the file's name says that it is a model, a refusal gives the reasons against both.
static tly_status write_model_page(struct job *job, const char *why_no_trace) {
    const struct settings *settings = &job->work.settings;
    tly_status status = report_model(job);
    if (status != TLY_INVALID || text_ends_with(settings->model, ".net") ||
        text_ends_with(settings->model, ".cfg") || text_ends_with(settings->model, ".onnx"))
        return status;
    return FAIL(status, "%s\nAs a model: %s", why_no_trace, tly_error());
}

// Content decides: what is no trace, log or profile is read as a model.
static tly_status write_page(struct job *job) {
    const struct settings *settings = &job->work.settings;
    bool is_no_trace;
    tly_status status =
        report_trace(settings->model, (struct scene_context){0}, settings, &is_no_trace);
    if (is_no_trace) {
        struct failure as_trace = failure_keep(status);
        return write_model_page(job, as_trace.message);
    }
    TRY(status);
    if (settings->batch || settings->session.budget || settings->optimizer ||
        settings->session.precision != NOT_GIVEN || settings->data)
        console_note(job->work.console,
                     "%s is a trace, so the options that describe a model change nothing",
                     settings->model);
    return TLY_OK;
}

tly_status run_report(struct job *job) {
    struct settings *settings = &job->work.settings;
    char example_path[PATH_MAX];
    settings->model = find_model(settings->model, example_path);
    TRY(workload_check_outputs(&job->work, (struct output_file){0}));
    TRY(atomic_file_try(settings->report));
    TRY(write_page(job));
    console_note(job->work.console, "wrote %s", settings->report);
    return TLY_OK;
}
