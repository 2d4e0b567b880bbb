// A job's model, as its options shape it.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/paths.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"
#include "job/job.h"
#include "ops/input.h"

static bool freeze_kind(const tly_graph *graph, const char *kind) {
    bool found = false;
    for (tly_node node = 0; node < graph->node_count; node++)
        if (text_same_word(graph->nodes[node]->operation->kind, kind) &&
            graph->nodes[node]->parameter_count > 0)
            graph->nodes[node]->frozen = found = true;
    return found;
}

// `range` is NAME, KIND, FIRST..LAST, ..LAST or FIRST..
static tly_status freeze_range(const struct job *job, char *range) {
    const tly_graph *graph = job->graph;
    char *dots = strstr(range, "..");
    const char *end = dots ? dots + 2 : range;
    tly_node first = 0, last = graph->node_count - 1;
    if (!dots && graph_named(graph, range) < 0 && freeze_kind(graph, range))
        return TLY_OK;
    if (dots)
        *dots = '\0';
    if (*range || !dots)
        TRY(tly_graph_find(graph, range, &first));
    if (*end)
        TRY(tly_graph_find(graph, end, &last));
    if (first > last)
        return FAIL(TLY_INVALID, "%s comes after %s", range, end);
    bool has_parameters = false;
    for (tly_node node = first; node <= last; node++) {
        graph->nodes[node]->frozen = true;
        has_parameters |= graph->nodes[node]->parameter_count > 0;
    }
    if (!has_parameters)
        job_warn(job, "--freeze %s%s%s covers no layer with parameters", range, dots ? ".." : "",
                 dots ? end : "");
    return TLY_OK;
}

static tly_status freeze_layers(const struct job *job, const char *list) {
    char *copy = strdup(list);
    if (!copy)
        return OUT_OF_MEMORY();
    tly_status status = TLY_OK;
    for (char *rest = copy; rest && status == TLY_OK;)
        status = freeze_range(job, strsep(&rest, ","));
    free(copy);
    return status == TLY_OK ? TLY_OK : FAIL(status, "--freeze: %s", tly_error());
}

// Weights that --partial takes from another model bring only how their pictures were normalised.
static tly_status recall_from(struct job *job, json_t *metadata) {
    struct options *options = &job->options;
    bool whole = !options->partial || names_onnx(options->model);
    struct short_text room;
    for (const struct job_option *each = job_options; each->uses; each++) {
        const char *name = each->row.name;
        json_t *stored = each->uses & SHAPES ? json_object_get(metadata, name) : NULL;
        if (!json_is_string(stored) || option_text(&each->row, options, &room) ||
            !(whole || strcmp(name, "mean") == 0 || strcmp(name, "std") == 0))
            continue;
        if (json_object_set(job->recalled, name, stored) != 0)
            return OUT_OF_MEMORY();
        if (option_read(&each->row, json_string_value(stored), options) != TLY_OK)
            return FAIL(TLY_INVALID, "%s: %s: %s", options->weights, name, tly_error());
        if (job->mode == TLY_TRAIN)
            job_note(job, "Taking --%s %s from %s.", name, json_string_value(stored),
                     options->weights);
    }
    return TLY_OK;
}

// Another program's file may mean something else by the same keys.
static tly_status recall_shaping(struct job *job) {
    json_t *metadata;
    if (!job->options.weights)
        return TLY_OK;
    TRY(checkpoint_metadata(job->options.weights, &metadata));
    job->recalled = json_object();
    tly_status status = !job->recalled                 ? OUT_OF_MEMORY()
                        : checkpoint_is_ours(metadata) ? recall_from(job, metadata)
                                                       : TLY_OK;
    json_decref(metadata);
    return status;
}

static void tell_of_import(const struct job *job, const char *path) {
    const struct options *options = &job->options;
    if (job->mode != TLY_TRAIN)
        return;
    if (job->graph->looks_folded)
        job_warn(job,
                 "%s looks as if its batch norms were folded into its convolutions, so it trains "
                 "without them, and keeps less than the original would. To export it unfolded: "
                 "torch.onnx.export(model, (images,), \"model.onnx\", dynamo=False, "
                 "training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)",
                 path);
    struct pixel_scale pixels = input_scale(job->graph->nodes[0]);
    if (options->data && dataset_is_pictures(options->data) && !options->mean &&
        !options->deviation && pixels.shift[0] == 0)
        job_note(job,
                 "%s is given pixels from 0 to 1. If its weights were trained on normalised ones, "
                 "give --mean and --std.",
                 path);
}

static tly_status read_model(struct job *job, const char *path) {
    TRY(recall_shaping(job));
    struct options rest = job->options;
    struct model_request request = {.until = rest.until};
    TRY(job_input_size(&rest, &request.size));
    TRY(model_file_load(path, request, &job->graph));
    for (char *line = job->graph->warnings; line && *line; line = strchr(line, '\n') + 1)
        job_warn(job, "%.*s", (int)strcspn(line, "\n"), line);
    if (names_onnx(path)) {
        tell_of_import(job, path);
        rest.until = rest.input = NULL;
    }
    return job_shape_model(job, &rest);
}

tly_status job_load_model(struct job *job) {
    const struct options *options = &job->options;
    char room[PATH_MAX];
    const char *path = find_model(options->model, room);
    if (path != options->model)
        job_note(job, "Using the example model %s.", path);
    TRY(read_model(job, path));
    tly_graph *graph = job->graph;
    if (options->batch)
        TRY(tly_graph_add(graph, "batch", text_of_integer(options->batch).text, NULL));
    int kind = options->optimizer ? text_find_word(options->optimizer, optimizer_names) : -1;
    if (kind >= 0) // a bare name keeps the model's rates
        graph->optimizer.kind = kind;
    else if (options->optimizer &&
             tly_graph_add(graph, "optimizer", options->optimizer, NULL) != TLY_OK)
        return FAIL(TLY_INVALID, "--optimizer: %s", tly_error());
    if (options->learning_rate >= 0)
        graph->optimizer.learning_rate = options->learning_rate;
    if (options->freeze)
        TRY(freeze_layers(job, options->freeze));
    return TLY_OK;
}
