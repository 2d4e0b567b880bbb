#include "training/training.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/file.h"
#include "base/machine.h"
#include "execution/session.h"
#include "formats/checkpoint.h"

static void find_free_name(struct workload *work) {
    static const char *const endings[] = {".best", ".fold-1", ""};
    const char *model = basename(work->settings.model), *dot = strrchr(model, '.');
    int length = (int)(dot ? (size_t)(dot - model) : strlen(model));
    for (int number = 1, taken = 1; taken; number++) {
        taken = 0;
        for (size_t index = 0; index < COUNT_OF(endings); index++) {
            work->own_save =
                name_format("%.*s.run-%d%s.safetensors", length, model, number, endings[index]);
            taken += lstat(work->own_save.text, &(struct stat){0}) == 0;
        }
    }
}

tly_status saving_choose_name(struct workload *work) {
    struct settings *settings = &work->settings;
    if (settings->no_save && (settings->save || settings->save_every))
        return FAIL(TLY_INVALID, "give --no-save or --save%s, not both",
                    settings->save ? "" : "-every");
    if (settings->no_save || settings->save)
        return TLY_OK;
    settings->save = settings->resume;
    if (!settings->save && !work->borrowed && !dataset_is_synthetic(settings->data)) {
        find_free_name(work);
        settings->save = work->own_save.text;
    }
    return settings->save_every && !settings->save
               ? FAIL(TLY_INVALID, "--save-every needs --save FILE")
               : TLY_OK;
}

static bool saves(const struct workload *work) {
    return work->settings.save && ranks_is_first(work->ranks);
}

static bool has_own_name(const struct workload *work) {
    return work->settings.save == work->own_save.text && saves(work);
}

void saving_claim_name(struct workload *work) {
    if (!has_own_name(work))
        return;
    int file;
    do {
        find_free_name(work);
        file = open(work->own_save.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (file < 0 && errno == EEXIST);
    if (file >= 0) // any other failure shows when the run reserves its disk space
        close(file);
    console_note(work->console, "No --save: saving to %s.", work->own_save.text);
}

tly_status saving_check(const struct workload *work) {
    const struct settings *settings = &work->settings;
    if (same_file(settings->save, settings->resume) && !checkpoint_keeps_format(settings->resume))
        return FAIL(TLY_INVALID,
                    "%s would be written over in another format; give --save NAME.weights for "
                    "Darknet's, or --save NAME.safetensors",
                    settings->resume);
    if (!saves(work))
        return TLY_OK;
    if (names_darknet_weights(settings->save))
        console_note(
            work->console,
            "%s will not hold the optimizer's state: only a .safetensors file resumes exactly.",
            settings->save);
    tly_status status = checkpoint_try_path(settings->save, work->model.graph);
    return status == TLY_FAILED && has_own_name(work)
               ? FAIL(status, "%s; give --save FILE, or --no-save", tly_error())
               : status;
}

struct saving saving_for(const struct workload *work, tly_session *session) {
    int64_t now = machine_nanoseconds();
    return (struct saving){work,         session,      .step = -1,  .reservation = -1,
                           .began = now, .saved = now, .asked = now};
}

// A launcher may kill the process before its step ends, so even a young run needs a checkpoint.
bool saving_is_due(struct saving *saving, int64_t step, int64_t now) {
    const int64_t second = 1000000000, every = saving->work->settings.save_every;
    int64_t interval =
        size_min(size_max((saving->saved - saving->began) / 2, 10 * second), 600 * second);
    int64_t next_chance = now + (now - saving->asked);
    saving->asked = now;
    return next_chance - saving->saved >= interval || (every && step % every == 0);
}

// The tensors, and a little more than their header.
static int64_t checkpoint_bytes(const struct saving *saving) {
    const struct model *model = &saving->work->model;
    enum { BYTES_PER_NAME = 256 };
    const struct plan *plan = session_plan(saving->session);
    int64_t bytes = 4 * KIB + BYTES_PER_NAME * (model->graph->node_count + model->class_name_count);
    bytes += saving->work->data.history_bytes / 2;
    for (int index = 0; index < plan->variable_count; index++)
        if (plan->variables[index].role == ROLE_WEIGHT ||
            !names_darknet_weights(saving->work->settings.save))
            bytes += plan->variables[index].bytes + BYTES_PER_NAME;
    return bytes;
}

tly_status saving_reserve(struct saving *saving) {
    if (!saves(saving->work))
        return TLY_OK;
    int64_t bytes = checkpoint_bytes(saving);
    tly_status status =
        atomic_file_reserve(saving->work->settings.save, bytes, &saving->reservation);
    return status == TLY_OK ? TLY_OK
                            : FAIL(status, "%s. Saving takes %s, beside any file that it replaces",
                                   tly_error(), text_of_bytes(bytes).text);
}

static void release_space(struct saving *saving) {
    if (saving->reservation >= 0)
        close(saving->reservation);
    saving->reservation = -1;
}

tly_status saving_write(struct saving *saving, int64_t step) {
    if (!saves(saving->work) || saving->step == step)
        return TLY_OK;
    release_space(saving);
    tly_status status =
        workload_save(saving->work, saving->session, saving->work->settings.save, false);
    saving->failed = status != TLY_OK;
    if (status == TLY_OK)
        saving->step = step;
    saving->saved = saving->asked = machine_nanoseconds();
    return status;
}

static bool holds_another_run(const struct saving *saving) {
    const struct settings *settings = &saving->work->settings;
    return saving->step < 0 && !same_file(settings->save, settings->resume) &&
           output_identity(settings->save);
}

static tly_status write_beside(struct saving *saving, int64_t step, bool inexact) {
    const char *path = saving->work->settings.save, *name = basename(path);
    if (output_is_stream(path))
        return TLY_OK;
    char beside[PATH_MAX + 16];
    snprintf(beside, sizeof beside, "%.*srescued-%s", (int)(name - path), path, name);
    release_space(saving);
    TRY(workload_save(saving->work, saving->session, beside, false));
    console_note(saving->work->console, "Saved step %" PRId64 " to %s%s, and left %s as it was.",
                 step, beside, inexact ? ", with running statistics from part of the next" : "",
                 path);
    return TLY_OK;
}

void saving_rescue(struct saving *saving, int64_t step) {
    if (!saves(saving->work) || saving->failed || saving->step == step)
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

void saving_end(struct saving *saving) {
    if (!saving->work)
        return;
    release_space(saving);
    if (has_own_name(saving->work) && !output_identity(saving->work->settings.save))
        unlink(saving->work->settings.save); // it was claimed, and never written
}
