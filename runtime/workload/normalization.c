// Pretrained weights give poor results, with no error, if the pixels are not scaled as they were in
// training. Most ONNX files do not record that scale, so the user is asked for it once.
#include <string.h>

#include "base/error.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "ops/input.h"
#include "workload/workload.h"

tly_status normalization_expand(struct settings *settings) {
    // In the order of --normalize's words: imagenet, unit, signed and bytes.
    static const char *const means[] = {"0.485,0.456,0.406", "0", "0.5", "0"};
    static const char *const deviations[] = {"0.229,0.224,0.225", "1", "0.5",
                                             "0.00392156862745098"};
    if (settings->normalize == NOT_GIVEN)
        return TLY_OK;
    const char *mean = means[settings->normalize], *deviation = deviations[settings->normalize];
    if ((settings->mean && strcmp(settings->mean, mean) != 0) ||
        (settings->deviation && strcmp(settings->deviation, deviation) != 0))
        return FAIL(TLY_INVALID, "give --normalize or --mean and --std, not both");
    settings->mean = mean;
    settings->deviation = deviation;
    return TLY_OK;
}

void normalization_find(struct workload *work) {
    tly_graph *graph = work->model.graph;
    const struct weights_source *weights = &work->weights;
    if (work->settings.mean || work->settings.deviation || input_normalizes(graph->nodes[0]))
        graph->normalization_unknown = false;
    else if (weights->session)
        graph->normalization_unknown = session_graph(weights->session)->normalization_unknown;
    else if (checkpoint_is_ours(weights->metadata) && !work->settings.partial)
        graph->normalization_unknown = weights_stored_text(work, NORMALIZATION_KEY) != NULL;
    else
        graph->normalization_unknown |= weights_stored_text(work, NORMALIZATION_KEY) != NULL;
}

tly_status normalization_require(const struct workload *work) {
    if (!work->model.graph->normalization_unknown)
        return TLY_OK;
    return FAIL(
        TLY_INVALID,
        "%s does not say how its pixels were normalised in training. Give one of these, or "
        "--mean and --std; checkpoints and converted files remember it:\n"
        "  --normalize imagenet   ImageNet's mean and deviation, as for torchvision's weights\n"
        "  --normalize unit       0 to 1\n"
        "  --normalize signed     -1 to 1\n"
        "  --normalize bytes      0 to 255",
        work->settings.model);
}

// Floats in an array are taken as they are, and synthetic ones mean nothing.
tly_status normalization_check_data(const struct workload *work) {
    for (int index = 0; index < MOST_ORDERS && work->data.sets[index]; index++) {
        const struct dataset *dataset = work->data.sets[index];
        if ((dataset->type == TLY_U8 || dataset->deep) &&
            !dataset_is_synthetic(dataset->request.path))
            return normalization_require(work);
    }
    return TLY_OK;
}
