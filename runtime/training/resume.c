#include "training/training.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"
#include "execution/session.h"
#include "formats/checkpoint.h"

// Settings are stored under their own names, as they would be typed. These are stored beside them.
// A difference in one of the first would lose the run's place in its data.
static const char *const must_match[] = {"data", "data_fingerprint", "images_per_step",
                                         "mask_classes", NULL};
static const char *const change_result[] = {"split", "rates", "pixel_range", "device_threads",
                                            NULL};

// The settings as they took effect, where another machine or another day would choose otherwise.
static struct settings effective_settings(const struct workload *work, const tly_session *session) {
    const struct session_settings *used = session_settings(session);
    const struct plan *plan = session_plan(session);
    struct settings settings = work->settings;
    // Ranks share the cores out, so their count of threads is not the run's.
    settings.session.all_devices.threads = work->ranks->count > 1 ? 0 : settings_threads(used);
    settings.session.kernels = (int)plan->options.processor.set;
    settings.session.towers = size_max(used->towers, 1);
    settings.session.policy = plan->options.policy;
    settings.session.convolution =
        plan->options.general_convolution ? CONVOLUTION_IM2COL : CONVOLUTION_AUTO;
    settings.session.seed = (int64_t)settings_seed(used);
    if (plan->fitted)
        settings.session.budget = used->budget;
    if (settings.bags == 1)
        settings.bags = 0;
    return settings;
}

// The parts of a plan that decide the order of its sums.
static struct short_text describe_split(const struct plan *plan) {
    struct short_text result = {"none"};
    uint64_t which = 0;
    for (const struct instruction *each = plan->instructions;
         each < plan->instructions + plan->instruction_count; each++)
        if (each->loop > SUBDIVISIONS)
            which = random_mix(which, (uint64_t)each->block);
    if (which)
        snprintf(result.text, sizeof result.text, "%" PRId64 " at a time (layers %08" PRIx32 ")",
                 plan->chunk_rows, (uint32_t)which);
    if (plan->bands > 1)
        snprintf(strchr(result.text, '\0'), sizeof result.text / 4, ", in %d bands", plan->bands);
    if (plan->small_workspaces)
        snprintf(strchr(result.text, '\0'), sizeof result.text / 4, ", with small workspaces");
    return result;
}

// What --device gave.
static struct short_text describe_device_threads(const struct plan *plan) {
    struct short_text result = {"the default"};
    for (int device = 0, length = 0; device < plan->device_count; device++)
        if (plan->options.device_threads[device]) // MOST_DEVICES of ten characters fit
            length += sprintf(result.text + length, "%s%s=%d", length ? "," : "",
                              device_names[device], plan->options.device_threads[device]);
    return result;
}

// What chose the held-out examples. Release 0.1.0 did not say, and its split goes on so.
static const char *describe_held_out(const struct order *order) {
    if (order->split.first_version)
        return NULL;
    return order->split.folds ? "fold" : order->split_summary.avoided_trained ? "history" : "seed";
}

static tly_status store_run(const struct workload *work, tly_session *session) {
    const struct plan *plan = session_plan(session);
    const struct dataset *dataset = work->data.sets[0];
    json_t *metadata = session_metadata(session);
    struct settings settings = effective_settings(work, session);
    TRY(weights_store_settings(&settings, STORED, metadata));
    TRY(metadata_set(metadata, "data_fingerprint",
                     name_format("%016" PRIx64, dataset->fingerprint).text));
    TRY(metadata_set(metadata, "split_by", describe_held_out(&work->data.loading.orders[0])));
    TRY(metadata_set(metadata, "data", dataset_describe(dataset).text));
    TRY(metadata_set(metadata, "images_per_step", text_of_integer(plan->graph->batch).text));
    TRY(metadata_set(metadata, "split", describe_split(plan).text));
    TRY(metadata_set(metadata, "device_threads", describe_device_threads(plan).text));
    TRY(metadata_take(metadata, "rates", printed_text(checkpoint_describe_rates, plan->graph)));
    return names_store(work, metadata);
}

// Refuses a difference in a key that `orders_data`, and warns of any other.
static tly_status compare(const struct workload *work, tly_session *session, const char *key,
                          bool orders_data) {
    const char *before = weights_stored_text(work, key);
    const char *now = json_string_value(json_object_get(session_metadata(session), key));
    before = before ? before : "not given";
    now = now ? now : "not given";
    if (strcmp(before, now) == 0)
        return TLY_OK;
    if (orders_data)
        return FAIL(TLY_INVALID,
                    "%s was trained on other data, or in another order: %s was %s, and is now "
                    "%s%s. --init starts a new run from its weights",
                    work->settings.resume, key, before, now,
                    strcmp(key, "data_fingerprint") == 0
                        ? ", so an image, a label or a file's name has changed"
                        : "");
    console_warn(work->console,
                 "%s was %s, and is now %s: the weights will differ from an unbroken run's", key,
                 before, now);
    if (strcmp(key, "split") == 0)
        console_note(
            work->console,
            "The split follows from --budget, --pool-size and --device: leave out the first two, "
            "which the checkpoint supplies, and repeat any --device.");
    return TLY_OK;
}

tly_status resume_record(const struct workload *work, tly_session *session) {
    TRY(store_run(work, session));
    if (!work->settings.resume)
        return TLY_OK;
    if (!weights_stored_text(work, "data")) {
        console_warn(work->console,
                     "%s does not say how it was trained, and may lack the optimizer's state, so "
                     "the weights may differ from an unbroken run's",
                     work->settings.resume);
        return TLY_OK;
    }
    for (const char *const *key = must_match; *key; key++)
        TRY(compare(work, session, *key, true));
    for (const struct setting *row = setting_table; row->uses; row++)
        if (row->uses & (ORDERS_DATA | CHANGES_RESULT))
            TRY(compare(work, session, row->name, row->uses & ORDERS_DATA));
    for (const char *const *key = change_result; *key; key++)
        if (weights_stored_text(work, *key))
            TRY(compare(work, session, *key, false));
    return TLY_OK;
}
