// tensortally convert
#include <string.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "commands/job.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"

static tly_status check_target(const struct job *job, const char *path, enum output_kind kind) {
    TRY(workload_check_outputs(&job->work, (struct output_file){path, kind}));
    return atomic_file_try(path);
}

static tly_status put_lines(void *graph, FILE *stream, const char *path) {
    (void)path;
    fputs(NET_MARK, stream);
    describe_graph(stream, graph);
    return TLY_OK;
}

// The lines are there to be edited, so earlier ones are kept. `weights` may be NULL.
static tly_status write_lines(const struct job *job, const char *path, const char *weights) {
    const struct workload *work = &job->work;
    char earlier[PATH_MAX];
    if (weights)
        TRY(workload_save(work, job->session, weights, true));
    TRY(output_write(path, put_lines, work->model.graph, !work->settings.session.overwrite,
                     earlier));
    workload_note_kept(work, path, earlier);
    console_note(work->console, "Wrote %s%s%s.", path, weights ? " and " : "",
                 weights ? weights : "");
    return TLY_OK;
}

// A model without weights stays one, and `dense classes` stays unsized.
static tly_status write_lines_alone(struct job *job, const char *path) {
    TRY(workload_open_model(&job->work));
    if (job->work.settings.classes)
        TRY(graph_set_classes(job->work.model.graph, job->work.settings.classes));
    return write_lines(job, path, NULL);
}

tly_status run_convert(struct job *job) {
    struct workload *work = &job->work;
    const char *path = work->settings.output;
    bool to_lines = text_ends_with(path, ".net");
    if (!to_lines && !names_onnx(path) && !text_ends_with(path, ".safetensors"))
        return FAIL(TLY_INVALID, "%s: the name must end in .onnx, .net or .safetensors", path);
    enum output_kind kind = names_onnx(path) ? OUTPUT_ONNX : OUTPUT_WEIGHTS;
    TRY(check_target(job, path, to_lines ? OUTPUT_NET : kind));
    if (to_lines && !work->settings.weights && !names_onnx(work->settings.model))
        return write_lines_alone(job, path);
    char weights[PATH_MAX + 16];
    snprintf(weights, sizeof weights, "%.*s.safetensors", (int)(strlen(path) - strlen(".net")),
             path);
    if (to_lines)
        TRY(check_target(job, weights, OUTPUT_WEIGHTS));
    if (work->settings.normalize_inside && !names_onnx(path))
        return FAIL(TLY_INVALID, "--normalize-inside is for an .onnx file");
    TRY(job_open_without_data(job));
    if (work->settings.normalize_inside)
        TRY(normalization_require(work));
    if (work->settings.head != NOT_GIVEN && work->weights.name && !work->weights.is_given)
        console_warn(work->console, "the head is new, and not trained");
    else
        TRY(weights_require(work));
    // A model's own file has the shaping in its layers; bare weights must name it.
    json_t *metadata = session_metadata(job->session);
    TRY(to_lines || names_onnx(path) ? names_store(work, metadata)
                                     : weights_store_origin(work, metadata));
    TRY(history_pass_on(work->weights.metadata, metadata));
    if (to_lines)
        return write_lines(job, path,
                           graph_parameter_count(work->model.graph) > 0 ? weights : NULL);
    TRY(names_onnx(path) ? onnx_save(job->session, path, work->settings.normalize_inside)
                         : workload_save(work, job->session, path, true));
    console_note(work->console, "Wrote %s.", path);
    const char *range = json_string_value(json_object_get(metadata, "pixel_range"));
    if (names_onnx(path) && range && strchr(range, ':'))
        console_note(work->console, "Other programs must first map pixels of %s to 0 to 1.", range);
    return TLY_OK;
}
