// Reads a model's file, and applies the settings to it.
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/file.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"
#include "workload/workload.h"

static void warn_of_import(const struct workload *work) {
    const tly_graph *graph = work->model.graph;
    if (graph->looks_folded)
        console_warn(
            work->console,
            "%s looks as if its batch norms were folded into its convolutions, so it trains "
            "without them, and keeps less than the original would. To export it unfolded: "
            "torch.onnx.export(model, (images,), \"model.onnx\", dynamo=False, "
            "training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)",
            graph->path);
}

static tly_status read_graph(struct workload *work) {
    struct settings shaping = work->settings;
    char example_path[PATH_MAX];
    const char *path = find_model(shaping.model, example_path);
    if (path != shaping.model)
        console_note(work->console, "Using the example model %s.", path);
    struct model_request request = {.until = shaping.until};
    TRY(shaping_input_size(&shaping, &request.size));
    TRY(model_file_load(path, request, &work->model.graph));
    if (names_onnx(path))
        shaping.until = shaping.input = NULL; // the importer has applied them
    if (names_onnx(path) && shaping.mode == TLY_TRAIN)
        warn_of_import(work);
    return shaping_apply(work->model.graph, &shaping);
}

static tly_status set_training(tly_graph *graph, const struct settings *settings) {
    if (settings->batch) {
        graph->batch = settings->batch;
        graph->subdivisions = 1;
    }
    int kind = settings->optimizer ? text_find_word(settings->optimizer, optimizer_names) : -1;
    if (kind >= 0) // a bare name keeps the model's rates
        graph->optimizer.kind = kind;
    else if (settings->optimizer &&
             tly_graph_add(graph, "optimizer", settings->optimizer, NULL) != TLY_OK)
        return FAIL(TLY_INVALID, "--optimizer: %s", tly_error());
    if (settings->schedule && tly_graph_add(graph, "schedule", settings->schedule, NULL) != TLY_OK)
        return FAIL(TLY_INVALID, "--schedule: %s", tly_error());
    if (settings->session.learning_rate >= 0)
        graph->optimizer.learning_rate = settings->session.learning_rate;
    tly_status status = settings->freeze ? graph_freeze(graph, settings->freeze) : TLY_OK;
    return status == TLY_OK ? TLY_OK : FAIL(status, "--freeze: %s", tly_error());
}

// In inference, a mask's values mean what they meant in training.
static tly_status read_mask_classes(struct workload *work) {
    const char *values = work->settings.mask_values;
    if (!values && work->settings.mode == TLY_INFER)
        values = weights_stored_text(work, "mask_classes");
    if (!values)
        return TLY_OK;
    if (!(work->model.mask_classes = malloc(sizeof *work->model.mask_classes)))
        return OUT_OF_MEMORY();
    return mask_classes_read(values, work->model.mask_classes) == TLY_OK
               ? TLY_OK
               : FAIL(TLY_INVALID, "--mask-values: %s", tly_error());
}

static tly_status keep_loss_function(struct workload *work) {
    const struct node *loss =
        work->borrowed ? graph_first(session_graph(work->borrowed), "loss") : NULL;
    const struct loss_settings *settings = loss ? loss->settings : NULL;
    return settings && settings->function
               ? tly_graph_set_loss(work->model.graph, settings->function, settings->context)
               : TLY_OK;
}

tly_status workload_open_model(struct workload *work) {
    TRY(normalization_expand(&work->settings));
    TRY(weights_find(work));
    TRY(read_graph(work));
    normalization_find(work);
    TRY(set_training(work->model.graph, &work->settings));
    TRY(keep_loss_function(work));
    TRY(read_mask_classes(work));
    TRY(task_choose(&work->model, &work->settings));
    for (const char *line = work->model.graph->warnings; line && *line;
         line = strchr(line, '\n') + 1)
        console_warn(work->console, "%.*s", (int)strcspn(line, "\n"), line);
    return TLY_OK;
}

// Training takes its classes from real data; otherwise the weights know best.
tly_status workload_find_classes(struct workload *work, bool has_data) {
    tly_graph *graph = work->model.graph;
    const struct weights_source *weights = &work->weights;
    TRY(names_read(work));
    int64_t classes = work->settings.classes;
    if (classes == 0 && graph_needs_classes(graph) &&
        (work->settings.mode == TLY_INFER || !has_data)) {
        if (weights->session)
            classes = session_graph(weights->session)->classes;
        else if (weights->name)
            TRY(checkpoint_classes(weights->name, graph, &classes));
    }
    if (classes == 0 && graph_needs_classes(graph) && !has_data) {
        console_note(work->console,
                     "Taking `dense classes` as %d; --data or --classes N would say otherwise.",
                     SYNTHETIC_CLASSES);
        classes = SYNTHETIC_CLASSES;
    }
    return classes > 0 ? graph_set_classes(graph, classes) : TLY_OK;
}

void workload_close(struct workload *work) {
    for (int index = MOST_ORDERS - 1; index >= 0; index--) {
        order_release(&work->data.loading.orders[index]);
        dataset_close(work->data.sets[index]);
    }
    free(work->model.label_reader);
    free(work->model.mask_classes);
    free(work->model.class_names);
    json_decref(work->model.own_names);
    tly_graph_free(work->model.graph);
    json_decref(work->weights.metadata);
    json_decref(work->weights.names);
    free(work->weights.name_list);
    *work = (struct workload){0};
}
