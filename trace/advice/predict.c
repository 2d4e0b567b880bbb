#include "trace/advice/predict.h"

#include <math.h>
#include <stdio.h>

#include "base/arithmetic.h"

struct checkpointed_call {
    const struct module *module;
    const struct timed_operation *first, *last;
    int replay, end; // the first and last time that its backward step reads what it saved
};

static struct lifespan *operand(const struct predictor *predictor, size_t at) {
    return &predictor->trial.items[predictor->recorded->operands.items[at]];
}

static bool is_among(const char *action, const char *names) {
    size_t length = strlen(action);
    for (const char *at = names; length && (at = strstr(at, action)); at++)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static struct lifespan *add_span(struct predictor *predictor, double bytes, int born, int died) {
    struct lifespan *span = &predictor->trial.items[predictor->trial.count++];
    *span = (struct lifespan){bytes, born, died, .last_use = -1};
    return span;
}

static void begin_trial(struct predictor *predictor) {
    predictor->trial.count = 0;
    EACH(span, predictor->recorded->spans) {
        predictor->trial.items[predictor->trial.count++] = *span;
    }
}

// Of the spans from `first` on, which are all born between the two times. It leaves the bytes that
// are alive at each time in `levels`.
static double peak_between(struct predictor *predictor, size_t first, int begin, int end) {
    double *levels = predictor->levels, peak = 0, level = 0;
    memset(levels + begin, 0, (size_t)(end - begin + 2) * sizeof *levels);
    for (size_t i = first; i < predictor->trial.count; i++) {
        const struct lifespan *span = &predictor->trial.items[i];
        levels[span->born] += span->bytes;
        levels[size_min(span->died, end) + 1] -= span->bytes;
    }
    for (int time = begin; time <= end; time++) {
        levels[time] = level += levels[time];
        peak = fmax(peak, level);
    }
    return peak;
}

static double trial_peak(struct predictor *predictor) {
    return peak_between(predictor, 0, 0, predictor->recorded->time);
}

// A tensor that only the backward pass kept now ends when it is last needed.
static bool is_saved(const struct predictor *predictor, const struct lifespan *span) {
    return !span->held && span->category == CATEGORY_ACTIVATION && span->last_use >= 0 &&
           predictor->recorded->operations.items[span->last_use].phase == PHASE_BACKWARD;
}

static double peak_as_needed(struct predictor *predictor) {
    EACH(span, predictor->trial) {
        if (is_saved(predictor, span) || span->needed > span->died)
            span->died = (int)size_max(span->needed, span->born);
    }
    return trial_peak(predictor);
}

// ---- The batch

// The first result that a module makes from an input has a row for each example.
static int64_t find_batch(const struct predictor *predictor) {
    EACH(operation, predictor->recorded->operations) {
        if (operation->writes == operation->end)
            continue;
        const struct lifespan *result = operand(predictor, operation->writes);
        for (size_t at = operation->reads; at < operation->writes; at++) {
            const struct lifespan *read = operand(predictor, at);
            if (read->category == CATEGORY_INPUT && result->category == CATEGORY_ACTIVATION &&
                result->rows > 0)
                return read->rows > 0 ? size_min(read->rows, result->rows) : result->rows;
        }
    }
    return 0;
}

// Going forward, what is made from weights alone does not follow the batch. Going backward, neither
// does what is only copied or added into a weight's gradient.
static void find_batched(struct predictor *predictor) {
    const struct excerpt *recorded = predictor->recorded;
    EACH(operation, recorded->operations) {
        bool batched = false;
        for (size_t at = operation->reads; at < operation->writes; at++)
            batched |= operand(predictor, at)->batched;
        for (size_t at = operation->writes; at < operation->end; at++) {
            struct lifespan *result = operand(predictor, at);
            if (result->category == CATEGORY_ACTIVATION)
                result->batched = batched || (operation->reads == operation->writes &&
                                              result->rows == predictor->batch);
        }
    }
    for (size_t i = recorded->operations.count; i--;) {
        const struct timed_operation *operation = &recorded->operations.items[i];
        if (operation->writes < operation->end && !operand(predictor, operation->writes)->batched &&
            is_among(operation->action, " add add_ clone copy_ _to_copy "))
            for (size_t at = operation->reads; at < operation->writes; at++)
                if (operand(predictor, at)->category == CATEGORY_GRADIENT)
                    operand(predictor, at)->batched = false;
    }
}

// An input that lasts from step to step, and is not one batch, is the whole data set.
static bool is_data_set(const struct predictor *predictor, const struct lifespan *span) {
    return span->category == CATEGORY_INPUT && predictor->batch && span->rows != predictor->batch &&
           !span->brief;
}

double predict_batch(struct predictor *predictor, double factor) {
    begin_trial(predictor);
    EACH(span, predictor->trial) {
        if (span->batched && !is_data_set(predictor, span))
            span->bytes *= factor;
    }
    return trial_peak(predictor);
}

// ---- Checkpointing

static const struct module *checkpointed_around(const struct module *module) {
    while (module && !module->checkpointed)
        module = module->parent;
    return module;
}

// The call holds its inputs, and runs again just before its backward step first needs a tensor.
static void replay_call(struct predictor *predictor, const struct checkpointed_call *call) {
    size_t first_copy = predictor->trial.count;
    int last_saved = 0; // PyTorch stops a replay as soon as it has all that was saved
    for (size_t at = call->first->reads; at < call->last->end; at++) {
        struct lifespan *span = operand(predictor, at);
        if (span->call != call)
            span->needed = (int)size_max(span->needed, call->end);
        else if (span->replayed_until)
            last_saved = (int)size_max(last_saved, span->born);
    }
    for (size_t at = call->first->reads; at < call->last->end; at++) {
        struct lifespan *span = operand(predictor, at);
        if (span->call != call || span->born > last_saved || span->copy)
            continue;
        span->copy = add_span(predictor, span->bytes, span->born,
                              span->replayed_until ? last_saved : span->died);
        span->copy->replayed_until = span->replayed_until;
    }
    double replay_peak = peak_between(predictor, first_copy, call->first->time, last_saved);
    for (size_t i = first_copy; i < predictor->trial.count; i++) {
        struct lifespan *copy = &predictor->trial.items[i];
        copy->bytes *= copy->replayed_until != 0;
        copy->born = call->replay;
        copy->died = copy->replayed_until;
    }
    add_span(predictor, replay_peak, call->replay - 1, call->replay - 1);
}

double predict_checkpoint(struct predictor *predictor) {
    struct checkpointed_call *calls = predictor->calls, *call = NULL;
    size_t call_count = 0;
    begin_trial(predictor);
    EACH(operation, predictor->recorded->operations) {
        const struct module *module = checkpointed_around(operation->module);
        if (!module || operation->phase != PHASE_FORWARD) {
            call = NULL;
        } else if (call && call->module == module) {
            call->last = operation;
        } else {
            call = &calls[call_count++];
            *call = (struct checkpointed_call){module, operation, operation, 0, 0};
        }
        for (size_t at = operation->reads; at < operation->end; at++) {
            struct lifespan *span = operand(predictor, at);
            if (call && at >= operation->writes && span->born == operation->time)
                span->call = call;
            if (operation->phase != PHASE_BACKWARD || !span->call || span->call->module != module) {
                span->needed = operation->time;
                continue;
            }
            span->replayed_until = span->call->end = operation->time;
            if (!span->call->replay)
                span->call->replay = operation->time;
        }
    }
    for (size_t i = 0; i < call_count; i++)
        if (calls[i].replay)
            replay_call(predictor, &calls[i]);
    return peak_as_needed(predictor);
}

// ---- Autocast

enum cast_rule { AS_ITS_INPUTS, HALF, FULL };

// After PyTorch's lists, by the operators that the listed functions come down to.
static enum cast_rule cast_rule_of(const struct timed_operation *operation, bool on_host) {
    char name[64];
    snprintf(name, sizeof name, "%s", operation->action);
    char *suffix = strstr(name, "_backward");
    if (suffix)
        *suffix = '\0';
    if (strstr(name, "_loss") || strstr(name, "cross_entropy") || !strcmp(name, "_log_softmax") ||
        is_among(
            name,
            on_host
                ? " avg_pool3d max_pool3d_with_indices _adaptive_avg_pool3d grid_sampler_2d "
                  "grid_sampler_3d reflection_pad2d replication_pad2d replication_pad3d "
                : " native_layer_norm native_group_norm _softmax softplus sum pow exp log rsqrt "
                  "upsample_nearest2d upsample_nearest3d upsample_bilinear2d "
                  "upsample_trilinear3d "))
        return FULL;
    if (strstr(name, "_attention") ||
        is_among(name, " mm addmm bmm baddbmm convolution mkldnn_rnn_layer _cudnn_rnn "))
        return HALF;
    return AS_ITS_INPUTS;
}

// An operator casts an operand of the other precision, and its backward step reads that copy.
static void read_cast_copy(struct predictor *predictor, const struct timed_operation *operation,
                           size_t at) {
    struct lifespan *span = operand(predictor, at), *copy = span->copy;
    for (int tries = 0; copy && copy->cast_by != operation->module; tries++)
        copy = tries < 8 ? copy->copy : NULL;
    if (copy && operation->phase == PHASE_BACKWARD) {
        copy->died = operation->time;
        return;
    }
    double share = is_data_set(predictor, span) ? (double)predictor->batch / (double)span->rows : 1;
    copy = add_span(predictor, share * span->bytes * (span->is_half ? 2 : 0.5), operation->time,
                    operation->time);
    copy->cast_by = operation->module;
    copy->copy = span->copy;
    span->copy = copy;
    span->needed = operation->time;
}

double predict_autocast(struct predictor *predictor) {
    bool on_host = predictor->on_host, casts = false;
    begin_trial(predictor);
    EACH(operation, predictor->recorded->operations) {
        bool upcasts = operation->module && operation->module->upcasts &&
                       is_among(operation->action, " mul bmm clone ");
        enum cast_rule precision = upcasts ? AS_ITS_INPUTS : cast_rule_of(operation, on_host);
        bool any_half = false, any_full = upcasts;
        for (size_t at = operation->reads; at < operation->writes; at++) {
            struct lifespan *span = operand(predictor, at);
            if (precision == HALF && !span->is_f32 && span->category == CATEGORY_ACTIVATION &&
                at == operation->reads)
                return 0; // it is in use already
            if (span->is_f32 && precision == (span->is_half ? FULL : HALF))
                read_cast_copy(predictor, operation, at);
            else
                span->needed = operation->time;
            // A norm's weights and statistics do not widen its result, and no scalar does.
            any_half |= span->is_half;
            any_full |= span->is_f32 && !span->is_half && span->bytes > 4 &&
                        (at == operation->reads || !strstr(operation->action, "_norm"));
        }
        casts |= precision == HALF;
        if (precision == FULL || (precision == AS_ITS_INPUTS && (any_full || !any_half)))
            continue;
        for (size_t at = operation->writes; at < operation->end; at++) {
            struct lifespan *span = operand(predictor, at);
            if (span->is_f32 && !span->is_half && span->born == operation->time &&
                span->category != CATEGORY_WEIGHT_GRADIENT) {
                span->is_half = true;
                span->bytes /= 2;
            }
        }
    }
    return casts ? peak_as_needed(predictor) : 0;
}

// ---- Freeing sooner, and the optimizer

double predict_release(struct predictor *predictor, const struct lifespan *example) {
    begin_trial(predictor);
    EACH(span, predictor->trial) {
        if (span->last_use >= 0 && span->source == example->source &&
            span->variable == example->variable)
            span->died = predictor->recorded->operations.items[span->last_use].time;
    }
    return trial_peak(predictor);
}

double predict_early_zero_grad(struct predictor *predictor) {
    const struct excerpt *recorded = predictor->recorded;
    begin_trial(predictor);
    struct lifespan *span = predictor->trial.items, *end = span + predictor->trial.count;
    EACH(step, recorded->operations) {
        for (; !step->module && span < end && span->born <= step->time; span++)
            if (span->category == CATEGORY_WEIGHT_GRADIENT &&
                span->last_use < step - recorded->operations.items)
                span->died = (int)size_min(span->died, step->time);
    }
    return trial_peak(predictor);
}

double predict_optimizer(struct predictor *predictor, double state_factor, double scratch_bytes) {
    int last_scratch = -1;
    begin_trial(predictor);
    EACH(span, predictor->trial) {
        if (span->category == CATEGORY_OPTIMIZER)
            span->bytes *= state_factor;
        if (span->category == CATEGORY_WORKSPACE && span->phase == PHASE_UPDATE) {
            span->bytes = span->born > last_scratch ? scratch_bytes : 0;
            last_scratch = span->died = span->born;
        }
    }
    return trial_peak(predictor);
}

double predict_floor(struct predictor *predictor) {
    begin_trial(predictor);
    EACH(operation, predictor->recorded->operations) {
        for (size_t at = operation->reads; at < operation->end; at++) {
            struct lifespan *span = operand(predictor, at);
            if (operation->phase != PHASE_BACKWARD)
                span->needed = operation->time;
            else if (is_saved(predictor, span))
                add_span(predictor, span->bytes, operation->time, operation->time);
        }
    }
    return peak_as_needed(predictor);
}

double category_peak(struct predictor *predictor, enum category category) {
    begin_trial(predictor);
    EACH(span, predictor->trial) {
        span->bytes *= span->category == category;
    }
    return trial_peak(predictor);
}

bool predictor_begin(struct predictor *predictor, struct trace_timeline *timeline,
                     const struct memory_use *memory) {
    struct excerpt *recorded = timeline->open.has_peak ? &timeline->open : &timeline->kept;
    // A trial adds at most a span for each operand, and one for each operation.
    size_t most_spans =
        recorded->spans.count + recorded->operands.count + recorded->operations.count;
    *predictor = (struct predictor){
        .recorded = recorded,
        .on_host = memory->is_host,
        .trial.items = calloc(most_spans + 1, sizeof(struct lifespan)),
        .calls = calloc(recorded->operations.count + 1, sizeof *predictor->calls),
        .levels = calloc((size_t)recorded->time + 2, sizeof *predictor->levels)};
    if (!predictor->trial.items || !predictor->calls || !predictor->levels)
        return false;
    begin_trial(predictor);
    EACH(span, predictor->trial) {
        span->bytes *= span->memory == memory;
        span->batched = span->category == CATEGORY_INPUT || span->category == CATEGORY_ACTIVATION ||
                        span->category == CATEGORY_GRADIENT ||
                        (span->category == CATEGORY_WORKSPACE && span->phase != PHASE_UPDATE);
    }
    EACH(operation, recorded->operations) {
        predictor->has_backward |=
            operation->phase == PHASE_BACKWARD && operation->reads < operation->writes;
        predictor->recomputes |= operation->phase == PHASE_RECOMPUTE;
    }
    predictor->batch = find_batch(predictor);
    find_batched(predictor);
    for (size_t i = 0; i < predictor->trial.count;
         i++) // every trial starts from what was found here
        recorded->spans.items[i] = predictor->trial.items[i];
    predictor->peak = trial_peak(predictor);
    while (predictor->levels[predictor->peak_time] < predictor->peak)
        predictor->peak_time++;
    return true;
}

void predictor_free(struct predictor *predictor) {
    free(predictor->trial.items);
    free(predictor->calls);
    free(predictor->levels);
}
