// The tly_job functions.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "job/commands/commands.h"
#include "job/overhead.h"

enum { MOST_KEYS = 128, KEY_SIZE = 64 };

static const struct command {
    const char *name;
    unsigned bit;
    tly_status (*run)(struct job *job);
    int least_inputs, most_inputs;
    trace_query_function *query;
} commands[] = {
    {"plan", PLAN, run_plan, 0, 0, NULL},
    {"train", TRAIN, run_train, 0, 0, NULL},
    {"eval", EVAL, run_eval, 0, 0, NULL},
    {"predict", PREDICT, run_predict, 1, INT32_MAX, NULL},
    {"report", REPORT, run_report, 0, 0, NULL},
    {"convert", CONVERT, run_convert, 0, 0, NULL},
    {"trace summary", SUMMARY, NULL, 1, 1, query_summary},
    {"trace live", LIVE, NULL, 1, 1, query_live},
    {"trace top", TOP, NULL, 1, 1, query_top},
    {"trace why", WHY, NULL, 2, 2, query_why},
    {"trace diff", DIFF, NULL, 2, 2, query_diff},
    {"trace check", CHECK, NULL, 1, 1, query_check},
    {"trace export", EXPORT, NULL, 1, 1, query_export},
    {"trace import", IMPORT, NULL, 1, 1, query_import},
};

struct tly_job {
    const struct command *command;
    struct options options;
    json_t *texts; // what the options point into
    struct news news;
    struct ranks ranks;
};

static tly_status set_defaults(tly_job *job) {
    job->texts = json_array();
    for (const struct job_option *each = job_options; each->uses; each++)
        option_clear(&each->row, &job->options);
    for (const struct job_option *each = job_options; each->uses; each++) {
        if (each->uses & job->command->bit && each->row.fallback)
            TRY(option_read(&each->row, each->row.fallback, &job->options));
    }
    return job->texts ? TLY_OK : OUT_OF_MEMORY();
}

tly_status tly_job_create(const char *command, tly_job **job) {
    if (!command || !job)
        return FAIL(TLY_INVALID, "creating a job takes a command and room for the result");
    const char *names[COUNT_OF(commands) + 1] = {0};
    for (size_t index = 0; index < COUNT_OF(commands); index++)
        names[index] = commands[index].name;
    int found = text_find_word(command, names);
    *job = NULL;
    if (found < 0)
        return FAIL(TLY_INVALID, "there is no command '%.60s'; %s", command,
                    text_suggest(command, names).text);
    *job = calloc(1, sizeof **job);
    if (!*job)
        return OUT_OF_MEMORY();
    (*job)->command = &commands[found];
    (*job)->ranks.count = 1;
    tly_status status = set_defaults(*job);
    if (status != TLY_OK) {
        tly_job_free(*job);
        *job = NULL;
    }
    return status;
}

void tly_job_free(tly_job *job) {
    if (job)
        json_decref(job->texts);
    free(job);
}

static tly_status find_row(const tly_job *job, const char *key, const struct option_row **row) {
    char name[KEY_SIZE];
    snprintf(name, sizeof name, "%s", key);
    for (char *underscore = name; (underscore = strchr(underscore, '_'));)
        *underscore = '-';
    const char *names[MOST_KEYS + 1] = {0};
    int count = 0;
    for (const struct job_option *each = job_options; each->uses; each++) {
        if (!(each->uses & job->command->bit) || count == MOST_KEYS)
            continue;
        *row = &each->row;
        names[count++] = each->row.name;
        if (text_same_word(name, each->row.name))
            return TLY_OK;
    }
    return FAIL(TLY_INVALID, "%s has no option '%s'; %s", job->command->name, name,
                text_suggest(name, names).text);
}

tly_status tly_job_set(tly_job *job, const char *key, const char *value) {
    if (!job || !key)
        return FAIL(TLY_INVALID, "setting an option takes a job and a key");
    const struct option_row *row;
    TRY(find_row(job, key, &row));
    json_t *copy = value ? json_string_nocheck(value) : json_null();
    if (json_array_append_new(job->texts, copy) != 0)
        return OUT_OF_MEMORY();
    struct options options = job->options;
    if (option_read(row, json_string_value(copy), &options) != TLY_OK)
        return FAIL(TLY_INVALID, "--%s: %s", row->name, tly_error());
    job->options = options;
    return TLY_OK;
}

