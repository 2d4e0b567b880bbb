// A job's model, as its options shape it.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/paths.h"
#include "job/job.h"

// `range` is NAME, FIRST..LAST, ..LAST or FIRST..
static tly_status freeze_range(const struct job *job, char *range) {
    const tly_graph *graph = job->graph;
    char *dots = strstr(range, "..");
    const char *end = dots ? dots + 2 : range;
    tly_node first = 0, last = graph->node_count - 1;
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

tly_status job_load_model(struct job *job) {
    const struct options *options = &job->options;
    char room[PATH_MAX];
    const char *path = find_model(options->model, room);
    if (path != options->model)
        job_note(job, "Using the example model %s.", path);
    TRY(tly_graph_load(path, &job->graph));
    tly_graph *graph = job->graph;
    for (char *rest = graph->warnings; rest && *rest; rest = strchr(rest, '\n') + 1)
        job_warn(job, "%.*s", (int)strcspn(rest, "\n"), rest);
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
