// Keeps the devices' pools within their sizes and the session's budget, or says what does not fit.

#include "base/error.h"
#include "base/machine.h"
#include "execution/state.h"

static int64_t total_limit(const tly_session *session) {
    const struct session_settings *settings = &session->settings;
    if (settings->budget)
        return settings->budget - settings->overhead;
    // The rest of the process, other sessions included, keeps what it has.
    int64_t others = machine_resident_bytes() - allocator_reserved_bytes(&session->allocator);
    return machine_memory_available() - size_max(others, settings->overhead);
}

struct plan_limits settings_limits(const struct session_settings *settings) {
    struct plan_limits limits = {.arena_bytes = settings->budget - settings->overhead};
    for (int device = 0; device < MOST_DEVICES; device++) {
        int64_t bytes = settings_of_device(settings, device).pool_bytes;
        limits.device_bytes[device] = bytes ? bytes : TOO_LARGE;
    }
    return limits;
}

struct plan_limits session_limits(const tly_session *session) {
    struct plan_limits limits = settings_limits(&session->settings);
    limits.arena_bytes = total_limit(session);
    limits.held = session->variables;
    limits.held_count = session->variable_count;
    return limits;
}

static bool reserves(struct device_settings device) {
    return device.pool == POOL_RESERVE && device.pool_bytes > 0;
}

// A pool keeps what it has, unless the budget needs that for another device.
static int64_t wanted_bytes(const tly_session *session, int device, int64_t needed, bool keep) {
    struct device_settings own = settings_of_device(&session->settings, device);
    int64_t has = session->allocator.devices[device].pool.bytes;
    if (reserves(own) && (needed > 0 || has > 0))
        return own.pool_bytes;
    return keep && (!own.pool_bytes || has <= own.pool_bytes) ? size_max(needed, has) : needed;
}

static int64_t wanted_total(const tly_session *session, const int64_t bytes[MOST_DEVICES],
                            bool keep) {
    int64_t total = 0;
    for (int device = 0; device < MOST_DEVICES; device++)
        total = size_add(total, wanted_bytes(session, device, bytes[device], keep));
    return total;
}

int64_t plan_pool_bytes(const struct session_settings *settings, const struct plan *plan) {
    int64_t total = 0;
    for (int device = 0; device < MOST_DEVICES; device++) {
        struct device_settings own = settings_of_device(settings, device);
        int64_t needed = plan->devices[device].arena_bytes;
        total = size_add(total, reserves(own) && needed > 0 ? own.pool_bytes : needed);
    }
    return total;
}

static tly_status check_pools(const tly_session *session, const int64_t bytes[MOST_DEVICES],
                              int64_t limit) {
    for (int device = 0; device < MOST_DEVICES; device++) {
        struct device_settings own = settings_of_device(&session->settings, device);
        if (own.pool == POOL_RESERVE && !own.pool_bytes && bytes[device] > 0)
            return FAIL(TLY_INVALID, "%s's pool is to reserve its share, but has no pool_size",
                        device_names[device]);
        if (own.pool_bytes && bytes[device] > own.pool_bytes)
            return FAIL(TLY_NO_MEMORY, "%s needs %lld bytes, and its pool has %lld",
                        device_names[device], (long long)bytes[device], (long long)own.pool_bytes);
    }
    int64_t total = wanted_total(session, bytes, false);
    if (total > limit)
        return FAIL(TLY_NO_MEMORY, "the pools need %lld bytes, and the limit leaves %lld",
                    (long long)total, (long long)size_max(limit, 0));
    return TLY_OK;
}

tly_status size_pools(tly_session *session, const int64_t bytes[MOST_DEVICES]) {
    struct allocator *allocator = &session->allocator;
    bool grows = wanted_total(session, bytes, true) > allocator_reserved_bytes(allocator);
    bool dry_run = allocator->journal.dry_run;
    int64_t limit =
        !dry_run && (grows || session->settings.budget) ? total_limit(session) : TOO_LARGE;
    if (!dry_run)
        TRY(check_pools(session, bytes, limit));
    bool keep = wanted_total(session, bytes, true) <= limit;
    for (int growing = 0; growing <= 1; growing++) // shrinking first keeps the sum within the limit
        for (int device = 0; device < MOST_DEVICES; device++) {
            int64_t wanted = wanted_bytes(session, device, bytes[device], keep);
            if ((wanted > allocator->devices[device].pool.bytes) == growing)
                TRY(allocator_resize(allocator, device, wanted, session->step,
                                     &session->processors[device]));
        }
    return TLY_OK;
}

tly_status refuse_plan(tly_session *session, const struct compiled_plan *compiled) {
    const struct plan *plan = compiled->plan;
    int device = plan->device_count - 1, where;
    while (device > NONE &&
           plan->devices[device].arena_bytes <= compiled->limits.device_bytes[device])
        device--;
    int64_t limit = device == NONE ? size_max(compiled->limits.arena_bytes, 0)
                                   : compiled->limits.device_bytes[device];
    int64_t need = device == NONE ? plan->arena_bytes : plan->devices[device].arena_bytes;

    struct peak_tensor first = plan_first_past(plan, device, limit, &where), largest[3];
    const struct instruction *instruction = &plan->instructions[where == NONE ? 0 : where];
    journal_write(&session->allocator.journal,
                  &(struct event){EVENT_REFUSED,
                                  .step = session->step + (plan->request.mode == TLY_TRAIN),
                                  .op = block_node(plan, instruction->block)->name,
                                  .phase = where == NONE ? PHASE_SETUP : instruction->phase,
                                  .tensor = {.name = first.name,
                                             .device = device_names[first.device],
                                             .rank = -1,
                                             .bytes = first.bytes,
                                             .offset = -1,
                                             .category = first.category,
                                             .why = first.why,
                                             .limit_bytes = limit}});

    error_set("%s (%lld bytes) does not fit: the tensors need %lld bytes and %s%s %lld; the "
              "largest at the peak:",
              first.name, (long long)first.bytes, (long long)need,
              device == NONE ? "the limit" : device_names[device],
              device == NONE ? " leaves" : "'s pool has", (long long)limit);
    for (int index = 0, count = plan_largest_at_peak(plan, largest, COUNT_OF(largest));
         index < count; index++)
        error_set("%s%s %s (%lld)", tly_error(), index ? "," : "", largest[index].name,
                  (long long)largest[index].bytes);
    return TLY_NO_MEMORY;
}
