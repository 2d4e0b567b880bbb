#include "trace/advice/predict.h"

#include <math.h>
#include <stdio.h>

#include "base/arithmetic.h"

struct trial_span {
    double bytes;
    int born, died;
    int needed; // the last time that an operation uses it, after the change

    bool is_half;            // autocast makes it bfloat16
    struct trial_span *cast; // its newest cast copy, or a copy's predecessor
    const struct module *cast_by;

    struct checkpointed_call *call; // that makes it
    int replayed_until;             // the last time that this call's backward step reads it, or 0
};

struct checkpointed_call {
    const struct module *module;
    const struct timed_operation *first, *last;
    int replay, end; // the first and last time that its backward step reads what it saved
};

#define EACH_OPERATION(operation, stretch)                                      \
    for (const struct timed_operation *operation = (stretch)->operations.items; \
         operation < (stretch)->operations.items + (stretch)->operations.count; operation++)

static struct lifespan *recorded_operand(const struct predictor *predictor, size_t at) {
    return &predictor->recorded->spans.items[predictor->recorded->operands.items[at]];
}

static struct trial_span *operand(const struct predictor *predictor, size_t at) {
    return &predictor->spans[predictor->recorded->operands.items[at]];
}

static bool is_among(const char *action, const char *names) {
    size_t length = strlen(action);
    for (const char *at = names; length && (at = strstr(at, action)); at++)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static struct trial_span *add_span(struct predictor *predictor, double bytes, int born, int died) {
    predictor->spans[predictor->count] = (struct trial_span){bytes, born, died, .needed = born};
    return &predictor->spans[predictor->count++];
}

// Returns the number of recorded spans, which come first and in their own order.
static size_t begin_trial(struct predictor *predictor) {
    const struct lifespan *spans = predictor->recorded->spans.items;
    predictor->count = 0;
    for (size_t i = 0; i < predictor->recorded->spans.count; i++)
        add_span(predictor, spans[i].bytes, spans[i].born, spans[i].died);
    return predictor->count;
}

// Of the spans from `first` on, which are all born between the two times. It leaves the bytes that
// are alive at each time in `levels`.
static double peak_between(struct predictor *predictor, size_t first, int begin, int end) {
    double *levels = predictor->levels, peak = 0, level = 0;
    memset(levels + begin, 0, (size_t)(end - begin + 2) * sizeof *levels);
    for (const struct trial_span *span = predictor->spans + first;
         span < predictor->spans + predictor->count; span++) {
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
    return !span->held && span->category == CATEGORY_ACTIVATION &&
           predictor->recorded->operations.items[span->last_use].phase == PHASE_BACKWARD;
}

static double peak_as_needed(struct predictor *predictor) {
    for (size_t i = 0; i < predictor->recorded->spans.count; i++) {
        struct trial_span *span = &predictor->spans[i];
        if (is_saved(predictor, &predictor->recorded->spans.items[i]) || span->needed > span->died)
            span->died = span->needed;
    }
    return trial_peak(predictor);
}

// ---- The batch

// The first result that a module makes from an input has a row for each example.
static int64_t find_batch(const struct predictor *predictor) {
    EACH_OPERATION(operation, predictor->recorded)
    for (size_t at = operation->reads; at < operation->writes && operation->writes < operation->end;
         at++) {
        const struct lifespan *read = recorded_operand(predictor, at),
                              *result = recorded_operand(predictor, operation->writes);
        if (read->category == CATEGORY_INPUT && result->category == CATEGORY_ACTIVATION &&
            result->rows > 0)
            return read->rows > 0 ? size_min(read->rows, result->rows) : result->rows;
    }
    return 0;
}

// Going forward, what is made from weights alone does not follow the batch. Going backward, neither
// does what is only copied or added into a weight's gradient.
static void find_batched(struct predictor *predictor) {
    const struct stretch *recorded = predictor->recorded;
    EACH_OPERATION(operation, recorded) {
        bool batched = false;
        for (size_t at = operation->reads; at < operation->writes; at++)
            batched |= recorded_operand(predictor, at)->batched;
        for (size_t at = operation->writes; at < operation->end; at++) {
            struct lifespan *result = recorded_operand(predictor, at);
            if (result->category == CATEGORY_ACTIVATION)
                result->batched = batched || (operation->reads == operation->writes &&
                                              result->rows == predictor->batch);
        }
    }
    for (size_t i = recorded->operations.count; i--;) {
        const struct timed_operation *operation = &recorded->operations.items[i];
        if (operation->writes < operation->end &&
            !recorded_operand(predictor, operation->writes)->batched &&
            is_among(operation->action, " add add_ clone copy_ _to_copy "))
            for (size_t at = operation->reads; at < operation->writes; at++)
                if (recorded_operand(predictor, at)->category == CATEGORY_GRADIENT)
                    recorded_operand(predictor, at)->batched = false;
    }
}

// An input with more rows than the batch, which is never freed, is the whole data set.
static bool is_data_set(const struct predictor *predictor, const struct lifespan *span) {
    return span->category == CATEGORY_INPUT && predictor->batch && span->rows > predictor->batch &&
           span->died > predictor->recorded->time;
}

double predict_batch(struct predictor *predictor, double factor) {
    for (size_t i = begin_trial(predictor); i--;) {
        const struct lifespan *span = &predictor->recorded->spans.items[i];
        if (span->batched && !is_data_set(predictor, span))
            predictor->spans[i].bytes *= factor;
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
    size_t first_copy = predictor->count;
    int last_saved = 0; // PyTorch stops a replay as soon as it has all that was saved
    for (size_t at = call->first->reads; at < call->last->end; at++) {
        struct trial_span *span = operand(predictor, at);
        if (span->call != call)
            span->needed = (int)size_max(span->needed, call->end);
        else if (span->replayed_until)
            last_saved = (int)size_max(last_saved, span->born);
    }
    for (size_t at = call->first->reads; at < call->last->end; at++) {
        struct trial_span *span = operand(predictor, at);
        if (span->call != call || span->born > last_saved || span->cast)
            continue;
        span->cast = add_span(predictor, span->bytes, span->born,
                              span->replayed_until ? last_saved : span->died);
        span->cast->replayed_until = span->replayed_until;
    }
    double replay_peak = peak_between(predictor, first_copy, call->first->time, last_saved);
    for (struct trial_span *copy = predictor->spans + first_copy;
         copy < predictor->spans + predictor->count; copy++) {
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
    EACH_OPERATION(operation, predictor->recorded) {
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
            struct trial_span *span = operand(predictor, at);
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

enum precision { AS_ITS_INPUTS, HALF, FULL };

// After PyTorch's lists, by the operators that the listed functions come down to.
static enum precision precision_of(const struct timed_operation *operation, bool on_host) {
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
    struct trial_span *span = operand(predictor, at), *copy = span->cast;
    const struct lifespan *recorded = recorded_operand(predictor, at);
    for (int tries = 0; copy && copy->cast_by != operation->module; tries++)
        copy = tries < 8 ? copy->cast : NULL;
    if (copy && operation->phase == PHASE_BACKWARD) {
        copy->died = operation->time;
        return;
    }
    double share =
        is_data_set(predictor, recorded) ? (double)predictor->batch / (double)recorded->rows : 1;
    copy = add_span(predictor, share * span->bytes * (span->is_half ? 2 : 0.5), operation->time,
                    operation->time);
    copy->cast_by = operation->module;
    copy->cast = span->cast;
    span->cast = copy;
    span->needed = operation->time;
}

double predict_autocast(struct predictor *predictor) {
    bool on_host = predictor->on_host, casts = false;
    begin_trial(predictor);
    EACH_OPERATION(operation, predictor->recorded) {
        bool upcasts = operation->module && operation->module->upcasts &&
                       is_among(operation->action, " mul bmm clone ");
        enum precision precision = upcasts ? AS_ITS_INPUTS : precision_of(operation, on_host);
        bool any_half = false, any_full = upcasts;
        for (size_t at = operation->reads; at < operation->writes; at++) {
            struct trial_span *span = operand(predictor, at);
            const struct lifespan *recorded = recorded_operand(predictor, at);
            if (precision == HALF && !recorded->is_f32 &&
                recorded->category == CATEGORY_ACTIVATION && at == operation->reads)
                return 0; // it is in use already
            if (recorded->is_f32 && precision == (span->is_half ? FULL : HALF))
                read_cast_copy(predictor, operation, at);
            else
                span->needed = operation->time;
            // A norm's weights and statistics do not widen its result, and no scalar does.
            any_half |= span->is_half;
            any_full |= recorded->is_f32 && !span->is_half && recorded->bytes > 4 &&
                        (at == operation->reads || !strstr(operation->action, "_norm"));
        }
        casts |= precision == HALF;
        if (precision == FULL || (precision == AS_ITS_INPUTS && (any_full || !any_half)))
            continue;
        for (size_t at = operation->writes; at < operation->end; at++) {
            struct trial_span *span = operand(predictor, at);
            const struct lifespan *recorded = recorded_operand(predictor, at);
            if (!recorded->is_f32 || span->born != operation->time ||
                recorded->category == CATEGORY_WEIGHT_GRADIENT)
                continue;
            span->is_half = true;
            span->bytes = recorded->bytes / 2;
        }
    }
    return casts ? peak_as_needed(predictor) : 0;
}

// ---- Freeing sooner, and the optimizer

double predict_release(struct predictor *predictor, const struct lifespan *example) {
    const struct stretch *recorded = predictor->recorded;
    for (size_t i = begin_trial(predictor); i--;) {
        const struct lifespan *span = &recorded->spans.items[i];
        if (span->last_use >= 0 && span->source == example->source &&
            span->variable == example->variable)
            predictor->spans[i].died = recorded->operations.items[span->last_use].time;
    }
    return trial_peak(predictor);
}

double predict_early_zero_grad(struct predictor *predictor) {
    const struct stretch *recorded = predictor->recorded;
    size_t next = 0, count = begin_trial(predictor);
    EACH_OPERATION(operation, recorded)
    for (; !operation->module && next < count && predictor->spans[next].born <= operation->time;
         next++) {
        const struct lifespan *span = &recorded->spans.items[next];
        if (span->category == CATEGORY_WEIGHT_GRADIENT &&
            span->last_use < operation - recorded->operations.items)
            predictor->spans[next].died = (int)size_min(span->died, operation->time);
    }
    return trial_peak(predictor);
}

double predict_optimizer(struct predictor *predictor, double state_factor, double scratch_bytes) {
    size_t count = begin_trial(predictor);
    int last_scratch = -1;
    for (size_t i = 0; i < count; i++) {
        const struct lifespan *span = &predictor->recorded->spans.items[i];
        if (span->category == CATEGORY_OPTIMIZER)
            predictor->spans[i].bytes *= state_factor;
        if (span->category == CATEGORY_WORKSPACE && span->phase == PHASE_UPDATE) {
            predictor->spans[i] = (struct trial_span){span->born > last_scratch ? scratch_bytes : 0,
                                                      span->born, span->born, .needed = 0};
            last_scratch = span->born;
        }
    }
    return trial_peak(predictor);
}

double predict_floor(struct predictor *predictor) {
    begin_trial(predictor);
    EACH_OPERATION(operation, predictor->recorded)
    for (size_t at = operation->reads; at < operation->end; at++) {
        struct trial_span *span = operand(predictor, at);
        if (operation->phase != PHASE_BACKWARD)
            span->needed = operation->time;
        else if (is_saved(predictor, recorded_operand(predictor, at)))
            add_span(predictor, span->bytes, operation->time, operation->time);
    }
    return peak_as_needed(predictor);
}

double category_peak(struct predictor *predictor, enum category category) {
    for (size_t i = begin_trial(predictor); i--;)
        predictor->spans[i].bytes *= predictor->recorded->spans.items[i].category == category;
    return trial_peak(predictor);
}

bool predictor_begin(struct predictor *predictor, struct timeline *timeline,
                     const struct memory_use *memory) {
    struct stretch *recorded = timeline->open.has_peak ? &timeline->open : &timeline->kept;
    // A trial adds at most a span for each operand, and one for each operation.
    size_t most_spans =
        recorded->spans.count + recorded->operands.count + recorded->operations.count;
    *predictor = (struct predictor){
        .recorded = recorded,
        .on_host = memory->is_host,
        .spans = calloc(most_spans + 1, sizeof *predictor->spans),
        .calls = calloc(recorded->operations.count + 1, sizeof *predictor->calls),
        .levels = calloc((size_t)recorded->time + 2, sizeof *predictor->levels)};
    if (!predictor->spans || !predictor->calls || !predictor->levels)
        return false;
    for (size_t i = 0; i < recorded->spans.count; i++) {
        struct lifespan *span = &recorded->spans.items[i];
        span->bytes *= span->memory == memory;
        span->batched = span->category == CATEGORY_INPUT || span->category == CATEGORY_ACTIVATION ||
                        span->category == CATEGORY_GRADIENT ||
                        (span->category == CATEGORY_WORKSPACE && span->phase != PHASE_UPDATE);
    }
    EACH_OPERATION(operation, recorded) {
        predictor->has_backward |=
            operation->phase == PHASE_BACKWARD && operation->reads < operation->writes;
        predictor->recomputes |= operation->phase == PHASE_RECOMPUTE;
    }
    predictor->batch = find_batch(predictor);
    find_batched(predictor);
    predictor->peak = predict_batch(predictor, 1);
    while (predictor->levels[predictor->peak_time] < predictor->peak)
        predictor->peak_time++;
    return true;
}

void predictor_free(struct predictor *predictor) {
    free(predictor->spans);
    free(predictor->calls);
    free(predictor->levels);
}
