// `export` and `import`: the same events in another format.
#include <string.h>

#include "base/atomic_file.h"
#include "base/paths.h"
#include "job/queries/common.h"
#include "trace/write/chrome.h"
#include "trace/write/csv.h"
#include "trace/writer.h"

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

static tly_status print_outcome(const struct job *job, const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    if (job->json)
        return job_print_json(
            job, json_pack("{so ss sb sI sI sI sI sI so}", "output", json_name(job->options.report),
                           "format", trace_format_names[reading->source.format], "complete",
                           summary->complete, "events", (json_int_t)reading->source.events,
                           "allocations", (json_int_t)summary->allocations, "frees",
                           (json_int_t)summary->frees, "unpaired_allocations",
                           (json_int_t)summary->unpaired_allocations, "unpaired_frees",
                           (json_int_t)summary->unpaired_frees, "tensor_peak_bytes",
                           json_peak(summary)));
    struct table table = {.alignment = "l"};
    table_row(&table, "read\t%s events, in the %s format",
              text_of_count(reading->source.events).text,
              trace_format_names[reading->source.format]);
    table_row(&table, "peak\t%s",
              summary->complete ? text_of_bytes(summary->ledger.marked_bytes).text
                                : "unknown: the log is incomplete");
    table_row(&table, "wrote\t%s", job->options.report);
    return table_print(&table, job->results);
}

static tly_status convert(const struct job *job, const char *path, file_writer *writer) {
    bool to_file =
        strcmp(job->options.report, "-") != 0 && strcmp(job->options.report, "/dev/stdout") != 0;
    if (to_file && same_file(path, job->options.report))
        return FAIL(TLY_INVALID, "%s is the file being read; give the output another name",
                    job->options.report);
    struct reading reading = {job, .path = path};
    tly_status status = to_file ? atomic_file_write(job->options.report, writer, &reading)
                                : writer(&reading, stdout, "standard output");
    if (status == TLY_OK && to_file)
        status = print_outcome(job, &reading);
    summary_free(&reading.summary);
    return status;
}

tly_status run_export(struct job *job) {
    const char *extension = strrchr(job->options.report, '.');
    const char *format = job->options.query.format ? job->options.query.format
                         : extension               ? extension + 1
                                                   : "chrome";
    return convert(job, job->inputs[0], strcasecmp(format, "csv") ? write_chrome : write_csv);
}

tly_status run_import(struct job *job) {
    return convert(job, job->inputs[0], write_native);
}
