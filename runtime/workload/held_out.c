// Lists what --validation sets aside, so that a result can be checked elsewhere.
#include <csv.h>
#include <string.h>

#include "base/atomic_file.h"
#include "workload/workload.h"

// A spreadsheet would run what begins like a formula.
static void write_cell(FILE *stream, const char *text, const char *guard, char after) {
    struct data_name cell;
    snprintf(cell.text, sizeof cell.text, "%s%s", *text && strchr("=+-@\t\r", *text) ? guard : "",
             text);
    csv_fwrite(stream, cell.text, strlen(cell.text));
    fputc(after, stream);
}

static tly_status write_list(void *context, FILE *stream, const char *path) {
    (void)path;
    const struct workload *work = context;
    struct order order = order_whole(inference_order(&work->data.loading));
    bool has_classes = dataset_has_classes(order.dataset);
    fputs(has_classes ? "file,label\n" : "file\n", stream);
    for (int64_t step = 0; step < order_steps(&order); step++)
        for (int64_t position = 0; position < order_step_examples(&order, step); position++) {
            int64_t example = order_example(&order, step, position),
                    label = dataset_label(order.dataset, example);
            write_cell(stream, dataset_example_name(order.dataset, example).text, "./",
                       has_classes ? ',' : '\n');
            if (has_classes)
                write_cell(stream,
                           model_class_name(&work->model, label)
                               ? model_class_name(&work->model, label)
                               : text_of_integer(label).text,
                           "'", '\n');
        }
    return TLY_OK;
}

tly_status workload_list_held_out(const struct workload *work) {
    return work->settings.held_out && ranks_is_first(work->ranks)
               ? atomic_file_write(work->settings.held_out, write_list, (void *)work)
               : TLY_OK;
}
