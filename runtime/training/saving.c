#include "training/saving.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/paths.h"
#include "execution/session.h"
#include "formats/checkpoint.h"

tly_status saving_check(const struct workload *work) {
    const struct settings *settings = &work->settings;
    if (same_file(settings->save, settings->resume) && !checkpoint_keeps_format(settings->resume))
        return FAIL(TLY_INVALID,
                    "%s would be written over in another format; give --save NAME.weights for "
                    "Darknet's, or --save NAME.safetensors",
                    settings->resume);
    if (!settings->save && !work->borrowed)
        console_note(work->console, "No --save: nothing will be kept.");
    if (!settings->save || !ranks_is_first(work->ranks))
        return TLY_OK;
    if (settings->resume && !settings->save_every)
        console_note(work->console, "No --save-every: %s is written at the end, or on Ctrl-C.",
                     settings->save);
    if (names_darknet_weights(settings->save))
        console_note(
            work->console,
            "%s will not hold the optimizer's state: only a .safetensors file resumes exactly.",
            settings->save);
    return checkpoint_try_path(settings->save, work->model.graph);
}

struct saving saving_for(const struct workload *work, tly_session *session) {
    return (struct saving){work, session, .step = -1, .reservation = -1};
}

// The tensors, and a little more than their header.
static int64_t checkpoint_bytes(const struct saving *saving) {
    const struct model *model = &saving->work->model;
    enum { BYTES_PER_NAME = 256 };
    const struct plan *plan = session_plan(saving->session);
    int64_t bytes = 4 * KIB + BYTES_PER_NAME * (model->graph->node_count + model->class_name_count);
    for (int index = 0; index < plan->variable_count; index++)
        if (plan->variables[index].role == ROLE_WEIGHT ||
            !names_darknet_weights(saving->work->settings.save))
            bytes += plan->variables[index].bytes + BYTES_PER_NAME;
    return bytes;
}

tly_status saving_reserve(struct saving *saving) {
    const char *path = saving->work->settings.save;
    if (!path || !ranks_is_first(saving->work->ranks))
        return TLY_OK;
    int64_t bytes = checkpoint_bytes(saving);
    tly_status status = atomic_file_reserve(path, bytes, &saving->reservation);
    return status == TLY_OK ? TLY_OK
                            : FAIL(status, "%s. Saving takes %s, beside any file that it replaces",
                                   tly_error(), text_of_bytes(bytes).text);
}

void saving_release(struct saving *saving) {
    if (saving->work && saving->reservation >= 0)
        close(saving->reservation);
    saving->reservation = -1;
}

tly_status saving_write(struct saving *saving, int64_t step) {
    const char *path = saving->work->settings.save;
    if (!path || saving->step == step || !ranks_is_first(saving->work->ranks))
        return TLY_OK;
    saving_release(saving);
    tly_status status = tly_session_save(saving->session, path);
    saving->failed = status != TLY_OK;
    if (status == TLY_OK)
        saving->step = step;
    return status;
}

static bool holds_another_run(const struct saving *saving) {
    const struct settings *settings = &saving->work->settings;
    struct stat file;
    return saving->step < 0 && !same_file(settings->save, settings->resume) &&
           stat(settings->save, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > 0;
}

static tly_status write_beside(struct saving *saving, int64_t step, bool inexact) {
    const char *path = saving->work->settings.save, *name = basename(path);
    char beside[PATH_MAX + 16];
    snprintf(beside, sizeof beside, "%.*srescued-%s", (int)(name - path), path, name);
    saving_release(saving);
    TRY(tly_session_save(saving->session, beside));
    console_note(saving->work->console, "Saved step %" PRId64 " to %s%s, and left %s as it was.",
                 step, beside, inexact ? ", with running statistics from part of the next" : "",
                 path);
    return TLY_OK;
}

void saving_rescue(struct saving *saving, int64_t step) {
    if (!saving->work->settings.save || saving->failed || saving->step == step ||
        !ranks_is_first(saving->work->ranks))
        return;
    // What failed on another rank may have been these weights.
    bool inexact = session_moved_statistics(saving->session);
    tly_status status = inexact || holds_another_run(saving) || saving->work->ranks->another_failed
                            ? write_beside(saving, step, inexact)
                            : saving_write(saving, step);
    if (status != TLY_OK)
        console_note(saving->work->console, "%s", tly_error());
}

void saving_note(const struct saving *saving) {
    if (saving->step >= 0)
        console_note(saving->work->console, "Saved step %" PRId64 " to %s.", saving->step,
                     saving->work->settings.save);
}
