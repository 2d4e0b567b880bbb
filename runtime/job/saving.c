#include "job/saving.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/paths.h"
#include "formats/checkpoint.h"

struct saving saving_for(const struct job *job) {
    return (struct saving){job, .step = -1, .room = -1};
}

tly_status saving_try_path(const struct saving *saving) {
    const struct options *options = &saving->job->options;
    if (!job_leads(saving->job))
        return TLY_OK;
    if (!options->save) {
        job_note(saving->job, "No --save: nothing will be kept.");
        return TLY_OK;
    }
    if (options->resume && !options->save_every)
        job_note(saving->job, "No --save-every: %s is written at the end, or on Ctrl-C.",
                 options->save);
    if (names_darknet_weights(options->save))
        job_note(
            saving->job,
            "%s will not hold the optimizer's state: only a .safetensors file resumes exactly.",
            options->save);
    return checkpoint_try_path(options->save, saving->job->graph);
}

// The tensors, and a little more than their header.
static int64_t checkpoint_bytes(const struct job *job) {
    enum { BYTES_PER_NAME = 256 };
    const struct plan *plan = session_plan(job->session);
    int64_t bytes = 4 * KIB + BYTES_PER_NAME * (job->graph->node_count + job->class_name_count);
    for (int index = 0; index < plan->variable_count; index++)
        if (plan->variables[index].role == ROLE_WEIGHT || !names_darknet_weights(job->options.save))
            bytes += plan->variables[index].bytes + BYTES_PER_NAME;
    return bytes;
}

tly_status saving_reserve(struct saving *saving) {
    const char *path = saving->job->options.save;
    if (!path || !job_leads(saving->job))
        return TLY_OK;
    int64_t bytes = checkpoint_bytes(saving->job);
    tly_status status = atomic_file_reserve(path, bytes, &saving->room);
    return status == TLY_OK ? TLY_OK
                            : FAIL(status, "%s. Saving takes %s, beside any file that it replaces",
                                   tly_error(), text_of_bytes(bytes).text);
}

void saving_release(struct saving *saving) {
    if (saving->room >= 0)
        close(saving->room);
    saving->room = -1;
}

tly_status saving_write(struct saving *saving, int64_t step) {
    const char *path = saving->job->options.save;
    if (!path || saving->step == step || !job_leads(saving->job))
        return TLY_OK;
    saving_release(saving);
    tly_status status = tly_session_save(saving->job->session, path);
    saving->failed = status != TLY_OK;
    if (status == TLY_OK)
        saving->step = step;
    return status;
}

static bool holds_another_run(const struct saving *saving) {
    const struct options *options = &saving->job->options;
    struct stat file;
    return saving->step < 0 && !same_file(options->save, options->resume) &&
           stat(options->save, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > 0;
}

static tly_status write_beside(struct saving *saving, int64_t step, bool inexact) {
    const char *path = saving->job->options.save, *name = basename(path);
    char beside[PATH_MAX + 16];
    snprintf(beside, sizeof beside, "%.*srescued-%s", (int)(name - path), path, name);
    saving_release(saving);
    TRY(tly_session_save(saving->job->session, beside));
    job_note(saving->job, "Saved step %" PRId64 " to %s%s, and left %s as it was.", step, beside,
             inexact ? ", with running statistics from part of the next" : "", path);
    return TLY_OK;
}

void saving_rescue(struct saving *saving, int64_t step) {
    if (!saving->job->options.save || saving->failed || saving->step == step ||
        !job_leads(saving->job))
        return;
    // What failed on another rank may have been these weights.
    bool inexact = session_moved_statistics(saving->job->session);
    tly_status status = inexact || holds_another_run(saving) || saving->job->ranks->another_failed
                            ? write_beside(saving, step, inexact)
                            : saving_write(saving, step);
    if (status != TLY_OK)
        job_note(saving->job, "%s", tly_error());
}

void saving_note(const struct saving *saving) {
    if (saving->step >= 0)
        job_note(saving->job, "Saved step %" PRId64 " to %s.", saving->step,
                 saving->job->options.save);
}
