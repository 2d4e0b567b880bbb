#include "job/resume.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"
#include "formats/checkpoint.h"

// Options are stored under their own names, as they would be typed. These are stored beside them.
// A difference in one of the first would lose the run's place in its data.
static const char *const must_match[] = {"data", "data_fingerprint", "images_per_step",
                                         "mask_classes", NULL};
static const char *const change_bits[] = {"split", "rates", "device_threads", NULL};
// Which examples --validation sets aside.
static const char *const fix_validation[] = {"validation",       "seed", "group", "data",
                                             "data_fingerprint", NULL};

static const char *stored_text(const json_t *metadata, const char *key) {
    return json_string_value(json_object_get(metadata, key));
}

tly_status resume_recall(struct options *options, json_t **stored) {
    TRY(checkpoint_metadata(options->resume, stored));
    const char *own_kernels = options->kernels;
    for (const struct job_option *each = job_options; each->uses; each++) {
        const char *text = each->uses & KEPT ? stored_text(*stored, each->row.name) : NULL;
        struct short_text room;
        if (text && !option_text(&each->row, options, &room) &&
            option_read(&each->row, text, options) != TLY_OK)
            return FAIL(TLY_INVALID, "%s: %s: %s", options->resume, each->row.name, tly_error());
    }
    if (options->kernels && !instruction_set_runs_here((enum instruction_set)text_find_word(
                                options->kernels, instruction_set_names)))
        options->kernels = own_kernels;
    return TLY_OK;
}

// The options as they took effect, where another machine or another day would choose otherwise.
static struct options effective_options(const struct job *job, const struct plan *plan) {
    struct options options = job->options;
    options.threads = job->ranks->count > 1 ? 0 : job_threads(job); // ranks share the cores out
    options.kernels = instruction_set_names[plan->options.processor.set];
    options.devices = size_max(options.devices, 1);
    options.policy = policy_names[plan->options.policy];
    options.convolution = plan->options.general_convolution ? "im2col" : "auto";
    options.bags = options.bags > 1 ? options.bags : 0;
    options.seed = size_max(options.seed, 0);
    if (plan->fitted)
        options.budget = job->footprint.limit_bytes;
    return options;
}

// What of a plan decides the order of its sums.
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

static tly_status store(json_t *metadata, const char *key, const char *text) {
    if (!text) {
        json_object_del(metadata, key);
        return TLY_OK;
    }
    return json_object_set_new(metadata, key, json_name(text)) == 0 ? TLY_OK : OUT_OF_MEMORY();
}

static tly_status store_rates(const tly_graph *graph, json_t *metadata) {
    char *text = checkpoint_rates_text(graph);
    tly_status status = text ? store(metadata, "rates", text) : OUT_OF_MEMORY();
    free(text);
    return status;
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

static tly_status store_run(const struct job *job, json_t *metadata) {
    const struct plan *plan = session_plan(job->session);
    struct options options = effective_options(job, plan);
    struct short_text room;
    for (const struct job_option *each = job_options; each->uses; each++)
        if (each->uses & KEPT)
            TRY(store(metadata, each->row.name, option_text(&each->row, &options, &room)));
    snprintf(room.text, sizeof room.text, "%016" PRIx64, job->datasets[0]->fingerprint);
    TRY(store(metadata, "data_fingerprint", room.text));
    TRY(store(metadata, "data", dataset_describe(job->datasets[0]).text));
    TRY(store(metadata, "images_per_step", text_of_integer(job->graph->batch).text));
    TRY(store(metadata, "split", describe_split(plan).text));
    TRY(store(metadata, "device_threads", describe_device_threads(plan).text));
    TRY(store_rates(job->graph, metadata));
    return job_store_classes(job, metadata);
}

struct difference {
    const char *before, *now;
};

static bool differs(const json_t *stored, const json_t *metadata, const char *key,
                    struct difference *difference) {
    const char *before = stored_text(stored, key), *now = stored_text(metadata, key);
    *difference = (struct difference){before ? before : "not given", now ? now : "not given"};
    return strcmp(difference->before, difference->now) != 0;
}

static void warn_of_bits(const struct job *job, const json_t *stored, const json_t *metadata,
                         const char *key) {
    struct difference difference;
    if (differs(stored, metadata, key, &difference))
        job_warn(job, "%s was %s, and is now %s: the bits will differ from an unbroken run's", key,
                 difference.before, difference.now);
}

static tly_status check_same(const char *path, const json_t *stored, const json_t *metadata,
                             const char *key) {
    struct difference difference;
    if (!differs(stored, metadata, key, &difference))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%s was trained on other data, or in another order: %s was %s, and is now "
                "%s%s. --init starts a new run from its weights",
                path, key, difference.before, difference.now,
                strcmp(key, "data_fingerprint") == 0
                    ? ", so an image, a label or a file's name has changed"
                    : "");
}

static tly_status compare_runs(const struct job *job, const json_t *stored,
                               const json_t *metadata) {
    const char *path = job->options.resume;
    struct difference difference;
    if (!stored_text(stored, "data")) {
        job_warn(job,
                 "%s does not say how it was trained, and may lack the optimizer's state, so "
                 "the bits may differ",
                 path);
        return TLY_OK;
    }
    for (const char *const *key = must_match; *key; key++)
        TRY(check_same(path, stored, metadata, *key));
    for (const struct job_option *each = job_options; each->uses; each++) {
        if (each->uses & ORDERS)
            TRY(check_same(path, stored, metadata, each->row.name));
        if (each->uses & ROUNDS)
            warn_of_bits(job, stored, metadata, each->row.name);
    }
    for (const char *const *key = change_bits; *key; key++)
        if (stored_text(stored, *key))
            warn_of_bits(job, stored, metadata, *key);
    if (differs(stored, metadata, "split", &difference))
        job_note(
            job,
            "The split follows from --budget, --pool-size and --device: leave out the first two, "
            "which the checkpoint supplies, and repeat any --device.");
    return TLY_OK;
}

tly_status resume_record(const struct job *job, const json_t *stored) {
    json_t *metadata = session_metadata(job->session);
    TRY(store_run(job, metadata));
    return stored ? compare_runs(job, stored, metadata) : TLY_OK;
}

tly_status resume_compare_split(const struct job *job) {
    json_t *stored, *metadata = session_metadata(job->session);
    TRY(store_run(job, metadata));
    TRY(checkpoint_metadata(job->options.weights, &stored));
    struct difference difference;
    const char *const *key = fix_validation;
    while (*key && !differs(stored, metadata, *key, &difference))
        key++;
    if (*key && stored_text(stored, "data"))
        job_warn(job,
                 "in training %s was %s, and is now %s: these are not the examples that were "
                 "set aside, and may have been trained on",
                 *key, difference.before, difference.now);
    json_decref(stored);
    return TLY_OK;
}
