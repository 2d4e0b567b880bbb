#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/detect/detect.h"
#include "cli/terminal/output.h"
#include "detection/detector.h"
#include "ops/input.h"

enum { MOST_NAMES_BYTES = 4 << 20, PNG_WRITER_BYTES = 1 << 20 };

const struct option_row detector_options[] = {
    {"threshold", OPTION_NUMBER, OPTION_FIELD(threshold), "P", "show boxes likelier than this",
     .fallback = "0.25", .most = 1},
    {"overlap", OPTION_NUMBER, OPTION_FIELD(overlap), "IOU", .absent = -1, .most = 1,
     .help = "drop a box that overlaps a likelier one of its class by more; 0.45 if not given"},
    {"draw", OPTION_TEXT, OPTION_FIELD(draw), "FOLDER",
     .help = "write each picture there as a PNG, with its boxes"},
    {0},
};

tly_status detect_check(const struct job *job) {
    const tly_graph *graph = job->graph;
    if (!job->detects && (job->options.draw || job->options.jitter > 0))
        return FAIL(TLY_INVALID, "%s is for detectors, and %s is not one",
                    job->options.draw ? "--draw" : "--jitter", graph->path);
    if (!job->detects)
        return TLY_OK;
    static const char *const moving[] = {"crop", "random_crop", "random_flip", "bag"};
    const struct node *input = graph->nodes[job->input];
    const struct node *culprit = input_resize(input) == INPUT_CROP ? input : NULL;
    for (size_t i = 0; !culprit && i < COUNT_OF(moving); i++)
        culprit = graph_first(graph, moving[i]);
    if (!culprit)
        return TLY_OK;
    error_set("a detector's boxes are places in the whole picture, which this would crop, flip or "
              "join with others");
    return graph_blame(graph, culprit, TLY_INVALID);
}

static tly_status read_name(void *names, char *line, int number) {
    (void)number;
    line = text_trim(line);
    return !*line || json_array_append_new(names, json_name(line)) == 0 ? TLY_OK : OUT_OF_MEMORY();
}

tly_status detect_read_names(const struct job *job, json_t **stored) {
    const char *path = job->options.names;
    char beside[PATH_MAX];
    if (!path && !*stored && job->detects && job->options.data) {
        snprintf(beside, sizeof beside, "%s/classes.txt", job->options.data);
        path = access(beside, F_OK) == 0 ? beside : NULL;
    }
    if (!path)
        return TLY_OK;
    json_decref(*stored);
    *stored = json_array();
    return *stored ? text_read_lines(path, MOST_NAMES_BYTES, read_name, *stored) : OUT_OF_MEMORY();
}

static int64_t inference_bytes(const struct job *job) {
    if (!job->detects || (job->mode == TLY_TRAIN && job->loading.order_count == 1))
        return 0;
    const struct order *order = &job->loading.orders[job->loading.order_count - 1];
    int64_t bytes = 2 * sizeof(struct detections); // the candidates, and qsort's copy
    if (!job->unlabelled)
        return size_add(bytes, precision_bytes(job->detector.classes, order_examples(order)));
    if (!job->options.draw)
        return bytes;
    struct pair largest = order->dataset->summary.largest;
    return bytes + order->dataset->decoder_bytes + 3 * largest.height * largest.width +
           PNG_WRITER_BYTES;
}

int64_t detect_bytes(const struct job *job) {
    return size_add(inference_bytes(job),
                    job->options.jitter > 0 ? job->datasets[0]->row_bytes : 0);
}
