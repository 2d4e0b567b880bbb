// trace why: each time that a run makes a value of one name, who reads it, and how it ends.
// While a value is in a live buffer, that tensor's `user` points to its life.
#include <stdlib.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "trace/query/reading.h"
#include "trace/schema.h"

static const struct layout buffer_rows[] = {
    {.text = "  size\t" EXACT_SIZE("bytes")},
    {.text = "  shape\t[{?shape}{shape}|scalar{shape}] {dtype}"},
    {.text = "  category\t{category}, on {device}"},
    {.text = "  source\t{source}"},
    {0}};

static const struct layout life_rows[] = {
    {.text = "[{?number}\n]{name}: {why}."},
    {.lines = buffer_rows, .within = "buffer"},
    {.text = "  [{?buffer}{!stored}asked for|made] by\t" MOMENT("made")},
    {.text = "  operator\t{operator}"},
    {.text = "  fused from\t{fused_layers}", .when = "buffer"},
    {.each = "needed_by", .text = "  needed by\t{op}'s {phase} step[ ({operator})]"},
    {.text = "  last read by\t" MOMENT("last_read")},
    {.text = "  kept for\t{buffer.kept_for}{!last_read}{!overwritten}"},
    {.text = "  overwritten by\t{overwritten_by}, in " MOMENT("overwritten")},
    {.text = "  freed after\t" MOMENT("buffer.freed")},
    {.text = "  [{?buffer.freed}held for\t{held_ns}|freed\tnot in this trace]", .when = "stored"},
    {.text = "  repeated\t{times} times in this step", .when = "repeated"},
    {0}};

static const struct layout layout[] = {{.each = "lives", .lines = life_rows}, {0}};

enum { MOST_LIVES = 16, MOST_NEEDS = 64, MOST_NAMES = 20000 };

enum life_kind {
    LIFE_ALLOCATED,
    LIFE_IN_PLACE,  // computed in another value's buffer
    LIFE_FUSED,     // never stored
    LIFE_IN_READER, // a batch norm's output, which its reader works out
    LIFE_UNPAIRED,
    LIFE_REFUSED,
};

// Its texts are the query's.
struct value_life {
    enum life_kind kind;
    struct tensor *buffer; // NULL if fused
    struct moment made, last_read, overwritten;
    json_t *needs;         // the steps of the backward pass that read it
    const char *successor; // the value that overwrites it in place, or NULL
    const char *layers;    // if a fused step made it: what that covers; else NULL
    int64_t times;         // how often the run repeats this life, as for each chunk of images
};

struct why_query {
    const struct summary *summary;
    const char *name;
    int64_t step; // -1: the first run that has the name

    struct value_life lives[MOST_LIVES]; // those that have ended, in the order that they began
    size_t life_count;
    int64_t occurrences; // in the whole trace
    struct map names;    // the first MOST_NAMES, to suggest from
    struct map texts;
    bool out_of_memory;

    struct {
        bool chosen, over;
        int session;
        int64_t step;
    } run;
    int64_t statistics; // their id, if the name is a batch norm's output; or 0
};

static const char *keep_text(struct why_query *query, const char *text) {
    const char *kept = map_intern(&query->texts, text);
    query->out_of_memory |= !kept;
    return kept ? kept : "";
}

static struct moment moment_of(struct why_query *query, const struct event *event) {
    return (struct moment){event->line, event->ns, event->step, event->phase,
                           (char *)keep_text(query, event->op)};
}

static void learn_name(struct why_query *query, const char *name) {
    if (name && *name && query->names.count < MOST_NAMES)
        query->out_of_memory |= !map_intern(&query->names, name);
}

static void release_life(struct value_life *life) {
    tensor_release(life->buffer);
    json_decref(life->needs);
}

static bool same_place(const struct moment *a, const struct moment *b) {
    return a->phase == b->phase && a->op == b->op;
}

// Chunks of a batch may differ in size, so sizes are compared only where there is no shape.
static bool is_repeat(const struct value_life *a, const struct value_life *b) {
    return a->kind == b->kind && same_place(&a->made, &b->made) &&
           same_place(&a->last_read, &b->last_read) &&
           (!a->buffer || !b->buffer || a->buffer->about.rank >= 0 ||
            a->buffer->about.bytes == b->buffer->about.bytes);
}

