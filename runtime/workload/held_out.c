// Lists what --validation sets aside, so that a result can be checked elsewhere.
#include "base/atomic_file.h"
#include "base/error.h"
#include "data/csv_writer.h"
#include "workload/workload.h"

static tly_status write_example(const struct workload *work, const struct dataset *dataset,
                                int64_t example, struct csv_writer *writer) {
    if (!dataset_has_classes(dataset))
        return csv_put_example(writer, dataset, example);
    TRY(csv_put_file(writer, dataset, example));
    int32_t label = dataset_label(dataset, example);
    const char *name = model_class_name(&work->model, label);
    csv_put_text(writer, name ? name : text_of_integer(label).text);
    return TLY_OK;
}

static tly_status write_list(void *context, FILE *stream, const char *path) {
    const struct workload *work = context;
    const struct order *order = inference_order(&work->data.loading);
    struct csv_writer writer = csv_writer_start(stream, path);
    if (dataset_has_classes(order->dataset)) {
        csv_put_text(&writer, "file");
        csv_put_text(&writer, "label");
    } else {
        csv_put_columns(&writer, order->dataset, NULL, NULL);
    }
    csv_end_row(&writer);
    for (int64_t at = 0; at < order_examples(order); at++) {
        TRY(write_example(work, order->dataset, order_listed(order, at), &writer));
        csv_end_row(&writer);
    }
    return TLY_OK;
}

tly_status workload_list_held_out(const struct workload *work) {
    return work->settings.held_out && ranks_is_first(work->ranks)
               ? atomic_file_write(work->settings.held_out, write_list, (void *)work)
               : TLY_OK;
}
