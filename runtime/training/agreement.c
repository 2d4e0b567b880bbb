#include "training/training.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/random.h"

static tly_status agree_on_file(struct ranks *ranks, const char *what, const char *path) {
    uint64_t checksum = 0;
    int descriptor = -1;
    int64_t size = 0;
    if (path) {
        TRY(file_open(path, &descriptor, &size));
        tly_status status = file_checksum(descriptor, path, 0, size, &checksum);
        close(descriptor);
        TRY(status);
    }
    return ranks_agree(ranks, what, checksum);
}

tly_status agree_on_model(const struct workload *work) {
    if (work->ranks->count == 1)
        return TLY_OK;
    TRY(agree_on_file(work->ranks, "the model", work->model.graph->path));
    TRY(agree_on_file(work->ranks, "the weights that they start from", work->weights.name));
    for (const struct setting *row = setting_table; row->uses; row++) {
        if (!(row->uses & STORED) || strcmp(row->name, "threads") == 0)
            continue;
        struct short_text buffer, option;
        const char *text = setting_text(row, &work->settings, &buffer);
        snprintf(option.text, sizeof option.text, "--%s", row->name);
        TRY(ranks_agree(work->ranks, option.text, random_mix_text(0, text ? text : "")));
    }
    if (work->settings.mode == TLY_TRAIN && work->model.graph->subdivisions > 1)
        return FAIL(TLY_INVALID,
                    "%s: a batch in subdivisions cannot be shared among ranks; --batch N makes it "
                    "a true batch",
                    work->settings.model);
    return TLY_OK;
}

// Each plans for the smallest of the machines, and so all make the same plan.
tly_status agree_on_machine(struct ranks *ranks, struct scenario *scenario) {
    struct session_settings *session = &scenario->settings.session;
    if (ranks->count == 1)
        return TLY_OK;
    session->all_devices.threads = settings_threads(session);
    scenario->host.available_bytes /= size_max(scenario->settings.neighbours, 1);
    TRY(ranks_choose(ranks, size_min, &session->all_devices.threads));
    TRY(ranks_choose(ranks, size_min, &scenario->host.available_bytes));
    return ranks_choose(ranks, size_max, &scenario->host.resident_bytes);
}

tly_status agree_on_run(const struct workload *work, const struct plan *plan) {
    struct ranks *ranks = work->ranks;
    struct dataset *const *sets = work->data.sets;
    TRY(ranks_agree(ranks,
                    "the data: its fingerprint says that an image, a label or a file's name is not "
                    "the same",
                    sets[0]->fingerprint));
    TRY(ranks_agree(ranks, "the data to evaluate on", sets[1] ? sets[1]->fingerprint : 0));
    TRY(ranks_agree(ranks, "the number of steps", (uint64_t)workload_last_step(work)));
    TRY(ranks_agree(ranks, "their instruction sets; --kernels names one that all have",
                    plan->options.processor.set));
    uint64_t hash = (uint64_t)plan->chunk_rows;
    for (int index = 0; index < plan->instruction_count; index++)
        hash = random_mix(random_mix(hash, plan->instructions[index].kind),
                          (uint64_t)plan->instructions[index].block);
    return ranks_agree(ranks, "the plan", hash);
}