static void add_ended_life(struct why_query *query, struct value_life life) {
    struct value_life *place = query->lives, *end = query->lives + query->life_count;
    while (place < end && !is_repeat(place, &life))
        place++;
    if (place < end)
        place->times++;
    if (place < end || query->life_count == MOST_LIVES) {
        release_life(&life);
        return;
    }
    for (; place > query->lives && place[-1].made.line >= life.made.line; place--)
        *place = place[-1];
    *place = life;
    query->life_count++;
}

static void end_life_in(struct why_query *query, struct tensor *tensor) {
    struct value_life *life = tensor->user;
    tensor->user = NULL;
    if (life)
        add_ended_life(query, *life);
    free(life);
}

// Weights belong to no run, and so to every step.
static bool is_in_chosen_run(struct why_query *query, const struct event *event) {
    if (!query->run.chosen &&
        (query->step < 0 || event->step == query->step || event->phase == PHASE_SETUP)) {
        query->run.chosen = true;
        query->run.session = event->session;
        query->run.step = event->step;
    }
    return query->run.chosen && !query->run.over && event->session == query->run.session &&
           event->step == query->run.step;
}

static void record_fusion(struct why_query *query, struct value_life *life,
                          const struct event *event) {
    if (event->kind == EVENT_OP && event->operation.layer_count > 1)
        life->layers = keep_text(query, layer_words(&event->operation).text);
}

static void begin_life(struct why_query *query, enum life_kind kind, struct tensor *buffer,
                       const struct event *event) {
    query->occurrences++;
    if (!is_in_chosen_run(query, event))
        return;
    struct value_life life = {kind, buffer ? tensor_keep(buffer) : NULL, moment_of(query, event),
                              .needs = json_array(), .times = 1};
    record_fusion(query, &life, event);
    bool is_stored = buffer && (kind == LIFE_ALLOCATED || kind == LIFE_IN_PLACE);
    if (is_stored && (buffer->user = malloc(sizeof life))) {
        *(struct value_life *)buffer->user = life;
        return;
    }
    query->out_of_memory |= is_stored;
    add_ended_life(query, life);
}

static void follow_read(struct why_query *query, struct value_life *life, const char *why,
                        const struct event *event) {
    life->last_read = moment_of(query, event);
    if (!phase_is_backward(event->phase) || json_array_size(life->needs) == MOST_NEEDS)
        return;
    json_t *need = json_pack("{ss ss ss* ss*}", "op", event->op, "phase", phase_names[event->phase],
                             "operator", event->operator_name, "why", why);
    for (size_t i = 0; i < json_array_size(life->needs); i++)
        if (json_equal(need, json_array_get(life->needs, i))) {
            json_decref(need);
            return;
        }
    json_push(&life->needs, need);
}

static void follow_write(struct why_query *query, struct tensor *tensor, const char *name,
                         const struct event *event) {
    struct value_life *life = tensor->user;
    bool ours = !strcmp(name, query->name);
    learn_name(query, name);
    if (life && !life->successor) {
        // Under keep-all the buffers come from setup, and a value is made when it is first written.
        enum category category = tensor->about.category;
        bool is_variable = category == CATEGORY_WEIGHT || category == CATEGORY_OPTIMIZER;
        if (life->made.phase == PHASE_SETUP && !is_variable)
            life->made = moment_of(query, event);
        if (life->made.phase == event->phase && !strcmp(life->made.op, event->op)) {
            record_fusion(query, life, event);
        } else if (!ours && *name) {
            life->overwritten = moment_of(query, event);
            life->successor = keep_text(query, name);
        }
    } else if (ours && (life || strcmp(tensor->about.name, name) != 0)) {
        end_life_in(query, tensor);
        begin_life(query, LIFE_IN_PLACE, tensor, event);
    }
}

// A fused step has no tensor for its inner layers' outputs, nor going backward for their gradients.
static bool is_fused_away(const char *name, const struct event *event) {
    const struct event_operation *operation = &event->operation;
    bool backward = event->phase == PHASE_BACKWARD;
    for (size_t i = 0; i < operation->write_count; i++)
        if (!strcmp(operation->writes[i].name, name))
            return false;
    for (size_t i = 0; i + 1 < operation->layer_count; i++) {
        size_t length = strlen(operation->layers[i]);
        if (!strncmp(name, operation->layers[i], length) &&
            !strcmp(name + length, backward ? ".grad" : ""))
            return event->phase != PHASE_UPDATE;
    }
    return false;
}

