// A session's options, by key.
#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"
#include "execution/state.h"

enum option {
    // These can be given for one device.
    OPTION_THREADS,
    OPTION_POOL,
    OPTION_POOL_SIZE,
    // These, and those above, change plans.
    OPTION_POLICY,
    OPTION_BUDGET,
    OPTION_OVERHEAD,
    OPTION_DEVICES,
    OPTION_KERNELS,
    OPTION_CONVOLUTION,
    OPTION_FUSION,
    OPTION_SPLIT,
    OPTION_HOLD,
    OPTION_PRECISION,
    // These do not.
    OPTION_SEED,
    OPTION_LEARNING_RATE,
    OPTION_STEP,
    OPTION_TRACE,
    OPTION_TRACE_STEPS,
    OPTION_PROFILE,
    OPTION_POISON,
};

static const char *const option_names[] = {
    "threads", "pool",        "pool_size", "policy",      "budget",  "overhead",  "devices",
    "kernels", "convolution", "fusion",    "split",       "hold",    "precision", "seed",
    "lr",      "step",        "trace",     "trace_steps", "profile", "poison",    NULL};

static tly_status read_word(const char *text, const char *const *words, int *index) {
    int found = text_find_word(text, words);
    if (found < 0)
        return FAIL(TLY_INVALID, "unknown word '%.60s'; %s", text, text_suggest(text, words).text);
    *index = found;
    return TLY_OK;
}

static tly_status read_switch(const char *text, const char *off, const char *on, bool *value) {
    int index;
    TRY(read_word(text, (const char *const[]){off, on, NULL}, &index));
    *value = index;
    return TLY_OK;
}

static tly_status read_count(const char *text, int64_t least, int64_t most, int64_t *value) {
    int64_t count;
    if (!text_to_integer(text, &count) || count < least || count > most)
        return FAIL(TLY_INVALID, "'%.60s' is not a whole number from %lld to %lld", text,
                    (long long)least, (long long)most);
    *value = count;
    return TLY_OK;
}

static tly_status read_limit(const char *text, int64_t *bytes) {
    if (text_same_word(text, "none")) {
        *bytes = 0;
        return TLY_OK;
    }
    TRY(text_to_size(text, bytes));
    *bytes = size_max(*bytes, 1); // 0 would mean none
    return TLY_OK;
}

static tly_status read_pool_size(const char *text, int64_t *bytes) {
    double fraction;
    if (!text_to_number(text, &fraction) || fraction <= 0 || fraction > 1)
        return read_limit(text, bytes);
    *bytes = size_max(1, (int64_t)(fraction * (double)machine_memory_limit()));
    return TLY_OK;
}

static tly_status read_steps(const char *text, struct settings *settings) {
    char first[32] = "";
    size_t length = strcspn(text, "-");
    memcpy(first, text, (size_t)size_min((int64_t)length, sizeof first - 1));
    const char *last = text[length] ? text + length + 1 : first;
    settings->last_traced_step = TOO_LARGE;
    if (read_count(first, 0, TOO_LARGE, &settings->first_traced_step) != TLY_OK ||
        (*last && read_count(last, settings->first_traced_step, TOO_LARGE,
                             &settings->last_traced_step) != TLY_OK))
        return FAIL(TLY_INVALID,
                    "'%.60s' is not a step or a range of steps, such as 5, 1-3 or 100-", text);
    return TLY_OK;
}

static tly_status read_kernels(const char *text, struct processor *processor) {
    int set;
    TRY(read_word(text, instruction_set_names, &set));
    processor->set = (enum instruction_set)set;
    return instruction_set_runs_here(processor->set)
               ? TLY_OK
               : FAIL(TLY_INVALID, "this machine cannot run %s", text);
}

static tly_status set_for_devices(struct settings *settings, enum option option, int device,
                                  const char *text) {
    if (option == OPTION_THREADS) {
        int64_t threads;
        TRY(read_count(text, 1, MOST_THREADS, &threads));
        *(device == NONE ? &settings->threads : &settings->plan.device_threads[device]) =
            (int)threads;
        return TLY_OK;
    }
    for (int index = 0; index < MOST_DEVICES; index++) {
        struct pool_options *pool = &settings->pools[index];
        if (device == NONE || device == index)
            TRY(option == OPTION_POOL ? read_switch(text, "grow", "reserve", &pool->reserves)
                                      : read_pool_size(text, &pool->bytes));
    }
    return TLY_OK;
}

