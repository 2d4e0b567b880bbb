// tensortally report
#include <stdlib.h>
#include <string.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/paths.h"
#include "commands/page.h"
#include "trace/report/scene.h"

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
static tly_status write_page(struct job *job, struct scene *scene) {
    const struct settings *settings = &job->work.settings;
    tly_status status = report_read(scene, settings->model);
    if (scene->source.unrecognised)
        return write_model_page(job, scene->source.error);
    TRY(status);
    if (settings->batch || settings->session.budget || settings->optimizer ||
        settings->session.precision != NOT_GIVEN || settings->data)
        console_note(job->work.console,
                     "%s is a trace, so the options that describe a model change nothing",
                     settings->model);
    return report_save(report_one_scene, scene, settings->model, settings->report);
}

tly_status run_report(struct job *job) {
    struct settings *settings = &job->work.settings;
    char example_path[PATH_MAX];
    settings->model = find_model(settings->model, example_path);
    if (same_file(settings->model, settings->report))
        return FAIL(TLY_INVALID, "%s: the page would replace the file that it describes",
                    settings->report);
    TRY(atomic_file_try(settings->report));
    struct scene *scene = calloc(1, sizeof *scene);
    if (!scene)
        return OUT_OF_MEMORY();
    tly_status status = write_page(job, scene);
    scene_free(scene);
    free(scene);
    if (status == TLY_OK)
        console_note(job->work.console, "wrote %s", settings->report);
    return status;
}
