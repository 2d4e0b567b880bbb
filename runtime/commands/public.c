// The tly_job functions.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "commands/job.h"
#include "execution/session.h"

static const struct job_command {
    const char *name;
    tly_status (*run)(struct job *job);
    unsigned bit;
    tly_mode mode; // unless a setting says otherwise
    int least_inputs, most_inputs;
    trace_query_function *query; // instead of `run`
} commands[] = {
    {"plan", run_plan, PLAN, .mode = TLY_TRAIN},
    {"train", run_train, TRAIN, .mode = TLY_TRAIN},
    {"eval", run_eval, EVAL, .mode = TLY_INFER},
    {"predict", run_predict, PREDICT, TLY_INFER, 1, INT32_MAX, NULL},
    {"report", run_report, REPORT, .mode = TLY_TRAIN},
    {"convert", run_convert, CONVERT, .mode = TLY_INFER},
    {"trace summary", .bit = SUMMARY, .least_inputs = 1, .most_inputs = 1, query_summary},
    {"trace live", .bit = LIVE, .least_inputs = 1, .most_inputs = 1, query_live},
    {"trace top", .bit = TOP, .least_inputs = 1, .most_inputs = 1, query_top},
    {"trace why", .bit = WHY, .least_inputs = 2, .most_inputs = 2, query_why},
    {"trace diff", .bit = DIFF, .least_inputs = 2, .most_inputs = 2, query_diff},
    {"trace check", .bit = CHECK, .least_inputs = 1, .most_inputs = 1, query_check},
    {"trace log", .bit = LOG, .least_inputs = 1, .most_inputs = 1, query_log},
    {"trace advise", .bit = ADVISE, .least_inputs = 1, .most_inputs = 1, query_advise},
    {"trace export", .bit = EXPORT, .least_inputs = 1, .most_inputs = 1, query_export},
    {"trace import", .bit = IMPORT, .least_inputs = 1, .most_inputs = 1, query_import},
};

struct tly_job {
    const struct job_command *command;
    struct settings settings;
    json_t *texts; // what the settings point into
    struct console console;
    struct ranks ranks;
    tly_session *borrowed;
};

tly_status tly_job_create(const char *command, tly_job **job) {
    if (!command || !job)
        return FAIL(TLY_INVALID, "creating a job takes a command and a place for the result");
    const char *names[COUNT_OF(commands) + 1] = {0};
    for (size_t index = 0; index < COUNT_OF(commands); index++)
        names[index] = commands[index].name;
    int found = text_find_word(command, names);
    *job = NULL;
    if (found < 0)
        return FAIL(TLY_INVALID, "there is no command '%.60s'; %s", command,
                    text_suggest(command, names).text);
    json_t *texts = json_array();
    if (!texts || !(*job = malloc(sizeof **job))) {
        json_decref(texts);
        return OUT_OF_MEMORY();
    }
    **job =
        (tly_job){&commands[found], settings_default(commands[found].bit), texts, .ranks.count = 1};
    (*job)->settings.mode = (int)commands[found].mode;
    return TLY_OK;
}

void tly_job_free(tly_job *job) {
    if (job)
        json_decref(job->texts);
    free(job);
}

