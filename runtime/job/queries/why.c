#include "trace/query/why.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "job/queries/common.h"

static const char *const life_names[] = {
    [LIFE_ALLOCATED] = "allocated", [LIFE_IN_PLACE] = "in_place", [LIFE_FUSED] = "fused",
    [LIFE_LENT] = "fused",          [LIFE_UNPAIRED] = "unpaired", [LIFE_REFUSED] = "refused"};

static json_t *json_life(const struct life *life) {
    return json_pack("{ss ss sI so so ss? ss? so}", "kind", life_names[life->kind], "why",
                     life_reason(life).text, "times", (json_int_t)life->times, "made",
                     json_moment(&life->made), "last_read", json_moment(&life->last_read),
                     "overwritten_by", life->successor, "fused_layers", life->layers, "buffer",
                     life->buffer ? json_tensor(life->buffer) : json_null());
}

static struct sentence whole_story(const struct life *lives) {
    struct sentence story = {""};
    for (const struct life *life = lives; life; life = life->next) {
        struct sentence reason = life_reason(life);
        if (!strstr(story.text, reason.text))
            sentence_add(&story, "%s%s", *story.text ? "; later, " : "", reason.text);
    }
    return story;
}

static tly_status print_object(const struct job *job, const struct why_query *query) {
    json_t *lives = json_array();
    for (const struct life *life = query->lives; life; life = life->next)
        json_push(&lives, json_life(life));
    return job_print_json(job, json_pack("{so ss sI so}", "name", json_name(query->name), "why",
                                         whole_story(query->lives).text, "occurrences",
                                         (json_int_t)query->occurrences, "lives", lives));
}

static void add_ending_rows(struct table *table, const struct life *life) {
    const struct tensor *buffer = life->buffer;
    if (life->last_read.line)
        table_row(table, "last read by\t%s", describe_moment(&life->last_read).text);
    else if (buffer->about.kept_for && !life->successor)
        table_row(table, "kept for\t%s", buffer->about.kept_for);
    if (life->successor)
        table_row(table, "overwritten by\t%s, in %s", life->successor,
                  describe_moment(&life->overwritten).text);
    if (!buffer->freed.line) {
        table_row(table, "freed\tnot in this trace");
        return;
    }
    table_row(table, "freed after\t%s", describe_moment(&buffer->freed).text);
    if (buffer->freed.ns >= life->made.ns)
        table_row(table, "held for\t%s",
                  text_of_duration((double)(buffer->freed.ns - life->made.ns) / 1e9).text);
}

static tly_status print_life(const struct job *job, const char *name, const struct life *life) {
    struct table table = {.alignment = "l", .indent = "  "};
    say(job, "%s: %s.", life->kind == LIFE_ALLOCATED ? life->buffer->about.name : name,
        life_reason(life).text);
    if (life->buffer) {
        const struct event_tensor *about = &life->buffer->about;
        table_row(&table, "size\t%s (%s bytes)", text_of_bytes(about->bytes).text,
                  text_of_count(about->bytes).text);
        if (about->rank >= 0)
            table_row(&table, "shape\t%s %s", shape_words(about).text, about->dtype);
        table_row(&table, "category\t%s, on %s", category_names[about->category], about->device);
    }
    table_row(&table, "%s\t%s", life->kind == LIFE_REFUSED ? "wanted by" : "made by",
              describe_moment(&life->made).text);
    if (life->kind != LIFE_IN_PLACE && life->buffer && life->buffer->maker &&
        strcmp(life->buffer->maker, life->made.op) != 0)
        table_row(&table, "operator\t%s", life->buffer->maker);
    if (life->layers && life->buffer)
        table_row(&table, "fused from\t%s", life->layers);
    if (life->buffer && (life->kind == LIFE_ALLOCATED || life->kind == LIFE_IN_PLACE))
        add_ending_rows(&table, life);
    if (life->times > 1)
        table_row(&table, "repeated\t%s times in this step", text_of_count(life->times).text);
    return table_print(&table, job->results);
}

static tly_status explain_absence(const struct why_query *query, const struct reading *reading) {
    if (query->occurrences)
        return FAIL(TLY_INVALID, "%s: step %" PRId64 " does not make '%s'; other steps do",
                    reading->path, query->step, query->name);
    if (totals_find(&reading->summary.ledger.layers, query->name))
        return FAIL(TLY_INVALID,
                    "%s: '%s' is a layer, but no traced step makes a tensor of that name",
                    reading->path, query->name);
    const char **names = calloc(query->names.count + 1, sizeof *names);
    if (!names)
        return OUT_OF_MEMORY();
    for (size_t i = 0; i < query->names.count; i++)
        names[i] = query->names.rows[i]->name;
    struct short_text suggestion = text_suggest(query->name, names);
    free(names);
    return FAIL(TLY_INVALID, "%s has no tensor named '%s'; %s", reading->path, query->name,
                suggestion.text);
}

static tly_status print_answer(const struct job *job, const struct why_query *query,
                               const struct reading *reading) {
    if (!query->lives)
        return explain_absence(query, reading);
    if (job->json)
        return print_object(job, query);
    for (const struct life *life = query->lives; life; life = life->next) {
        TRY(print_life(job, query->name, life));
        if (life->next)
            fputc('\n', job->results);
    }
    return TLY_OK;
}

static bool visit(void *query, const struct ledger *ledger, const struct event *event) {
    return why_add(query, ledger, event);
}

static bool is_file(const char *path) {
    return !strcmp(path, "-") || !access(path, F_OK);
}

tly_status run_why(struct job *job) {
    bool name_first = !is_file(job->inputs[0]) && is_file(job->inputs[1]);
    struct why_query query = {.name = job->inputs[!name_first]};
    TRY(parse_step(job->options.query.step, &query.step));
    struct reading reading = {job, .path = job->inputs[name_first]};
    tly_status status = reading_run(&reading, visit, &query);
    why_finish(&query, &reading.summary.ledger);
    if (status == TLY_OK)
        status = print_answer(job, &query, &reading);
    why_free(&query);
    summary_free(&reading.summary);
    return status;
}
