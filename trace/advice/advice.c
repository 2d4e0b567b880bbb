// trace advise: chooses the changes to try, and puts those that help into words and code.
#include "trace/advice/advice.h"

#include <math.h>

#include "base/arithmetic.h"
#include "trace/advice/predict.h"
#include "trace/query/reading.h"

#define LEAST_SAVING 0.05
enum { MOST_DEPTH = 8, MOST_PRUNED_MODULES = 256, MOST_RELEASES_TRIED = 16 };

const struct layout advice_layout[] = {
    {.text = "Each of these changes alone would lower the peak of {peak_bytes} to:",
     .when = "changes"},
    {.each = "changes",
     .align = "rrl",
     .text = "  {tensor_peak_bytes}\t{tensor_peak_bytes/peak_bytes}\t{description}[{?fits} This "
             "fits the budget.]\n\t\t  {code}"},
    {.each = "notes", .text = "{.}"},
    {0}};

struct adviser {
    struct predictor predictor;
    struct trace_timeline *timeline;
    int64_t budget;
    json_t *changes, *notes;
    struct sentence useless; // the usual remedies that were tried in vain
};

struct change {
    const char *kind;
    double peak;
    json_t *description, *code, *modules;
    const char *line;
    const char *remedy; // its name, if it is so well known that its failure is worth a note
};

static bool helps(const struct adviser *adviser, double peak) {
    return peak <= adviser->predictor.peak * (1 - LEAST_SAVING);
}

static void note(struct adviser *adviser, const char *text) {
    json_push(&adviser->notes, json_string(text));
}

// Takes over the change's JSON. The list stays in order, best first.
static void offer(struct adviser *adviser, struct change change) {
    json_int_t bytes = size_of_double(change.peak);
    json_t *fits = adviser->budget ? json_boolean(bytes <= adviser->budget) : NULL;
    json_t *item = json_pack("{ss sI so so so* so* ss*}", "kind", change.kind, "tensor_peak_bytes",
                             bytes, "description", change.description, "code", change.code, "fits",
                             fits, "modules", change.modules, "line", change.line);
    if (item && !helps(adviser, change.peak)) {
        if (change.remedy)
            sentence_add(&adviser->useless, "%s%s", *adviser->useless.text ? ", " : "",
                         change.remedy);
        json_decref(item);
        return;
    }
    size_t place = 0;
    for (json_t *other; (other = json_array_get(adviser->changes, place)); place++)
        if (json_integer_value(json_object_get(other, "tensor_peak_bytes")) > bytes)
            break;
    if (json_array_insert_new(adviser->changes, place, item))
        json_push(&adviser->changes, NULL);
}

// ---- Checkpointing

static void link_modules(struct adviser *adviser) {
    const struct map *modules = &adviser->timeline->modules;
    for (struct module *module = map_first(modules); module; module = map_next(module)) {
        struct map_key path = text_key(map_key_of(module));
        for (const char *dot; (dot = memrchr(path.bytes, '.', path.size));) {
            path.size = (size_t)(dot - (const char *)path.bytes);
            struct module *outer = map_find(modules, path);
            if (!outer || !outer->called)
                continue;
            module->parent = module->depth++ ? module->parent : outer;
        }
    }
    // A module is worth checkpointing if it runs several operators. One that begins by overwriting
    // its input could not be run again.
    const struct excerpt *recorded = adviser->predictor.recorded;
    EACH(operation, recorded->operations) {
        if (operation->phase != PHASE_FORWARD || operation->writes == operation->end)
            continue;
        const struct lifespan *result =
            &recorded->spans.items[recorded->operands.items[operation->writes]];
        for (struct module *module = operation->module; module; module = module->parent) {
            if (!module->last_operation || module->last_operation + 1 != operation)
                module->call_began = operation->time;
            module->last_operation = operation;
            module->is_block |= module != operation->module ||
                                (module->call_began < operation->time && !module->upcasts);
            module->changes_input |=
                result->category == CATEGORY_ACTIVATION && result->born < module->call_began;
        }
    }
}