// A convolution may apply a batch norm's statistics itself, as it reads its input.
static bool is_applied_by(struct why_query *query, const struct event *event) {
    const struct event_operation *operation = &event->operation;
    if (event->phase != PHASE_FORWARD)
        return false;
    const char *last =
        operation->layer_count ? operation->layers[operation->layer_count - 1] : event->op;
    if (!strcmp(last, query->name)) {
        if (operation->action && !strcmp(operation->action, "statistics") && operation->write_count)
            query->statistics = operation->writes[0].id;
        return false;
    }
    for (size_t i = 0; i < operation->read_count; i++)
        if (query->statistics && operation->reads[i].id == query->statistics)
            return true;
    return false;
}

static void follow_op(struct why_query *query, const struct ledger *ledger,
                      const struct event *event) {
    const struct event_operation *operation = &event->operation;
    for (size_t i = 0; i < operation->read_count; i++) {
        const struct tensor *tensor = ledger_find(ledger, operation->reads[i].id);
        struct value_life *life = tensor ? tensor->user : NULL;
        if (life && !life->successor)
            follow_read(query, life, operation->reads[i].why, event);
    }
    for (size_t i = 0; i < operation->write_count; i++) {
        struct tensor *tensor = ledger_find(ledger, operation->writes[i].id);
        if (tensor)
            follow_write(query, tensor, operation->writes[i].name, event);
    }
    for (size_t i = 0; i < operation->layer_count; i++)
        learn_name(query, operation->layers[i]);
    if (is_applied_by(query, event))
        begin_life(query, LIFE_IN_READER, NULL, event);
    else if (is_fused_away(query->name, event))
        begin_life(query, LIFE_FUSED, NULL, event);
}

static void follow_request(struct why_query *query, enum life_kind kind, struct tensor *tensor,
                           const struct event *event) {
    learn_name(query, tensor->about.name);
    learn_name(query, tensor->maker);
    if (!strcmp(tensor->about.name, query->name) ||
        (tensor->maker && !strcmp(tensor->maker, query->name)))
        begin_life(query, kind, tensor, event);
}

static bool visit(void *context, const struct ledger *ledger, const struct event *event) {
    struct why_query *query = context;
    struct tensor *tensor = ledger->touched;
    if (event->kind == EVENT_OP)
        follow_op(query, ledger, event);
    else if (event->kind == EVENT_REFUSED)
        follow_request(query, LIFE_REFUSED, query->summary->refused, event);
    else if (event->kind == EVENT_STEP)
        query->run.over |= query->run.chosen && event->session == query->run.session;
    else if (tensor && event->kind == EVENT_FREE)
        end_life_in(query, tensor);
    else if (tensor)
        follow_request(query, tensor->memory ? LIFE_ALLOCATED : LIFE_UNPAIRED, tensor, event);
    return !query->out_of_memory;
}

static void add_stored_reason(struct sentence *reason, const struct value_life *life) {
    if (life->made.phase == PHASE_RECOMPUTE)
        sentence_add(reason, "it is computed again instead of being kept from the forward pass; ");
    if (life->kind == LIFE_IN_PLACE)
        sentence_add(reason, "it allocates nothing, since it takes over the buffer of %s; ",
                     life->buffer->about.name);
    if (life->successor) {
        sentence_add(reason, "%s overwrites it in place with %s",
                     moment_words(&life->overwritten).text, life->successor);
        if (!life->buffer->about.why)
            return;
        sentence_add(reason, ", and the buffer lives on because ");
    }
    struct sentence last = tensor_reason(life->buffer);
    for (size_t i = 0; !life->successor && i < json_array_size(life->needs); i++) {
        const char *why = json_string_value(json_object_get(json_array_get(life->needs, i), "why"));
        if (why && !strstr(last.text, why) && !strstr(reason->text, why))
            sentence_add(reason, "%s, and ", why);
    }
    sentence_add(reason, "%s", last.text);
}

static struct sentence life_reason(const struct value_life *life) {
    struct sentence reason = {""};
    if (life->kind == LIFE_FUSED)
        sentence_add(&reason,
                     "it is never stored: %s run as one fused step, with no tensor between them",
                     life->layers);
    else if (life->kind == LIFE_IN_READER)
        sentence_add(&reason,
                     "it is never stored: %s works it out as it reads, from the batch norm's input "
                     "and statistics",
                     life->made.op);
    else if (life->kind == LIFE_UNPAIRED)
        sentence_add(&reason, "the log gives it no id, so it cannot show how long it lives");
    else if (life->kind == LIFE_REFUSED)
        sentence_add(&reason, "it never lived: its %" PRId64 " bytes were refused",
                     life->buffer->about.bytes);
    else
        add_stored_reason(&reason, life);
    if (life->kind == LIFE_REFUSED && life->buffer->about.limit_bytes)
        sentence_add(&reason, " under a limit of %" PRId64, life->buffer->about.limit_bytes);
    return reason;
}

