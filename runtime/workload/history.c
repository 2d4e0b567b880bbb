// Keeps the examples that the weights have been trained on out of a held-out score, and says what
// is held out.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "workload/workload.h"

static tly_status add_order(const struct order *order, struct hash_set *set) {
    TRY(hash_set_reserve(set, order->dataset->hashes ? order->dataset->rows : 0));
    for (int64_t at = 0; at < order_examples(order); at++)
        TRY(dataset_add_example(order->dataset, order_listed(order, at), set));
    return TLY_OK;
}

// ---- Weights without hashes: converted ones, and checkpoints of release 0.1.0
// They say how their run split its data, so given that very data, the split can be made again.

tly_status history_pass_on(const json_t *from, json_t *metadata) {
    static const char *const keys[] = {METADATA_OF_SPLIT};
    for (size_t index = 0; index < COUNT_OF(keys); index++)
        TRY(metadata_set(metadata, keys[index],
                         json_string_value(json_object_get(from, keys[index]))));
    return TLY_OK;
}

bool history_has_first_split(const struct workload *work) {
    return weights_stored_text(work, "data_fingerprint") && !weights_stored_text(work, "split_by");
}

static bool has_same_data(const struct workload *work) {
    const char *fingerprint = weights_stored_text(work, "data_fingerprint");
    return fingerprint && strtoull(fingerprint, NULL, 16) == work->data.sets[0]->fingerprint;
}

// What their run trained on. If its split cannot be made again, that may be any example.
static struct order earlier_order(const struct workload *work) {
    const char *share = weights_stored_text(work, "validation"),
               *seed = weights_stored_text(work, "seed");
    const char *group = weights_stored_text(work, "group"),
               *split_by = weights_stored_text(work, "split_by");
    const struct dataset *dataset = work->data.sets[0];
    struct order order = {dataset, .seed = seed ? strtoull(seed, NULL, 10) : 0,
                          .split = {.group = group, .first_version = !split_by}};
    bool has_same_column = dataset->groups ? group && text_same_word(group, work->settings.group)
                                           : !split_names_column(group);
    if (!share || !has_same_column || (split_by && strcmp(split_by, "seed") != 0) ||
        !text_to_number(share, &order.split.share) || order.split.share < 0 ||
        order.split.share > 1)
        order.split.share = 0;
    return order;
}

static tly_status add_earlier_run(struct workload *work, struct provenance *provenance) {
    struct loader_request *loading = &work->data.loading;
    struct order earlier = earlier_order(work);
    for (struct order *order = loading->orders; order < loading->orders + loading->order_count;
         order++)
        order->split.first_version &= has_same_data(work) && order->seed == earlier.seed &&
                                      order->split.share == earlier.split.share;
    if (!has_same_data(work) || !provenance->incomplete || provenance->trained.count > 0)
        return TLY_OK;
    tly_status status = order_arrange(&earlier);
    if (status == TLY_OK)
        status = add_order(&earlier, &provenance->trained);
    order_release(&earlier);
    return status;
}

// ---- The orders

// For --eval and test files: leaves out what has been trained on, and what is about to be.
static tly_status leave_out_trained(struct workload *work, struct hash_set *trained) {
    struct order *order = &work->data.loading.orders[1];
    struct hash_set training = {0};
    int64_t count = 0;
    tly_status status = add_order(&work->data.loading.orders[0], &training);
    if (status == TLY_OK)
        status = order_leave_out(order, trained, &training, &count);
    hash_set_free(&training);
    if (count == order->dataset->examples) {
        work->data.evaluates_trained = true;
        console_warn(work->console,
                     "every example of %s is trained on, so its scores are not held-out scores",
                     order->dataset->request.path);
    } else if (count > 0) {
        console_note(work->console,
                     "%s of the examples to evaluate on %s trained on, and left out of the scores.",
                     text_of_count(count).text, count == 1 ? "is" : "are");
    }
    return status;
}

static void describe_split(const struct workload *work, const struct order *held) {
    const struct split_summary *summary = &held->split_summary;
    struct console *console = work->console;
    if (*summary->grouped_by.text)
        console_note(console, "  grouped by %s: %s groups, each on one side of the split",
                     summary->grouped_by.text, text_of_count(summary->groups).text);
    if (summary->copies > 0)
        console_note(console, "  %s example%s with the same bytes as another, kept on its side",
                     text_of_count(summary->copies).text, plural(summary->copies));
    if (work->settings.mode != TLY_TRAIN)
        return;
    if (summary->trained > 0 && !work->settings.resume)
        console_note(console, "  %s already trained on, or of such a group, and not set aside",
                     text_of_count(summary->trained).text);
    console_note(console, "  %s to train on, %s set aside",
                 text_of_count(order_examples(&work->data.loading.orders[0])).text,
                 text_of_count(order_examples(held)).text);
}

// Pretrained weights have seldom met the user's data. Weights that are split again often have.
static void tell_of_unknown_history(const struct workload *work, bool knows_some) {
    bool is_suspect = !knows_some && work->settings.validation > 0 &&
                      (work->settings.mode == TLY_INFER || work->settings.weights);
    (is_suspect ? console_warn : console_note)(work->console,
                                               "%s: %s training history is unknown, so the scores "
                                               "may include examples that were trained on",
                                               work->weights.session ? "the model"
                                                                     : work->weights.name,
                                               knows_some ? "part of its" : "its");
}

tly_status history_arrange_orders(struct workload *work, tly_session *session) {
    struct provenance *provenance = session_provenance(session);
    bool had_hashes = provenance->trained.count > 0;
    TRY(add_earlier_run(work, provenance));
    for (int index = 0; index < MOST_ORDERS; index++)
        work->data.loading.orders[index].split.trained = &provenance->trained;
    TRY(workload_arrange_orders(work));
    const struct order *scored = inference_order(&work->data.loading);
    if (!scored || work->settings.input_count > 0 || work->settings.fold > 1)
        return TLY_OK;
    if (split_is_wanted(&scored->split))
        describe_split(work, scored);
    else if (work->settings.mode == TLY_TRAIN)
        TRY(leave_out_trained(work, &provenance->trained));
    if (provenance->incomplete && scored->dataset->hashes && work->weights.name)
        tell_of_unknown_history(work, provenance->trained.count > 0);
    // A split says which examples may have been trained on, so `eval` does not count by it. For a
    // checkpoint of release 0.1.0 that is the best there is.
    if (work->settings.mode == TLY_INFER && !had_hashes && !history_has_first_split(work))
        provenance->trained.count = 0;
    return TLY_OK;
}