// Checkpoints the blocks at one depth, and shallower ones that have no blocks within them.
static double checkpoint_at(struct adviser *adviser, int depth) {
    const struct map *modules = &adviser->timeline->modules;
    for (struct module *module = map_first(modules); module; module = map_next(module))
        module->checkpointed =
            module->called && module->is_block && !module->changes_input && module->depth <= depth;
    for (struct module *module = map_first(modules); module; module = map_next(module))
        for (struct module *outer = module->parent; module->checkpointed && outer;
             outer = outer->parent)
            outer->checkpointed = false;
    return predict_checkpoint(&adviser->predictor);
}

static void advise_checkpoint(struct adviser *adviser) {
    link_modules(adviser);
    double best = INFINITY;
    int best_depth = 0;
    for (int depth = 0; depth < MOST_DEPTH; depth++) {
        double peak = checkpoint_at(adviser, depth);
        if (peak < 0.99 * best)
            best = peak, best_depth = depth;
    }
    double peak = checkpoint_at(adviser, best_depth);
    json_t *paths = json_array();
    int tries = 0;
    for (struct module *module = map_first(&adviser->timeline->modules); module;
         module = map_next(module)) {
        if (!module->checkpointed)
            continue;
        module->checkpointed = false; // unless the peak needs it
        double without =
            tries++ < MOST_PRUNED_MODULES ? predict_checkpoint(&adviser->predictor) : INFINITY;
        module->checkpointed = without > 1.002 * best;
        if (module->checkpointed)
            json_push(&paths, json_string(map_key_of(module)));
        else
            peak = without;
    }
    if (adviser->timeline->has_stateful_modules)
        note(adviser, "A module that is handed a list or a cache cannot safely be checkpointed. "
                      "Give a Hugging Face model use_cache=False in training.");
    char *list = json_dumps(paths, 0); // which is Python too
    json_t *code =
        list ? json_sprintf("for m in map(model.get_submodule, %s): m.forward = functools.partial("
                            "torch.utils.checkpoint.checkpoint, m.forward, use_reentrant=False)",
                            list)
             : NULL;
    int count = (int)json_array_size(paths);
    json_t *text = json_sprintf("Checkpoint %d module%s, at the cost of a second forward pass. "
                                "Import functools for this line.",
                                count, plural(count));
    offer(adviser, (struct change){"checkpoint", peak, text, code, paths,
                                   .remedy = tries ? "checkpointing" : NULL});
    free(list);
}

// ---- The other changes

static void advise_batch(struct adviser *adviser) {
    struct predictor *predictor = &adviser->predictor;
    int64_t batch = predictor->batch, half = batch / 2;
    if (batch == 1) {
        note(adviser, "The batch is one example, so it cannot be halved.");
        return;
    }
    double peak = predict_batch(predictor, batch ? (double)half / (double)batch : 0.5);
    json_t *code = json_string("batch_size //= 2"); // the first dimension may be a sequence's
    offer(adviser, (struct change){"batch", peak, json_string("Halve the batch."), code,
                                   .remedy = "a smaller batch"});
    if (!adviser->budget || predictor->peak <= (double)adviser->budget)
        return;
    int64_t fitting = 0;
    for (int64_t failing = batch; fitting + 1 < failing;) {
        int64_t middle = fitting + (failing - fitting) / 2;
        if (predict_batch(predictor, (double)middle / (double)batch) <= (double)adviser->budget)
            fitting = middle;
        else
            failing = middle;
    }
    if (fitting)
        json_push(&adviser->notes,
                  json_sprintf("The largest batch that fits the budget is %" PRId64 ".", fitting));
}

static void advise_autocast(struct adviser *adviser) {
    double peak = predict_autocast(&adviser->predictor);
    if (peak == 0)
        return;
    json_t *text = json_string("Run the forward pass and the loss in bfloat16.");
    json_t *code = json_sprintf("with torch.autocast(\"%s\", dtype=torch.bfloat16):",
                                adviser->predictor.on_host ? "cpu" : "cuda");
    offer(adviser, (struct change){"autocast", peak, text, code, .remedy = "autocast"});
}