static const char *const life_names[] = {
    [LIFE_ALLOCATED] = "allocated", [LIFE_IN_PLACE] = "in_place", [LIFE_FUSED] = "fused",
    [LIFE_IN_READER] = "fused",     [LIFE_UNPAIRED] = "unpaired", [LIFE_REFUSED] = "refused"};

static json_t *json_life(const struct value_life *life, size_t number) {
    const struct tensor *buffer = life->buffer;
    bool allocated = buffer && life->kind == LIFE_ALLOCATED;
    json_t *object =
        json_pack("{ss ss* ss sI sI sb sb so so so ss? ss? so}", "kind", life_names[life->kind],
                  "name", allocated ? buffer->about.name : NULL, "why", life_reason(life).text,
                  "number", (json_int_t)number, "times", (json_int_t)life->times, "repeated",
                  life->times > 1, "stored", allocated || life->kind == LIFE_IN_PLACE, "made",
                  json_moment(&life->made), "last_read", json_moment(&life->last_read),
                  "overwritten", json_moment(&life->overwritten), "overwritten_by", life->successor,
                  "fused_layers", life->layers, "buffer", json_tensor(buffer));
    json_put(&object, "needed_by", json_incref(life->needs));
    if (allocated && buffer->maker)
        json_put(&object, "operator", json_string(buffer->maker));
    if (buffer && buffer->freed.line)
        json_put(&object, "held_ns", json_integer(size_max(buffer->freed.ns - life->made.ns, 0)));
    return object;
}

static json_t *json_why(const struct why_query *query) {
    json_t *lives = json_array();
    struct sentence story = {""};
    for (const struct value_life *life = query->lives; life < query->lives + query->life_count;
         life++) {
        struct sentence reason = life_reason(life);
        if (!strstr(story.text, reason.text))
            sentence_add(&story, "%s%s", *story.text ? "; later, " : "", reason.text);
        json_push(&lives, json_life(life, json_array_size(lives)));
    }
    return json_pack("{so ss sI so}", "name", json_name(query->name), "why", story.text,
                     "occurrences", (json_int_t)query->occurrences, "lives", lives);
}

static tly_status explain_absence(const struct why_query *query, const struct reading *reading) {
    if (query->occurrences)
        return FAIL(TLY_INVALID, "%s: step %" PRId64 " does not make '%s'; other steps do",
                    reading->path, query->step, query->name);
    if (map_find(&reading->summary.ledger.layers, text_key(query->name)))
        return FAIL(TLY_INVALID,
                    "%s: '%s' is a layer, but no traced step makes a tensor of that name",
                    reading->path, query->name);
    const char **names = calloc(query->names.count + 1, sizeof *names);
    if (!names)
        return OUT_OF_MEMORY();
    size_t count = 0;
    for (const void *name = map_first(&query->names); name; name = map_next(name))
        names[count++] = map_key_of(name);
    struct short_text suggestion = text_suggest(query->name, names);
    free(names);
    return FAIL(TLY_INVALID, "%s has no tensor named '%s'; %s", reading->path, query->name,
                suggestion.text);
}

static bool is_file(const char *path) {
    return !strcmp(path, "-") || !access(path, F_OK);
}

tly_status query_why(struct trace_query *query) {
    bool name_first = !is_file(query->inputs[0]) && is_file(query->inputs[1]);
    struct why_query why = {.name = query->inputs[!name_first]};
    TRY(query_step(query, &why.step));
    struct reading reading = {query->inputs[name_first], visit, .context = &why};
    why.summary = &reading.summary;
    tly_status status = query_read(query, &reading);
    for (struct tensor **live = map_first(&why.summary->ledger.live); live; live = map_next(live))
        end_life_in(&why, *live);
    if (status == TLY_OK)
        status = why.life_count ? query_return(query, json_why(&why), layout)
                                : explain_absence(&why, &reading);
    for (size_t i = 0; i < why.life_count; i++)
        release_life(&why.lives[i]);
    map_free(&why.names);
    map_free(&why.texts);
    summary_free(&reading.summary);
    return status;
}
