#include "training/training.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/file.h"
#include "execution/session.h"
#include "formats/checkpoint.h"

static const char *key_of(const struct settings *settings) {
    if (settings->keep_best)
        return settings->keep_best;
    return settings->patience ? "loss" : NULL;
}

static bool writes_file(const struct workload *work) {
    return work->settings.keep_best && work->settings.save && ranks_is_first(work->ranks) &&
           !output_is_stream(work->settings.save);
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
    if (settings->keep_best && settings->save && output_is_stream(settings->save))
        console_warn(work->console,
                     "%s is a pipe or a device, so the best epoch will be named but not saved",
                     settings->save);
    return writes_file(work)
               ? checkpoint_try_path(checkpoint_best_path(settings->save).text, work->model.graph)
               : TLY_OK;
}

// ---- In checkpoints

// False unless the metadata has a best epoch by the same score.
static bool read_best(const json_t *metadata, struct best *best) {
    const char *key, *step, *judged_step, *score;
    if (json_unpack((json_t *)metadata, "{ss ss ss ss}", "best_of", &key, "best_step", &step,
                    "judged_step", &judged_step, "best_score", &score) != 0)
        return false;
    if (!text_to_number(score, &best->score))
        best->score = NAN;
    return strcmp(key, best->key) == 0 && text_to_integer(step, &best->step) && best->step >= 0 &&
           text_to_integer(judged_step, &best->judged_step) && best->judged_step >= 0;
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
    FILE *source = fopen(source_path, "rbe");
    char piece[32 * KIB];
    while (source && !feof(source) && !ferror(source))
        fwrite(piece, 1, fread(piece, 1, sizeof piece, source), stream);
    bool failed = !source || ferror(source);
    if (source)
        fclose(source);
    return failed ? FAIL(TLY_FAILED, "%s: cannot copy it to %s", (char *)source_path, path)
                  : TLY_OK;
}

// It may hold a later epoch than the checkpoint names, since it is written after that.
static bool holds_best_epoch(const struct best *best, const char *path) {
    struct best stored = *best;
    json_t *metadata = NULL;
    bool holds =
        checkpoint_metadata(path, &metadata) == TLY_OK && read_best(metadata, &stored) &&
        json_equal(json_object_get(metadata, "data_fingerprint"),
                   json_object_get(best->work->weights.metadata, "data_fingerprint")) &&
        json_equal(json_object_get(metadata, "step"), json_object_get(metadata, "best_step")) &&
        (stored.step > best->judged_step ||
         (stored.step == best->step && !islessgreater(stored.score, best->score)));
    json_decref(metadata);
    return holds;
}

// A resumed run goes on with its best epoch, and brings that file along to a new name. It is the
// file beside the checkpoint, or the checkpoint itself. Without it, the later epochs compete alone.
static tly_status resume_best(struct best *best) {
    const struct settings *settings = &best->work->settings;
    struct best stored = *best;
    if (!read_best(best->work->weights.metadata, &stored))
        return TLY_OK;
    struct data_name beside = checkpoint_best_path(settings->resume);
    bool has_file = stored.step > 0 && settings->keep_best;
    const char *from = holds_best_epoch(&stored, beside.text) ? beside.text : settings->resume;
    bool is_gone = has_file && !holds_best_epoch(&stored, from);
    // Other ranks may not see the files.
    int64_t ranks_missing = is_gone && ranks_is_first(best->work->ranks);
    TRY(ranks_choose(best->work->ranks, size_max, &ranks_missing));
    if (ranks_missing) {
        console_note(
            best->work->console,
            "%s is gone or is another run's, so the best epoch is chosen among those to come.",
            beside.text);
        return TLY_OK;
    }
    *best = stored;
    best->file = name_format("%s", has_file ? from : "");
    if (!has_file || !writes_file(best->work))
        return TLY_OK;
    best->file = checkpoint_best_path(settings->save);
    char earlier[PATH_MAX] = "";
    if (!same_file(from, best->file.text))
        TRY(output_write(best->file.text, copy_file, (void *)from, true, earlier));
    workload_note_kept(best->work, best->file.text, earlier);
    return hash_set_add(&session_provenance(best->session)->own_files,
                        &(uint64_t){output_identity(best->file.text)}, 1);
}

tly_status best_check_examples(const struct workload *work) {
    const char *key = key_of(&work->settings);
    const struct order *order = &work->data.loading.orders[1];
    if (!key || strcmp(key, "auc") != 0 || !dataset_has_classes(order->dataset))
        return TLY_OK;
    for (int64_t at = 1; at < order_examples(order); at++)
        if (dataset_label(order->dataset, order_listed(order, at)) !=
            dataset_label(order->dataset, order_listed(order, 0)))
            return TLY_OK;
    return FAIL(TLY_INVALID, "--keep-best auc: the examples to evaluate on are all of one "
                             "class, which has no auc");
}

tly_status best_begin(struct best *best, const struct workload *work, tly_session *session) {
    *best = (struct best){work, session, key_of(&work->settings), .score = NAN};
    if (!best->key)
        return TLY_OK;
    if (work->settings.resume)
        TRY(resume_best(best));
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
    if (!writes_file(work))
        return TLY_OK;
    best->file = checkpoint_best_path(work->settings.save);
    return workload_save(work, best->session, best->file.text, false);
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
    // No epoch has beaten the best of the run that this one resumed.
    return *best->file.text ? tly_session_load(best->session, best->file.text, NULL) : TLY_OK;
}

void best_note(const struct best *best) {
    const struct settings *settings = &best->work->settings;
    struct console *console = best->work->console;
    if (best_has_lost_patience(best))
        console_note(console, "Stopped early: no better %s in %" PRId64 " epoch%s.", best->key,
                     settings->patience, plural(settings->patience));
    if (best->step > 0)
        console_note(console, "The best epoch was %" PRId64 ", with %s %.4f%s%s.",
                     epoch_of(best, best->step), best->key, best->score,
                     *best->file.text ? "; it is in " : "", best->file.text);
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