static tly_status set_option(tly_session *session, struct settings *settings, enum option option,
                             int device, const char *text) {
    struct plan_options *plan = &settings->plan;
    int64_t towers;
    switch (option) {
    case OPTION_POLICY:
        return read_word(text, policy_names, &plan->policy);
    case OPTION_BUDGET:
        return read_limit(text, &settings->budget);
    case OPTION_OVERHEAD:
        return text_to_size(text, &settings->overhead);
    case OPTION_DEVICES:
        TRY(read_count(text, 1, MOST_DEVICES, &towers));
        plan->towers = (int)towers;
        return TLY_OK;
    case OPTION_KERNELS:
        return read_kernels(text, &plan->processor);
    case OPTION_CONVOLUTION:
        return read_switch(text, "auto", "im2col", &plan->general_convolution);
    case OPTION_FUSION:
        return read_switch(text, "yes", "no", &plan->no_fusion);
    case OPTION_SPLIT:
        return read_switch(text, "yes", "no", &plan->no_split);
    case OPTION_HOLD:
        return read_switch(text, "needed", "all", &plan->holds_all);
    case OPTION_PRECISION:
        return read_switch(text, "f32", "bf16", &plan->bf16);
    case OPTION_SEED:
        return read_count(text, INT64_MIN, INT64_MAX, &settings->seed);
    case OPTION_LEARNING_RATE:
        return text_to_number(text, &settings->learning_rate) && settings->learning_rate >= 0
                   ? TLY_OK
                   : FAIL(TLY_INVALID, "'%.60s' is not a number from 0 up", text);
    case OPTION_STEP:
        TRY(read_count(text, 0, INT64_MAX / 2, &session->step));
        session->half_updated = session->moved_statistics = false; // resuming sets the step
        return TLY_OK;
    case OPTION_TRACE:
        return journal_open(&session->allocator.journal, text);
    case OPTION_TRACE_STEPS:
        return read_steps(text, settings);
    case OPTION_PROFILE:
        return read_switch(text, "no", "yes", &settings->profile);
    case OPTION_POISON:
        return read_switch(text, "no", "yes", &session->allocator.poison);
    default:
        return set_for_devices(settings, option, device, text);
    }
}

static tly_status set_metadata(tly_session *session, const char *key, const char *text) {
    json_t *value = json_string(text);
    if (value && json_object_set_new(session->metadata, key, value) == 0)
        return TLY_OK;
    return errno == ENOMEM ? OUT_OF_MEMORY()
                           : FAIL(TLY_INVALID, "metadata.%.60s: metadata must be UTF-8", key);
}

tly_status tly_session_set(tly_session *session, const char *key, const char *value) {
    static const char metadata_prefix[] = "metadata.";
    if (!session || !key || !value)
        return FAIL(TLY_INVALID, "setting an option takes a session, a key and a value");
    errno = 0;
    if (strncmp(key, metadata_prefix, sizeof metadata_prefix - 1) == 0)
        return set_metadata(session, key + sizeof metadata_prefix - 1, value);
    const char *name = key;
    int device = device_prefix(&name), option = text_find_word(name, option_names);
    if (option < 0)
        return FAIL(TLY_INVALID, "there is no option '%.60s'; %s", key,
                    text_suggest(name, option_names).text);
    if (device != NONE && option > OPTION_POOL_SIZE)
        return FAIL(TLY_INVALID, "%s is an option of the whole session, not of one device", name);

    struct settings settings = session->settings;
    tly_status status = set_option(session, &settings, (enum option)option, device, value);
    if (status != TLY_OK)
        return option == OPTION_TRACE ? status : FAIL(status, "%s: %s", key, tly_error());
    settings.plan.processor.threads = (int)size_max(1, settings.threads / settings.plan.towers);
    session->settings = settings;
    if (option < OPTION_SEED) {
        forget_plans(session);
        stop_threads(session);
    }
    return TLY_OK;
}