// The nearer a budget is to the floor, the longer are the chains to recompute, and the more they
// hold.
static void advise_budget(struct adviser *adviser) {
    double floor = predict_floor(&adviser->predictor), spare = adviser->predictor.peak - floor;
    double unit = spare < 16 << 20 ? 1024 : 1 << 20, wanted = (double)adviser->budget;
    bool is_feasible = wanted >= floor + spare / 5 && helps(adviser, wanted);
    double units = is_feasible ? trunc(wanted / unit) : ceil((floor + spare / 3) / unit);
    struct sentence size = {""};
    sentence_add(&size, "%.0f%s", units, unit == 1024 ? "KiB" : "MiB");
    json_t *text =
        json_sprintf("Run with --budget %s, or in this block. It recomputes what does not fit, "
                     "and the results stay the same.",
                     size.text);
    json_t *code = json_sprintf("with tensortally.budget(\"%s\"):", size.text);
    offer(adviser, (struct change){"budget", units * unit, text, .code = code});
}

// Tries the largest tensors that a variable holds at the peak, after their last use.
static void advise_release(struct adviser *adviser) {
    struct predictor *predictor = &adviser->predictor;
    const struct excerpt *recorded = predictor->recorded;
    const struct lifespan *tried[MOST_RELEASES_TRIED];
    int count = 0;
    EACH(span, recorded->spans) {
        bool is_idle = span->last_use >= 0 && span->died >= predictor->peak_time &&
                       recorded->operations.items[span->last_use].time < predictor->peak_time;
        bool skip = !is_idle || !span->variable || !span->source || count == MOST_RELEASES_TRIED ||
                    span->bytes < predictor->peak / 1000 ||
                    (span->category != CATEGORY_ACTIVATION && span->category != CATEGORY_INPUT);
        for (int other = 0; other < count; other++)
            skip |=
                tried[other]->source == span->source && tried[other]->variable == span->variable;
        if (skip)
            continue;
        tried[count++] = span;
        json_t *text = json_sprintf("Release `%s`, made at %s, after its last use.", span->variable,
                                    span->source);
        offer(adviser,
              (struct change){"release", predict_release(predictor, span), text,
                              json_sprintf("del %s", span->variable), .line = span->source});
    }
    const char *line = adviser->timeline->optimizer.source;
    if (line)
        offer(adviser,
              (struct change){"release", predict_early_zero_grad(predictor),
                              json_sprintf("Clear the gradients right after the step at %s.", line),
                              json_string("optimizer.zero_grad()"), .line = line});
}

static void offer_optimizer(struct adviser *adviser, double peak, const char *text,
                            const char *kind, const char *options) {
    json_t *code = json_sprintf("torch.optim.%s(model.parameters(), %s)", kind, options);
    offer(adviser, (struct change){"optimizer", peak, json_string(text), .code = code});
}

static void advise_optimizer(struct adviser *adviser) {
    struct predictor *predictor = &adviser->predictor;
    const struct event_module *optimizer = &adviser->timeline->optimizer;
    const char *kind = optimizer->kind ? optimizer->kind : "";
    double largest = 0;
    EACH(span, predictor->recorded->spans) {
        if (span->category == CATEGORY_WEIGHT_GRADIENT)
            largest = fmax(largest, span->bytes);
    }
    if (optimizer->foreach)
        offer_optimizer(
            adviser, predict_optimizer(predictor, 1, 2 * largest),
            "Update the weights one at a time, so that the step's temporaries are small.", kind,
            "foreach=False");
    else if (!optimizer->fused && (!strcmp(kind, "Adam") || !strcmp(kind, "AdamW")))
        offer_optimizer(adviser, predict_optimizer(predictor, 1, 0),
                        "Use the fused update, which needs no temporaries.", kind, "fused=True");
    double state = category_peak(predictor, CATEGORY_OPTIMIZER),
           trained = category_peak(predictor, CATEGORY_WEIGHT_GRADIENT);
    bool keeps_momentum = trained > 0 && state > 1.5 * trained;
    if (state > 0)
        offer_optimizer(adviser,
                        predict_optimizer(predictor, keeps_momentum ? trained / state : 0, 0),
                        "Use an optimizer with less state. It trains differently, and needs its "
                        "own learning rate.",
                        "SGD", keeps_momentum ? "lr, momentum=0.9" : "lr");
}