tly_status tly_job_set(tly_job *job, const char *key, const char *value) {
    if (!job || !key)
        return FAIL(TLY_INVALID, "setting an option takes a job and a key");
    const struct setting *row;
    int device;
    if (setting_find(job->command->bit, key, &row, &device) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: %s", job->command->name, tly_error());
    json_t *copy = value ? json_string_nocheck(value) : json_null();
    if (json_array_append_new(job->texts, copy) != 0)
        return OUT_OF_MEMORY();
    struct settings settings = job->settings;
    if (setting_read(row, device, json_string_value(copy), &settings) != TLY_OK)
        return FAIL(TLY_INVALID, "--%s: %s", row->name, tly_error());
    job->settings = settings;
    return TLY_OK;
}

int tly_job_option(const tly_job *job, int index, tly_option *option) {
    const char *group = NULL;
    for (const struct setting *row = setting_table; job && option && row->uses; row++) {
        if (row->uses == HEADING)
            group = row->help;
        if (row->uses & job->command->bit && !(row->uses & UNLISTED) && index-- == 0) {
            *option = (tly_option){row->name,     row->value, row->help,   group,
                                   row->fallback, row->words, row->letter, row->required};
            return 1;
        }
    }
    return 0;
}

void tly_job_listen(tly_job *job, tly_listener *listener, void *context) {
    if (!job)
        return;
    job->console.listener = listener;
    job->console.context = context;
}

void tly_job_stop(tly_job *job) {
    if (job)
        job->console.stop_requested = true;
}

tly_status tly_job_share(tly_job *job, int rank, int ranks, tly_summer *sum, void *context) {
    if (!job || !sum || job->borrowed || !(job->command->bit & (TRAIN | EVAL)) || rank < 0 ||
        rank >= ranks || ranks > MOST_RANKS)
        return FAIL(TLY_INVALID,
                    "only train and eval are shared, among at most %d ranks that can sum",
                    MOST_RANKS);
    job->ranks = (struct ranks){rank, ranks, sum, .context = context};
    return TLY_OK;
}

tly_status tly_job_borrow(tly_job *job, tly_session *session) {
    if (!job || job->ranks.sum || !(job->command->bit & (TRAIN | EVAL | PREDICT)))
        return FAIL(TLY_INVALID, "only train, eval and predict borrow a session, in one process");
    job->borrowed = session;
    return TLY_OK;
}

// Call end_run even if this fails.
static tly_status begin_run(tly_job *handle, struct job *job) {
    handle->ranks.another_failed = false;
    handle->console.json = handle->settings.results == RESULTS_JSON;
    *job = (struct job){
        .work = {handle->settings, &handle->console, &handle->ranks, .borrowed = handle->borrowed},
        .host = host_measure()};
    job->host.ranks = handle->ranks.count;
    TRY(console_open(&handle->console));
    if (!handle->settings.model && !(handle->command->bit & QUERIES))
        return FAIL(TLY_INVALID, "a job needs its \"model\"");
    return TLY_OK;
}

static tly_status end_run(tly_job *handle, struct job *job, tly_status status) {
    spill_close(&job->features.spill);
    prediction_table_close(&job->table);
    return console_close(&handle->console, job_close(job, status));
}

static tly_status check_complete(const struct job_command *command, struct settings *settings) {
    struct short_text buffer;
    if (!settings->data && settings->pictures && settings->mask_folder)
        settings->data = "."; // which the two folders start from
    for (const struct setting *row = setting_table; row->uses; row++)
        if (row->uses & command->bit && row->required && !setting_text(row, settings, &buffer))
            return FAIL(TLY_INVALID, "--%s %s is needed: %s", row->name, row->value, row->help);
    if (settings->input_count < command->least_inputs ||
        settings->input_count > command->most_inputs)
        return FAIL(TLY_INVALID, "%s takes %s%d input%s, not %d", command->name,
                    command->most_inputs > command->least_inputs ? "at least " : "",
                    command->least_inputs, plural(command->least_inputs), settings->input_count);
    return TLY_OK;
}

static tly_status run_query(const struct workload *work, const struct job_command *command) {
    struct console *console = work->console;
    const char *output = work->settings.output;
    if (output && strcmp(output, "-") != 0 && strcmp(output, "/dev/stdout") != 0)
        TRY(workload_check_outputs(
            work,
            (struct output_file){output, command->bit == IMPORT ? OUTPUT_TRACE : OUTPUT_EXPORT}));
    struct trace_query query = {work->settings.query,
                                work->settings.inputs,
                                work->settings.output,
                                .notes = console_stream(console, TLY_NOTE),
                                .results = console_stream(console, TLY_RESULT),
                                .json = console->json};
    tly_status status = command->query(&query);
    if (query.result)
        TRY(render(query.results, query.result, query.json ? NULL : query.layout));
    return status;
}

tly_status tly_job_run(tly_job *handle, const char *const *inputs, int input_count) {
    bool is_complete = handle && input_count >= 0;
    for (int index = 0; index < input_count; index++)
        is_complete = is_complete && inputs && inputs[index];
    if (!is_complete)
        return FAIL(TLY_INVALID, "running takes a job, and a path for each input");
    struct job job;
    tly_status status = begin_run(handle, &job);
    job.work.settings.inputs = inputs;
    job.work.settings.input_count = input_count;
    if (status == TLY_OK)
        status = check_complete(handle->command, &job.work.settings);
    if (status == TLY_OK)
        status = handle->command->query ? run_query(&job.work, handle->command)
                                        : handle->command->run(&job);
    return end_run(handle, &job, status);
}

static tly_status give_session(struct job *job, tly_graph **graph, tly_session **session) {
    job->work.settings.mode = TLY_INFER; // so that the weights say what the classes are
    TRY(job_open_without_data(job));
    TRY(weights_store_origin(&job->work, session_metadata(job->session)));
    TRY(history_pass_on(job->work.weights.metadata, session_metadata(job->session)));
    *graph = job->work.model.graph;
    *session = job->session;
    job->work.model.graph = NULL;
    job->session = NULL;
    return TLY_OK;
}

tly_status tly_job_session(tly_job *handle, tly_graph **graph, tly_session **session) {
    if (!handle || !graph || !session || handle->command->bit & QUERIES)
        return FAIL(TLY_INVALID,
                    "this takes a job with a model, and a place for a graph and a session");
    *graph = NULL;
    *session = NULL;
    struct job job;
    tly_status status = begin_run(handle, &job);
    return end_run(handle, &job, status == TLY_OK ? give_session(&job, graph, session) : status);
}
