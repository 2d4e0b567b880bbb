// Keeps the examples that the weights have been trained on out of a held-out score, and says what
// is held out.
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "execution/session.h"
#include "workload/workload.h"

// ---- Checkpoints of release 0.1.0, which have no hashes but say how their data was split

bool history_has_first_split(const struct workload *work) {
    return weights_stored_text(work, "data_fingerprint") &&
           !weights_stored_text(work, "split_version");
}

// Sets `order` to what their run trained on. False unless that was this very data.
static bool find_earlier_order(const struct workload *work, struct order *order) {
    const char *share = weights_stored_text(work, "validation");
    const char *seed = weights_stored_text(work, "seed");
    char fingerprint[sizeof "0123456789abcdef"];
    snprintf(fingerprint, sizeof fingerprint, "%016" PRIx64, work->data.sets[0]->fingerprint);
    int64_t number = 0;
    *order = (struct order){work->data.sets[0], .split.first_version = true};
    if (!history_has_first_split(work) ||
        strcmp(fingerprint, weights_stored_text(work, "data_fingerprint")) != 0 ||
        (seed && !text_to_integer(seed, &number)) ||
        (share && !text_to_number(share, &order->split.share)))
        return false;
    order->seed = (uint64_t)number;
    return order->split.share >= 0 && order->split.share <= 1;
}

// ---- The orders

static tly_status add_order(const struct order *order, struct hash_set *set) {
    TRY(hash_set_reserve(set, order->dataset->hashes ? order->dataset->rows : 0));
    for (int64_t at = 0; at < order_examples(order); at++)
        TRY(dataset_add_example(order->dataset,
                                order->table.examples ? order->table.examples[at] : at, set));
    return TLY_OK;
}

static tly_status apply_history(struct workload *work, struct hash_set *trained) {
    struct loader_request *loading = &work->data.loading;
    struct order earlier;
    bool is_same_data = find_earlier_order(work, &earlier);
    for (struct order *order = loading->orders; order < loading->orders + loading->order_count;
         order++) {
        order->split.trained = trained;
        order->split.first_version &= is_same_data && order->seed == earlier.seed &&
                                      order->split.share == earlier.split.share;
    }
    if (!is_same_data)
        return TLY_OK;
    tly_status status = order_arrange(&earlier);
    if (status == TLY_OK)
        status = add_order(&earlier, trained);
    order_release(&earlier);
    return status;
}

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
                                               work->weights.name,
                                               knows_some ? "part of its" : "its");
}

tly_status history_arrange_orders(struct workload *work, tly_session *session) {
    struct provenance *provenance = session_provenance(session);
    TRY(apply_history(work, &provenance->trained));
    TRY(workload_arrange_orders(work));
    const struct order *scored = inference_order(&work->data.loading);
    if (!scored || work->settings.input_count > 0)
        return TLY_OK;
    if (split_is_wanted(&scored->split))
        describe_split(work, scored);
    else if (work->settings.mode == TLY_TRAIN)
        TRY(leave_out_trained(work, &provenance->trained));
    if (provenance->incomplete && scored->dataset->hashes && work->weights.name)
        tell_of_unknown_history(work, provenance->trained.count > 0);
    return TLY_OK;
}
