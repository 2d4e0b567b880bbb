// tensortally report
#include <stdlib.h>
#include <string.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/paths.h"
#include "job/commands/commands.h"
#include "job/page.h"
#include "trace/report/scene.h"

// Unless the file's name says that it is a model, a refusal gives the reasons against both.
static tly_status write_model_page(const struct job *job, const char *why_no_trace) {
    const struct options *options = &job->options;
    tly_status status = report_model(job);
    if (status != TLY_INVALID || text_ends_with(options->model, ".net") ||
        text_ends_with(options->model, ".cfg") || text_ends_with(options->model, ".onnx"))
        return status;
    return FAIL(status, "%s\nAs a model: %s", why_no_trace, tly_error());
}

// Content decides: what is no trace, log or profile is read as a model.
static tly_status write_page(const struct job *job, struct scene *scene) {
    const struct options *options = &job->options;
    tly_status status = report_read(scene, options->model);
    if (scene->source.unrecognised)
        return write_model_page(job, scene->source.error);
    TRY(status);
    if (options->batch || options->budget || options->optimizer || options->precision ||
        options->data)
        job_note(job, "%s is a trace, so the options that describe a model change nothing",
                 options->model);
    return report_save(report_one_scene, scene, options->model, options->report);
}

tly_status run_report(struct job *given) {
    struct job job = *given;
    char room[PATH_MAX];
    job.options.model = find_model(job.options.model, room);
    if (same_file(job.options.model, job.options.report))
        return FAIL(TLY_INVALID, "%s: the page would replace the file that it describes",
                    job.options.report);
    TRY(atomic_file_try(job.options.report));
    struct scene *scene = calloc(1, sizeof *scene);
    if (!scene)
        return OUT_OF_MEMORY();
    tly_status status = write_page(&job, scene);
    scene_free(scene);
    free(scene);
    if (status == TLY_OK)
        job_note(&job, "wrote %s", job.options.report);
    return status;
}
