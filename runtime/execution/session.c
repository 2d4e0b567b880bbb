// Opening and closing a session, its settings and its statistics.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "base/output.h"
#include "base/text.h"
#include "execution/state.h"

tly_status tly_session_open(const tly_graph *graph, tly_session **result) {
    if (!graph || !result)
        return FAIL(TLY_INVALID, "opening a session takes a graph and a place for the result");
    tly_session *session = calloc(1, sizeof *session);
    json_t *metadata = json_object();
    *result = NULL;
    if (!session || !metadata) {
        free(session);
        json_decref(metadata);
        return OUT_OF_MEMORY();
    }
    session->graph = graph;
    session->metadata = metadata;
    session->settings = settings_default(SESSION).session;
    *result = session;
    return TLY_OK;
}

static void shrink_pools_to_variables(tly_session *session) {
    for (int device = 0; device < MOST_DEVICES; device++)
        allocator_resize(&session->allocator, device,
                         session->allocator.devices[device].variable_bytes, session->step,
                         &session->processors[device]);
}

void session_release_arena(tly_session *session) {
    forget_plans(session);
    shrink_pools_to_variables(session);
}

void session_release_all(tly_session *session) {
    stop_threads(session);
    forget_plans(session);
    release_variables(session);
    shrink_pools_to_variables(session);
    session->step = 0;
    session->half_updated = session->moved_statistics = false;
}

void session_take_graph(tly_session *session, tly_graph *graph) {
    tly_graph_free(session->own_graph);
    session->graph = session->own_graph = graph;
    session->announced_nodes = (int)size_min(session->announced_nodes, graph->node_count);
    json_object_clear(session->metadata);
}

tly_status tly_session_close(tly_session *session) {
    if (!session)
        return TLY_OK;
    session_release_all(session);
    tly_status status = journal_close(&session->allocator.journal);
    hash_set_free(&session->provenance.trained);
    hash_set_free(&session->provenance.own_files);
    json_decref(session->metadata);
    tly_graph_free(session->own_graph);
    free(session->description);
    free(session);
    return status;
}

tly_status session_check_whole(const tly_session *session) {
    if (session->half_updated)
        return FAIL(TLY_FAILED, "step %lld failed after it had updated some of the weights",
                    (long long)session->step + 1);
    return TLY_OK;
}

struct divergence session_divergence(const tly_session *session) {
    return session->divergence;
}

bool session_moved_statistics(const tly_session *session) {
    return session->moved_statistics;
}

int computing_threads(const tly_graph *graph, const struct session_settings *settings) {
    struct plan_options options = settings_plan_options(settings);
    int devices = options.towers, threads = 0;
    for (tly_node node = 0; node < graph->node_count; node++)
        devices = (int)size_max(devices, graph->nodes[node]->device + 1);
    for (int device = 0; device < devices; device++)
        threads += device_processor(&options, device).threads;
    return threads;
}

const tly_graph *session_graph(const tly_session *session) {
    return session->graph;
}

struct provenance *session_provenance(tly_session *session) {
    return &session->provenance;
}

json_t *session_metadata(tly_session *session) {
    return session->metadata;
}

// ---- Settings ----

static void apply(tly_session *session, const struct session_settings *settings) {
    session->settings = *settings;
    session->allocator.poison = settings->poison;
}

void session_configure(tly_session *session, const struct session_settings *settings) {
    forget_plans(session);
    stop_threads(session);
    apply(session, settings);
}

const struct session_settings *session_settings(const tly_session *session) {
    return &session->settings;
}

static tly_status set_step(tly_session *session, const char *text) {
    int64_t step;
    if (!text_to_integer(text, &step) || step < 0 || step > INT64_MAX / 2)
        return FAIL(TLY_INVALID, "step: '%.60s' is not a whole number from 0 up", text);
    session->step = step;
    session->half_updated = session->moved_statistics = false; // resuming sets the step
    return TLY_OK;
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
    if (text_same_word(key, "step"))
        return set_step(session, value);
    if (text_same_word(key, "trace")) {
        TRY(output_check(value, OUTPUT_TRACE, session->settings.overwrite, NULL));
        return journal_open(&session->allocator.journal, value);
    }

    const struct setting *row;
    int device;
    TRY(setting_find(SESSION, key, &row, &device));
    struct settings settings = {.session = session->settings};
    if (setting_read(row, device, value, &settings) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: %s", key, tly_error());
    TRY(settings_check_kernels(&settings.session));
    if (row->uses & KEEPS_PLANS)
        apply(session, &settings.session);
    else
        session_configure(session, &settings.session);
    return TLY_OK;
}

// ---- Statistics ----

tly_status tly_session_statistic(const tly_session *session, const char *key, int64_t *value) {
    if (!session || !key || !value)
        return FAIL(TLY_INVALID, "a statistic takes a session, a key and a place for the value");
    static const struct plan no_plan;
    const struct plan *plan = session->last ? session->last->plan : &no_plan;
    const struct allocator *allocator = &session->allocator;
    int device = device_prefix(&key);
    const struct byte_count *tally =
        device == NONE ? &allocator->total : &allocator->devices[device].tally;
    int64_t reserved = device == NONE ? allocator_reserved_bytes(allocator)
                                      : allocator->devices[device].pool.bytes;
    enum { OF_DEVICES = 5 };
    const struct {
        const char *key;
        int64_t value;
    } statistics[] = {
        {"planned_peak_bytes",
         device == NONE ? plan->peak_bytes : plan->devices[device].peak_bytes},
        {"planned_arena_bytes",
         device == NONE ? plan->arena_bytes : plan->devices[device].arena_bytes},
        {"tensor_peak_bytes", tally->peak_bytes},
        {"in_use_bytes", tally->in_use_bytes},
        {"reserved_bytes", reserved},
        {"overhead_bytes", machine_resident_bytes() - reserved},
        {"planned_flops", size_of_double(plan->flops)},
        {"planned_recomputed_flops", size_of_double(plan->recomputed_flops)},
        {"smallest_budget_bytes",
         plan->smallest_arena_bytes ? plan->smallest_arena_bytes + session->settings.overhead : 0},
        {"parameters", graph_parameter_count(session->graph)},
        {"step", session->step},
        {"compilations", session->compilations},
        {"extensions", session->extensions},
        {"allocations", allocator->allocations},
        {"frees", allocator->frees},
    };
    const char *keys[COUNT_OF(statistics) + 1] = {0};
    for (size_t index = 0; index < (device == NONE ? COUNT_OF(statistics) : OF_DEVICES); index++)
        keys[index] = statistics[index].key;
    int found = text_find_word(key, keys);
    if (found < 0)
        return FAIL(TLY_INVALID, "there is no statistic '%.60s'; %s", key,
                    text_suggest(key, keys).text);
    *value = statistics[found].value;
    return TLY_OK;
}
