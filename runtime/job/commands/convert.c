// tensortally convert
#include <string.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/paths.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"
#include "graph/describe.h"
#include "job/commands/commands.h"

static tly_status check_target(const struct job *job, const char *path) {
    const char *inputs[] = {job->options.model, job->options.weights, job->options.names};
    for (size_t index = 0; index < COUNT_OF(inputs); index++)
        if (same_file(path, inputs[index]) || (inputs[index] && names_onnx(inputs[index]) &&
                                               onnx_keeps_weights_in(inputs[index], path)))
            return FAIL(TLY_INVALID,
                        "%s is an input, and would be written over; give -o another name", path);
    return atomic_file_try(path);
}

static tly_status write_lines(void *graph, FILE *stream, const char *path) {
    (void)path;
    describe_graph(stream, graph);
    return TLY_OK;
}

static tly_status write_lines_and_weights(struct job *job, const char *path, const char *weights) {
    bool has_weights = graph_parameter_count(job->graph) > 0;
    if (has_weights)
        TRY(checkpoint_save_weights(job->session, weights));
    TRY(atomic_file_write(path, write_lines, job->graph));
    job_note(job, "Wrote %s%s%s.", path, has_weights ? " and " : "", has_weights ? weights : "");
    return TLY_OK;
}

tly_status run_convert(struct job *job) {
    const char *path = job->options.report;
    bool to_lines = text_ends_with(path, ".net");
    if (!to_lines && !names_onnx(path) && !text_ends_with(path, ".safetensors"))
        return FAIL(TLY_INVALID, "%s: the name must end in .onnx, .net or .safetensors", path);
    TRY(check_target(job, path));
    job->mode = TLY_INFER;
    if (to_lines && !job_weights_path(job)) {
        TRY(job_load_model(job));
        if (job->options.classes)
            TRY(tly_graph_add(job->graph, "classes", text_of_integer(job->options.classes).text,
                              NULL));
        TRY(atomic_file_write(path, write_lines, job->graph));
        job_note(job, "Wrote %s.", path);
        return TLY_OK;
    }
    char weights[PATH_MAX + 16];
    snprintf(weights, sizeof weights, "%.*s.safetensors", (int)(strlen(path) - strlen(".net")),
             path);
    if (to_lines)
        TRY(check_target(job, weights));
    TRY(job_open_without_data(job));
    if (job->options.head && !job->options.weights && job_weights_path(job))
        job_warn(job, "the head is new, and not trained");
    else
        TRY(job_check_weights(job));
    TRY(job_store_origin(job, !to_lines && !names_onnx(path)));
    if (to_lines)
        return write_lines_and_weights(job, path, weights);
    TRY(names_onnx(path) ? onnx_save(job->session, path)
                         : checkpoint_save_weights(job->session, path));
    job_note(job, "Wrote %s.", path);
    return TLY_OK;
}