int tly_job_option(const tly_job *job, int index, tly_option *option) {
    const char *group = NULL;
    for (const struct job_option *each = job_options; each->uses; each++) {
        group = each->uses == HEADING ? each->row.help : group;
        if (job && option && each->uses & job->command->bit && !(each->uses & UNLISTED) &&
            index-- == 0) {
            *option = option_describe(&each->row, group);
            return 1;
        }
    }
    return 0;
}

void tly_job_listen(tly_job *job, tly_listener *listener, void *context) {
    if (job)
        job->news.listener = listener, job->news.context = context;
}

void tly_job_stop(tly_job *job) {
    if (job)
        job->news.stopped = true;
}

tly_status tly_job_share(tly_job *job, int rank, int ranks, tly_summer *sum, void *context) {
    if (!job || !sum || !(job->command->bit & (TRAIN | EVAL)) || rank < 0 || rank >= ranks ||
        ranks > MOST_RANKS)
        return FAIL(TLY_INVALID,
                    "only train and eval are shared, among at most %d ranks that can sum",
                    MOST_RANKS);
    job->ranks = (struct ranks){rank, ranks, sum, .context = context};
    return TLY_OK;
}

// Call finish() even if this fails.
static tly_status begin(tly_job *handle, struct job *job) {
    handle->ranks.stopped = handle->ranks.another_failed = false;
    *job = (struct job){.options = handle->options,
                        .news = &handle->news,
                        .ranks = &handle->ranks,
                        .host = overhead_measure_host()};
    TRY(news_open(job));
    if (!job->options.model && !(handle->command->bit & QUERIES))
        return FAIL(TLY_INVALID, "a job needs its \"model\"");
    job->json = strcmp(job->options.results, "json") == 0;
    return TLY_OK;
}

static tly_status finish(struct job *job, tly_status status) {
    return news_close(job, job_close(job, status));
}

static tly_status run(const tly_job *handle, struct job *job) {
    struct short_text room;
    for (const struct job_option *each = job_options; each->uses; each++)
        if (each->uses & handle->command->bit && each->row.required &&
            !option_text(&each->row, &job->options, &room))
            return FAIL(TLY_INVALID, "--%s %s is needed", each->row.name, each->row.value);
    const struct command *command = handle->command;
    if (job->input_count < command->least_inputs || job->input_count > command->most_inputs)
        return FAIL(TLY_INVALID, "%s takes %s%d input%s, not %d", command->name,
                    command->most_inputs > command->least_inputs ? "at least " : "",
                    command->least_inputs, plural(command->least_inputs), job->input_count);
    return command->query ? run_trace(job, command->query) : command->run(job);
}

tly_status tly_job_run(tly_job *job, const char *const *inputs, int input_count) {
    bool whole = job && input_count >= 0;
    for (int index = 0; index < input_count; index++)
        whole = whole && inputs && inputs[index];
    if (!whole)
        return FAIL(TLY_INVALID, "running takes a job, and a path for each input");
    struct job work;
    tly_status status = begin(job, &work);
    work.inputs = inputs, work.input_count = input_count;
    return finish(&work, status == TLY_OK ? run(job, &work) : status);
}

tly_status tly_job_session(tly_job *job, tly_graph **graph, tly_session **session) {
    if (!job || !graph || !session || job->command->bit & QUERIES)
        return FAIL(TLY_INVALID,
                    "this takes a job with a model, and room for a graph and a session");
    *graph = NULL, *session = NULL;
    struct job work;
    tly_status status = begin(job, &work);
    if (status == TLY_OK)
        status = job_open_without_data(&work);
    if (status == TLY_OK)
        status = job_store_origin(&work, true);
    if (status == TLY_OK) {
        *graph = work.graph, *session = work.session;
        work.graph = NULL, work.session = NULL;
    }
    return finish(&work, status);
}