static void explain_useless(struct adviser *adviser, const struct summary *summary) {
    const int64_t *bytes = summary->peak_by_category;
    int64_t fixed =
        bytes[CATEGORY_WEIGHT] + bytes[CATEGORY_WEIGHT_GRADIENT] + bytes[CATEGORY_OPTIMIZER];
    double share = (double)fixed / adviser->predictor.peak;
    const struct event_tensor *largest = &summary->at_peak.tensors[0]->about;
    struct sentence words = {"These will not help, since they lower the peak by less than 5%: "};
    sentence_add(&words, "%s. ", adviser->useless.text);
    if (share > 0.5)
        sentence_add(&words, "Weights, their gradients and the optimizer's state are %.0f%% of it.",
                     100 * share);
    else
        sentence_add(&words, "It falls in %s, and its largest tensor is %s, of %s.",
                     moment_words(&summary->ledger.mark).text, largest->name,
                     text_of_bytes(largest->bytes).text);
    note(adviser, words.text);
}

static void advise(struct adviser *adviser, const struct summary *summary) {
    const struct predictor *predictor = &adviser->predictor;
    bool unfinished = summary->killed || summary->refused;
    if (predictor->has_backward && !predictor->recomputes) {
        advise_budget(adviser);
        advise_checkpoint(adviser);
    }
    advise_batch(adviser);
    advise_autocast(adviser);
    advise_release(adviser);
    advise_optimizer(adviser);
    bool has_categories =
        summary->peak_by_category[CATEGORY_UNKNOWN] < summary->ledger.marked_bytes / 2;
    if (*adviser->useless.text && !unfinished && has_categories)
        explain_useless(adviser, summary);
    if (unfinished)
        note(adviser,
             "The step did not finish, so these peaks are only of its first part. "
             "Try --budget with the memory that you have, or tensortally.estimate, which works "
             "out a whole step without running it.");
    else if (!summary->started)
        note(adviser, "This file may not say what each tensor is and who reads it. A recording "
                      "by `python -m tensortally` gives more and surer advice.");
    else if (predictor->recomputes)
        note(adviser, "The program recomputes already. These peaks assume the same recomputation.");
}

json_t *json_advice(struct trace_timeline *timeline, const struct summary *finished,
                    int64_t budget) {
    const struct ledger *ledger = &finished->ledger;
    bool is_pytorch = finished->started || finished->stopped;
    if (!is_pytorch || timeline->is_planned || !finished->complete || !ledger->marked_bytes)
        return json_null();
    struct adviser adviser = {
        .timeline = timeline, .budget = budget, .changes = json_array(), .notes = json_array()};
    if (predictor_begin(&adviser.predictor, timeline, ledger->marked_memory))
        advise(&adviser, finished);
    else
        json_push(&adviser.changes, NULL);
    predictor_free(&adviser.predictor);
    return json_pack("{sI so so}", "peak_bytes", (json_int_t)ledger->marked_bytes, "changes",
                     adviser.changes, "notes", adviser.notes);
}

static const struct layout layout[] = {
    {.text = "The peak of {peak_bytes} [{?within_budget}is within|passes] the budget of "
             "{budget_bytes}."},
    {.lines = advice_layout},
    {0},
};

tly_status query_advise(struct trace_query *query) {
    struct trace_timeline timeline = {0};
    struct reading reading = {query->inputs[0], timeline_add, &timeline,
                              .summary.ledger.device = query->options.filter.device};
    int64_t budget = query->options.budget;
    tly_status status = query_read(query, &reading);
    json_t *result = status == TLY_OK ? json_advice(&timeline, &reading.summary, budget) : NULL;
    if (json_is_null(result))
        result = json_pack("{so s[] s[s]}", "peak_bytes", json_peak(&reading.summary), "changes",
                           "notes",
                           "Advice is for PyTorch programs that have made a tensor. For our own "
                           "runs, give `tensortally plan` a --budget or --max-batch.");
    json_put(&result, "tensor_peak_bytes", json_peak(&reading.summary));
    json_put(&result, "budget_bytes", json_unless_zero(budget));
    json_put(&result, "within_budget",
             budget ? json_boolean(reading.summary.ledger.marked_bytes <= budget) : json_null());
    if (status == TLY_OK)
        status = query_return(query, result, layout);
    timeline_free(&timeline);
    summary_free(&reading.summary);
    return status;
}
