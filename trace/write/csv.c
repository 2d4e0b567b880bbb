#include "trace/write/csv.h"

#include <string.h>

#include "trace/query/reason.h"

// A spreadsheet runs a cell that begins like a formula, even in quotes; an apostrophe keeps it
// text.
static void put_cell(struct output *output, const char *text) {
    put_text(output, ",");
    if (!text || !*text)
        return;
    char first = text[strspn(text, " ")];
    put_text(output, first && strchr("=+-@\t\r\n", first) ? "\"'" : "\"");
    for (const char *quote; (quote = strchr(text, '"')); text = quote + 1) {
        put_bytes(output, text, (size_t)(quote - text));
        put_text(output, "\"\"");
    }
    put_text(output, text);
    put_text(output, "\"");
}

static void put_figure(struct output *output, int64_t value, bool known) {
    put_text(output, ",");
    if (known)
        put_integer(output, value);
}

static void put_moment(struct output *output, const struct moment *moment) {
    put_figure(output, moment->ns, moment->line);
    put_figure(output, moment->step, moment->line);
    put_cell(output, moment->op);
    put_cell(output, moment->line ? phase_names[moment->phase] : NULL);
}

static void put_row(struct output *output, const struct tensor *tensor, bool paired) {
    const struct event_tensor *about = &tensor->about;
    if (paired)
        put_integer(output, about->id);
    put_cell(output, about->name);
    put_cell(output, tensor->layer);
    put_cell(output, category_names[about->category]);
    put_cell(output, shape_words(about).text);
    put_cell(output, about->dtype);
    put_figure(output, about->bytes, true);
    put_cell(output, about->device);
    put_figure(output, about->offset, about->offset >= 0);
    put_figure(output, tensor->session, true);
    put_moment(output, &tensor->made);
    put_moment(output, &tensor->freed);
    put_cell(output, about->kept_for);
    put_cell(output, paired ? tensor_reason(tensor).text : NULL);
    put_line_end(output);
}

void csv_begin(struct output *output) {
    put_text(output, "id,name,layer,category,shape,dtype,bytes,device,offset,session,"
                     "ns,step,op,phase,free_ns,free_step,free_op,free_phase,kept_for,why\n");
}

void csv_add(struct output *output, const struct ledger *ledger, const struct event *event) {
    if (ledger->touched && event->kind != EVENT_ALLOC)
        put_row(output, ledger->touched, event->kind == EVENT_FREE);
}

static void put_live_row(struct tensor *tensor, void *output) {
    put_row(output, tensor, true);
}

void csv_end(struct output *output, const struct ledger *ledger) {
    ledger_visit_live(ledger, put_live_row, output);
}
