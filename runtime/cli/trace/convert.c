// `export` and `import`: the same events in another format.
#include <string.h>

#include "base/atomic_file.h"
#include "base/paths.h"
#include "cli/trace/common.h"
#include "trace/write/chrome.h"
#include "trace/write/csv.h"
#include "trace/writer.h"

struct settings {
    bool json;
    const char *output, *format;
};

static const char *const formats[] = {"chrome", "perfetto", "csv", NULL};

static const struct option_row output_option[] = {
    {"output", OPTION_TEXT, offsetof(struct settings, output), "FILE",
     .help = "where to write; standard output if not given", .letter = 'o'},
    {0},
};

static const struct option_row format_option[] = {
    {"format", OPTION_WORD, offsetof(struct settings, format), "FORMAT",
     .help = "csv if the output's name ends in .csv, else chrome", .words = formats},
    {0},
};

static tly_status with_write_error(tly_status status, int error, const char *path) {
    if (status == TLY_OK && error)
        return FAIL(TLY_FAILED, "cannot write %s: %s", path, strerror(error));
    return status;
}

static bool visit_native(void *writer, const struct ledger *ledger, const struct event *event) {
    (void)ledger;
    trace_write(writer, event);
    return true;
}

static tly_status write_native(void *context, FILE *stream, const char *path) {
    struct reading *reading = context;
    struct trace_writer *writer = trace_writer_create(fileno(stream), SYNTAX_NATIVE);
    if (!writer)
        return OUT_OF_MEMORY();
    tly_status status = reading_run(reading, visit_native, writer);
    return with_write_error(status, trace_writer_destroy(writer), path);
}

static bool visit_chrome(void *chrome, const struct ledger *ledger, const struct event *event) {
    return chrome_add(chrome, ledger, event);
}

static tly_status write_chrome(void *context, FILE *stream, const char *path) {
    struct reading *reading = context;
    struct output output = {.descriptor = fileno(stream)};
    struct chrome chrome = {.output = &output};
    chrome_begin(&chrome);
    tly_status status = reading_run(reading, visit_chrome, &chrome);
    chrome_end(&chrome, &reading->summary.ledger, reading->summary.complete);
    return status == TLY_OK ? with_write_error(status, flush_output(&output), path) : status;
}

static bool visit_csv(void *output, const struct ledger *ledger, const struct event *event) {
    csv_add(output, ledger, event);
    return true;
}

static tly_status write_csv(void *context, FILE *stream, const char *path) {
    struct reading *reading = context;
    struct output output = {.descriptor = fileno(stream)};
    csv_begin(&output);
    TRY(reading_run(reading, visit_csv, &output));
    csv_end(&output, &reading->summary.ledger);
    return with_write_error(TLY_OK, flush_output(&output), path);
}

static tly_status print_outcome(const struct settings *settings, const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    if (settings->json)
        return print_json(json_pack(
            "{so ss sb sI sI sI sI sI so}", "output", json_name(settings->output), "format",
            trace_format_names[reading->source.format], "complete", summary->complete, "events",
            (json_int_t)reading->source.events, "allocations", (json_int_t)summary->allocations,
            "frees", (json_int_t)summary->frees, "unpaired_allocations",
            (json_int_t)summary->unpaired_allocations, "unpaired_frees",
            (json_int_t)summary->unpaired_frees, "tensor_peak_bytes", json_peak(summary)));
    struct table table = {.alignment = "l"};
    table_row(&table, "read\t%s events, in the %s format",
              text_of_count(reading->source.events).text,
              trace_format_names[reading->source.format]);
    table_row(&table, "peak\t%s",
              summary->complete ? text_of_bytes(summary->ledger.marked_bytes).text
                                : "unknown: the log is incomplete");
    table_row(&table, "wrote\t%s", settings->output);
    return table_print(&table, stdout);
}

static tly_status convert(const struct settings *settings, const char *path, file_writer *writer) {
    bool to_file = settings->output && strcmp(settings->output, "-") != 0 &&
                   strcmp(settings->output, "/dev/stdout") != 0;
    if (to_file && same_file(path, settings->output))
        return FAIL(TLY_INVALID, "%s is the file being read; give the output another name",
                    settings->output);
    struct reading reading = {.path = path};
    tly_status status = to_file ? atomic_file_write(settings->output, writer, &reading)
                                : writer(&reading, stdout, "standard output");
    if (status == TLY_OK && to_file)
        status = print_outcome(settings, &reading);
    summary_free(&reading.summary);
    return status;
}

static tly_status run_export(const void *untyped, struct arguments arguments) {
    const struct settings *settings = untyped;
    const char *extension = settings->output ? strrchr(settings->output, '.') : NULL;
    const char *format = settings->format ? settings->format : extension ? extension + 1 : "chrome";
    return convert(settings, arguments.items[0],
                   strcasecmp(format, "csv") ? write_chrome : write_csv);
}

static tly_status run_import(const void *settings, struct arguments arguments) {
    return convert(settings, arguments.items[0], write_native);
}

const struct command trace_export_command = {
    .name = "export",
    .usage = "FILE [-o OUTPUT] [--format chrome|csv]",
    .summary = "Write JSON for Perfetto and chrome://tracing, or CSV with a row for each tensor.",
    .example = "tensortally trace export run.jsonl -o run.json\n"
               "tensortally trace export run.jsonl -o tensors.csv",
    .least_arguments = 1,
    .most_arguments = 1,
    .groups = {{"Destination", output_option},
               {"Format", format_option},
               {"Output", trace_json_option}},
    .settings_size = sizeof(struct settings),
    .run = run_export,
};

const struct command trace_import_command = {
    .name = "import",
    .usage = "FILE [-o OUTPUT]",
    .summary = "Turn a TensorFlow memory log or a PyTorch profile into a trace.",
    .details =
        "The other commands read these files directly; a trace is handier for jq and pandas.",
    .example = "tensortally trace import train.log -o train.jsonl\n"
               "tensortally trace import profile.json.gz -o torch.jsonl",
    .least_arguments = 1,
    .most_arguments = 1,
    .groups = {{"Destination", output_option}, {"Output", trace_json_option}},
    .settings_size = sizeof(struct settings),
    .run = run_import,
};
