#include "trace/query/top.h"

#include "cli/trace/common.h"

struct settings {
    bool json, each;
    int ranking;
    int64_t limit;
    const char *step;
    struct top_filter filter;
};

static const char *const rankings[] = {"bytes", "lifetime", NULL};

static const struct option_row ranking_options[] = {
    {"by", OPTION_CHOICE, offsetof(struct settings, ranking), "WHAT",
     .help = "rank by bytes, or by bytes times lifetime", .fallback = "bytes", .words = rankings},
    {"limit", OPTION_INTEGER, offsetof(struct settings, limit), "N", .help = "how many to list",
     .fallback = "20", .least = 1, .most = 10000, .letter = 'n'},
    {"each", OPTION_FLAG, offsetof(struct settings, each),
     .help = "list a tensor again each time that it is allocated"},
    {0},
};

static const struct option_row filter_options[] = {
    {"name", OPTION_TEXT, offsetof(struct settings, filter.name), "PATTERN",
     .help = "only these tensors, such as '*.grad'"},
    {"layer", OPTION_TEXT, offsetof(struct settings, filter.layer), "PATTERN",
     .help = "only these layers' tensors"},
    {"category", OPTION_WORD, offsetof(struct settings, filter.category), "CATEGORY",
     .help = "only this category", .words = category_names},
    {"phase", OPTION_WORD, offsetof(struct settings, filter.phase), "PHASE",
     .help = "only those made in this phase", .words = phase_names},
    {"step", OPTION_TEXT, offsetof(struct settings, step), "N",
     .help = "only those made in this step"},
    {"device", OPTION_TEXT, offsetof(struct settings, filter.device), "DEVICE",
     .help = "only those on this device"},
    {"min-size", OPTION_SIZE, offsetof(struct settings, filter.least_bytes), "SIZE",
     .help = "only those at least this large"},
    {0},
};

static double byte_seconds(const struct top_row *row) {
    return (double)row->tensor->about.bytes * (double)row->lifetime_ns / 1e9;
}

static tly_status print_object(const struct top_query *query, bool complete) {
    json_t *tensors = json_array();
    for (size_t i = 0; i < query->count; i++) {
        const struct top_row *row = &query->rows[i];
        json_t *tensor = json_tensor(row->tensor);
        bool paired = row->lifetime_ns >= 0;
        json_put(&tensor, "lifetime_ns", paired ? json_integer(row->lifetime_ns) : json_null());
        json_put(&tensor, "byte_seconds", paired ? json_figure(byte_seconds(row)) : json_null());
        json_push(&tensors, tensor);
    }
    return print_json(json_pack("{sb ss so}", "complete", complete, "by",
                                rankings[query->by_lifetime], "tensors", tensors));
}

static tly_status print_table(const struct top_query *query) {
    struct table table = {.alignment = "lrrrlllrl"};
    table_row(&table, "tensor\tsize\tlifetime\tMiB x s\tshape\tcategory\tdevice\tstep\tmade in");
    for (size_t i = 0; i < query->count; i++) {
        const struct top_row *row = &query->rows[i];
        const struct event_tensor *about = &row->tensor->about;
        struct sentence lifetime = {""}, product = {""};
        if (row->lifetime_ns >= 0) {
            sentence_add(&lifetime, "%s%s", row->tensor->freed.line ? "" : "over ",
                         text_of_duration((double)row->lifetime_ns / 1e9).text);
            sentence_add(&product, "%.4f", byte_seconds(row) / 0x1p20);
        }
        table_row(&table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%" PRId64 "\t%s", about->name,
                  text_of_bytes(about->bytes).text, *lifetime.text ? lifetime.text : "unknown",
                  product.text, shape_words(about).text, category_names[about->category],
                  about->device, row->tensor->made.step, moment_words(&row->tensor->made).text);
    }
    return table_print(&table, stdout);
}

static bool visit(void *query, const struct ledger *ledger, const struct event *event) {
    top_add(query, ledger, event);
    return true;
}

static tly_status answer(struct reading *reading, struct top_query *query, bool json) {
    if (!top_begin(query))
        return OUT_OF_MEMORY();
    TRY(reading_run(reading, visit, query));
    top_finish(query, &reading->summary.ledger);
    if (json)
        return print_object(query, reading->summary.complete);
    if (query->count)
        return print_table(query);
    say("No tensor matches.");
    return TLY_OK;
}

static tly_status run(const void *untyped, struct arguments arguments) {
    const struct settings *settings = untyped;
    struct top_query query = {.filter = settings->filter,
                              .by_lifetime = settings->ranking,
                              .each = settings->each,
                              .limit = (size_t)settings->limit};
    TRY(parse_step(settings->step, &query.filter.step));
    struct reading reading = {.path = arguments.items[0]};
    tly_status status = answer(&reading, &query, settings->json);
    top_free(&query);
    summary_free(&reading.summary);
    return status;
}

const struct command trace_top_command = {
    .name = "top",
    .usage = "FILE [--by bytes|lifetime]",
    .summary = "The largest tensors, by bytes or by bytes times lifetime.",
    .details = "A tensor that every step allocates again is listed once.",
    .example = "tensortally trace top run.jsonl\n"
               "tensortally trace top run.jsonl --by lifetime --category activation -n 5",
    .least_arguments = 1,
    .most_arguments = 1,
    .groups = {{"Ranking", ranking_options},
               {"Filters", filter_options},
               {"Output", trace_json_option}},
    .settings_size = sizeof(struct settings),
    .run = run,
};
