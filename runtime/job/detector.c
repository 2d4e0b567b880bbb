// What a job must allow for if its model is a detector.
#include "base/error.h"
#include "detection/precision.h"
#include "job/job.h"
#include "ops/input.h"

enum { PNG_WRITER_BYTES = 1 << 20 };

tly_status job_check_detector(const struct job *job) {
    const tly_graph *graph = job->graph;
    const struct node *input = graph->nodes[job->input];
    bool draws_tiles = job->has_attention && input_resize(input) == INPUT_TILES;
    if (!job->detects && ((job->options.draw && !draws_tiles) || job->options.jitter > 0))
        return FAIL(TLY_INVALID, "%s is for detectors%s, and %s is not one",
                    job->options.draw ? "--draw" : "--jitter",
                    job->options.draw ? " and for `bag attention` over resize=tiles" : "",
                    graph->path);
    if (!job->detects)
        return TLY_OK;
    static const char *const moving[] = {"crop", "random_crop", "random_flip", "random_turn",
                                         "bag"};
    const struct node *culprit =
        input_resize(input) == INPUT_CROP || keeps_scale(input_resize(input)) ? input : NULL;
    for (size_t i = 0; !culprit && i < COUNT_OF(moving); i++)
        culprit = graph_first(graph, moving[i]);
    if (!culprit)
        return TLY_OK;
    error_set("a detector's boxes are places in the whole picture, which this would crop, flip or "
              "join with others");
    return graph_blame(graph, culprit, TLY_INVALID);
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

int64_t job_detector_bytes(const struct job *job) {
    return size_add(inference_bytes(job),
                    job->options.jitter > 0 ? job->datasets[0]->row_bytes : 0);
}
