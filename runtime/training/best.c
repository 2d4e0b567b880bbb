#include "training/best.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/paths.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "training/saving.h"

static const char *key_of(const struct settings *settings) {
    if (settings->keep_best)
        return settings->keep_best;
    return settings->patience ? "loss" : NULL;
}

static bool writes_file(const struct workload *work) {
    return work->settings.keep_best && work->settings.save && ranks_is_first(work->ranks);
}

static int64_t epoch_of(const struct best *best, int64_t step) {
    return step / order_steps(&best->work->data.loading.orders[0]);
}

tly_status best_check(const struct workload *work) {
    const struct settings *settings = &work->settings;
    if (key_of(settings) && work->data.loading.order_count == 1)
        return FAIL(TLY_INVALID, "--keep-best and --patience need something to evaluate on: give "
                                 "--validation SHARE or --eval DATA");
    if (settings->keep_best && !settings->save && !work->borrowed)
        return FAIL(TLY_INVALID,
                    "--keep-best needs --save FILE, beside which it keeps NAME.best.safetensors");
    return writes_file(work)
               ? checkpoint_try_path(checkpoint_best_path(settings->save).text, work->model.graph)
               : TLY_OK;
}

// ---- In checkpoints

static void read_from_checkpoint(struct best *best) {
    const struct workload *work = best->work;
    const char *key = weights_stored_text(work, "best_of");
    const char *step = weights_stored_text(work, "best_step");
    const char *judged_step = weights_stored_text(work, "judged_step");
    const char *score = weights_stored_text(work, "best_score");
    struct best stored = *best;
    if (!key || !step || !judged_step || strcmp(key, best->key) != 0 ||
        !text_to_integer(step, &stored.step) || stored.step < 0 ||
        !text_to_integer(judged_step, &stored.judged_step) || stored.judged_step < 0)
        return;
    if (!score || !text_to_number(score, &stored.score))
        stored.score = NAN;
    *best = stored;
}

static tly_status store_for_checkpoints(const struct best *best) {
    json_t *metadata = session_metadata(best->session);
    TRY(metadata_set(metadata, "best_of", best->key));
    TRY(metadata_set(metadata, "best_step", text_of_integer(best->step).text));
    TRY(metadata_set(metadata, "judged_step", text_of_integer(best->judged_step).text));
    return metadata_set(metadata, "best_score",
                        isnan(best->score) ? "" : text_of_number(best->score).text);
}

static tly_status copy_file(void *source_path, FILE *stream, const char *path) {
    (void)path;
    int descriptor = -1;
    int64_t size = 0;
    char piece[32 * KIB];
    tly_status status = file_open(source_path, &descriptor, &size);
    for (int64_t done = 0, count; status == TLY_OK && done < size; done += count) {
        count = size_min(size - done, sizeof piece);
        status = file_read_at(descriptor, source_path, done, count, piece);
        fwrite(piece, 1, (size_t)count, stream);
    }
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

// A resumed run goes on with its best epoch's file, and brings it along to a new name.
static tly_status take_earlier_file(const struct best *best) {
    const struct settings *settings = &best->work->settings;
    if (best->step == 0 || !writes_file(best->work))
        return TLY_OK;
    struct data_name from = checkpoint_best_path(settings->resume);
    struct data_name to = checkpoint_best_path(settings->save);
    if (access(from.text, F_OK) != 0) {
        console_warn(best->work->console,
                     "%s is gone, so the best epoch is kept only if a later one is better",
                     from.text);
        return TLY_OK;
    }
    char earlier[PATH_MAX] = "";
    if (!same_file(from.text, to.text))
        TRY(output_write_keeping(to.text, copy_file, from.text, earlier));
    workload_note_kept(best->work, to.text, earlier);
    return hash_set_add(&session_provenance(best->session)->own_files,
                        &(uint64_t){output_identity(to.text)}, 1);
}

static bool evaluates_one_class(const struct workload *work) {
    struct order order = order_whole(&work->data.loading.orders[1]);
    bool same = dataset_has_classes(order.dataset);
    for (int64_t step = 0; same && step < order_steps(&order); step++)
        for (int64_t position = 0; position < order_step_examples(&order, step); position++)
            same &= dataset_label(order.dataset, order_example(&order, step, position)) ==
                    dataset_label(order.dataset, order_example(&order, 0, 0));
    return same;
}

tly_status best_check_examples(const struct workload *work) {
    const char *key = key_of(&work->settings);
    if (key && strcmp(key, "auc") == 0 && evaluates_one_class(work))
        return FAIL(TLY_INVALID, "--keep-best auc: the examples to evaluate on are all of one "
                                 "class, which has no auc");
    return TLY_OK;
}

tly_status best_begin(struct best *best, const struct workload *work, tly_session *session) {
    *best = (struct best){work, session, key_of(&work->settings), .score = NAN};
    if (!best->key)
        return TLY_OK;
    if (work->settings.resume)
        read_from_checkpoint(best);
    TRY(take_earlier_file(best));
    if (work->borrowed && work->settings.keep_best)
        TRY(spill_open(session_weight_bytes(session), &best->weights));
    return store_for_checkpoints(best); // now, so that the keys have one order, resumed or not
}

// ---- Judging

static bool ends_epoch(const struct best *best, int64_t step) {
    return step > 0 && step % order_steps(&best->work->data.loading.orders[0]) == 0;
}

bool best_awaits_score(const struct best *best, int64_t step) {
    return best->key && ends_epoch(best, step) && best->judged_step < step;
}

static tly_status keep_weights(struct best *best) {
    const struct workload *work = best->work;
    if (work->borrowed && work->settings.keep_best) {
        best->has_weights = false;
        TRY(session_copy_weights(best->session, &best->weights, TO_SPILL));
        best->has_weights = true;
    }
    return writes_file(work) ? saving_write_as(work, best->session,
                                               checkpoint_best_path(work->settings.save).text)
                             : TLY_OK;
}

// Only whole epochs compete, so that where a run was cut changes nothing. Until one has ended, the
// latest weights stand in.
tly_status best_judge(struct best *best, const struct scores *scores, int64_t step) {
    if (!best->key || (best->step > 0 && !best_awaits_score(best, step)))
        return TLY_OK;
    double score = scores_figure(scores, best->key);
    if (isnan(score))
        console_warn(
            best->work->console,
            "there is no %s to judge this epoch by: the evaluation needs more than one class",
            best->key);
    bool is_better = isnan(best->score) ||
                     (scores_prefer_lower(best->key) ? score < best->score : score > best->score);
    if (ends_epoch(best, step)) {
        best->judged_step = step;
        if (is_better) {
            best->step = step;
            best->score = score;
        }
        TRY(store_for_checkpoints(best));
    }
    return is_better ? keep_weights(best) : TLY_OK;
}

bool best_has_lost_patience(const struct best *best) {
    int64_t patience = best->work->settings.patience;
    return patience > 0 && epoch_of(best, best->judged_step - best->step) >= patience;
}

tly_status best_restore(const struct best *best) {
    if (best->has_weights)
        return session_copy_weights(best->session, &best->weights, FROM_SPILL);
    if (best->step == 0 || !writes_file(best->work))
        return TLY_OK;
    // No epoch has beaten the best of the run that this one resumed.
    struct data_name path = checkpoint_best_path(best->work->settings.save);
    return access(path.text, F_OK) == 0 ? tly_session_load(best->session, path.text, NULL) : TLY_OK;
}

void best_note(const struct best *best) {
    const struct settings *settings = &best->work->settings;
    struct console *console = best->work->console;
    bool has_file = settings->keep_best && settings->save;
    if (best_has_lost_patience(best))
        console_note(console, "Stopped early: no better %s in %" PRId64 " epoch%s.", best->key,
                     settings->patience, plural(settings->patience));
    if (best->step > 0)
        console_note(console, "The best epoch was %" PRId64 ", with %s %.4f%s%s.",
                     epoch_of(best, best->step), best->key, best->score,
                     has_file ? "; it is in " : "",
                     has_file ? checkpoint_best_path(settings->save).text : "");
}

json_t *best_json(const struct best *best) {
    if (best->step == 0)
        return NULL;
    return json_pack("{sI sI so}", "epoch", (json_int_t)epoch_of(best, best->step), "step",
                     (json_int_t)best->step, best->key, json_figure(best->score));
}

void best_free(struct best *best) {
    spill_close(&best->weights);
}
