// Scenes as JSON, written a piece at a time so that the whole is never in memory.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/arithmetic.h"
#include "base/display.h"
#include "base/json_build.h"
#include "trace/query/reason.h"
#include "trace/report/page.h"

// No name may end the script element or open a comment in it. In JSON, < occurs only in strings.
static int put_escaped(const char *text, size_t size, void *file) {
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '<')
            fputs("\\u003c", file);
        else
            putc_unlocked(text[i], file);
    }
    return 0;
}

// Releases `value`. With JSON_EMBED it leaves out the brackets, so that more can follow.
static void put(struct page *page, const char *before, json_t *value, size_t flags) {
    fputs(before, page->file);
    flags |= JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(6);
    page->out_of_memory |= json_dump_callback(value, put_escaped, page->file, flags) != 0;
    json_decref(value);
}

static const char *separator(int index) {
    return index > 0 ? ",\n" : "";
}

static void put_integers(struct page *page, const char *key, const int64_t *values, int count) {
    fprintf(page->file, ",\"%s\":[", key);
    for (int i = 0; i < count; i++)
        fprintf(page->file, "%s%" PRId64, i > 0 ? "," : "", values[i]);
    putc(']', page->file);
}

static void put_frame(struct page *page, const struct frame *frame) {
    put(page, "{",
        json_pack("{so ss}", "op", json_name(frame->op), "phase", phase_names[frame->phase]),
        JSON_EMBED);
    put_integers(page, "bytes", frame->bytes, CATEGORY_COUNT + 1);
    if (frame->repeat_times)
        fprintf(page->file, ",\"repeat\":{\"length\":%d,\"times\":%d}", frame->repeat_length,
                frame->repeat_times);
    if (frame->recomputed_flops > 0)
        fprintf(page->file, ",\"recomputedFlops\":%.0f", frame->recomputed_flops);
    if (frame->details) {
        putc(',', page->file);
        put_escaped(frame->details + 1, strlen(frame->details) - 2, page->file);
    }
    putc('}', page->file);
}

static void put_life(struct page *page, const struct lifetime *life, bool with_layer) {
    const struct event_tensor *about = &life->tensor->about;
    put(page, "{",
        json_pack("{so ss ss ss ss sI sI ss* ss* ss*}", "name", json_name(about->name), "category",
                  category_names[about->category], "dtype", about->dtype, "device", about->device,
                  "why", tensor_reason(life->tensor).text, "bytes", (json_int_t)about->bytes,
                  "offset", (json_int_t)about->offset, "layer",
                  with_layer ? life->tensor->layer : NULL, "source", about->source, "operator",
                  life->tensor->maker),
        JSON_EMBED);
    put_integers(page, "shape", about->shape, about->rank);
    if (life->tensor->session)
        fprintf(page->file, ",\"session\":%d", life->tensor->session);
    if (life->born != OUTSIDE)
        fprintf(page->file, ",\"born\":%d", life->born);
    if (life->died != OUTSIDE)
        fprintf(page->file, ",\"died\":%d", life->died);
    if (life->died != OUTSIDE && *life->tensor->freed.op)
        put(page, ",\"freedIn\":", json_string(moment_words(&life->tensor->freed).text), 0);
    putc('}', page->file);
}

static void put_step(struct page *page, const struct scene *scene) {
    const struct window *window = &scene->window;
    json_t *layers = scene->layers;
    fputs("{\"layers\":[", page->file);
    int index = 0;
    for (void *at = json_object_iter(layers); at; at = json_object_iter_next(layers, at))
        put(page, separator(index++), json_incref(json_object_iter_value(at)), 0);
    fputs("],\n\"moments\":[", page->file);
    if (window->frame_count == 0)
        put_frame(page, &(struct frame){.op = "", .phase = PHASE_UNKNOWN});
    for (int i = 0; i < window->frame_count; i++) {
        fputs(separator(i), page->file);
        put_frame(page, &window->frames[i]);
    }
    fputs("],\n\"tensors\":[", page->file);
    for (int i = 0; i < window->life_count; i++) {
        fputs(separator(i), page->file);
        put_life(page, &window->lives[i], scene->program);
    }
    fputs("]}", page->file);
}

// Returns what `write` wrote, for the caller to free. NULL if memory ran out.
static char *write_to_memory(void (*write)(struct page *, const struct scene *),
                             const struct scene *scene, size_t *size) {
    char *text = NULL;
    struct page page = {.file = open_memstream(&text, size)};
    if (!page.file)
        return NULL;
    write(&page, scene);
    page.out_of_memory |= ferror(page.file) != 0;
    if (fclose(page.file) == 0 && !page.out_of_memory)
        return text;
    free(text);
    return NULL;
}

// Without padding, which browsers do not ask for.
static void put_base64(FILE *file, const unsigned char *bytes, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    putc('"', file);
    for (size_t bit = 0; bit < 8 * size; bit += 6) {
        size_t at = bit / 8;
        int pair = bytes[at] << 8 | (at + 1 < size ? bytes[at + 1] : 0);
        putc(digits[pair >> (10 - bit % 8) & 63], file);
    }
    putc('"', file);
}

// The same JSON, deflated to a tenth of its size, as a string.
static void put_packed_step(struct page *page, const struct scene *scene) {
    size_t size = 0;
    char *text = write_to_memory(put_step, scene, &size);
    uLongf packed_size = compressBound(size);
    Bytef *packed = text ? malloc(packed_size) : NULL;
    if (packed && compress(packed, &packed_size, (const Bytef *)text, size) == Z_OK)
        put_base64(page->file, packed, packed_size);
    else
        page->out_of_memory = true;
    free(packed);
    free(text);
}

// A point of bytes is the largest of its steps, and any other their mean.
static void put_curve(struct page *page, const char *before, const struct curve *curve,
                      bool in_bytes) {
    fprintf(page->file, "%s[", before);
    int count = 0;
    for (const struct point *point = curve->points; point < curve->points + curve->count; point++) {
        double mean = point->sum / (double)point->steps;
        if (isfinite(mean))
            put(page, count++ ? "," : "",
                json_pack("[Io]", (json_int_t)point->last_step,
                          in_bytes ? json_integer((json_int_t)fmin(point->largest, 0x1p62))
                                   : json_real(mean)),
                0);
    }
    putc(']', page->file);
}

static void put_history(struct page *page, const struct history *history) {
    put_curve(page, ",\n\"loss\":", &history->loss, false);
    put_curve(page, ",\n\"resident\":", &history->resident, true);
    put_curve(page, ",\n\"live\":", &history->live, true);
    fputs(",\n\"scores\":[", page->file);
    for (int i = 0; i < history->score_count; i++) {
        put(page, i > 0 ? ",\n[" : "[", json_string(history->scores[i]->name), 0);
        put_curve(page, ",", &history->scores[i]->curve, false);
        putc(']', page->file);
    }
    putc(']', page->file);
}

static void put_growth(struct page *page, const struct growth *growth) {
    put(page, ",\"growth\":",
        json_pack("{sb sI s[II] s[II]}", "grows", growth->grows, "steps", (json_int_t)growth->steps,
                  "first", (json_int_t)growth->first_step, (json_int_t)growth->first_bytes, "last",
                  (json_int_t)growth->last_step, (json_int_t)growth->last_bytes),
        0);
}

static void put_notes(struct page *page, const struct scene *scene) {
    const struct summary *summary = &scene->summary;
    json_t *alerts = json_array(), *notes = json_array();
    if (scene->context.failure) {
        struct sentence words = {""};
        sentence_add(&words, "The run stopped: %s", scene->context.failure);
        json_push(&alerts, json_string(words.text));
    }
    if (summary->compiled)
        json_push(&notes,
                  json_sprintf("%s was recorded uncompiled. Compiled, its peak is often lower.",
                               summary->compiled));
    for (const struct note *note = summary->notes; note < summary->notes + summary->note_count;
         note++)
        json_push(note->leak ? &alerts : &notes,
                  json_sprintf("%s%s", note->leak ? "Leak: " : "", note->text));
    put(page, ",\"alerts\":", alerts, 0);
    put(page, ",\"notes\":", notes, 0);
}

// NULL for no tensor.
static json_t *json_request(const struct tensor *tensor) {
    return tensor ? json_pack("{ss sI ss*}", "name", tensor->about.name, "bytes",
                              (json_int_t)tensor->about.bytes, "source", tensor->about.source)
                  : NULL;
}

static void put_totals(struct page *page, const struct scene *scene) {
    const struct summary *summary = &scene->summary;
    const struct {
        const char *key;
        int64_t value;
    } totals[] = {
        {"peak", summary->ledger.marked_bytes},
        {"peakStep", summary->ledger.mark.step},
        {"allocations", summary->allocations},
        {"frees", summary->frees},
        {"liveAtEnd", summary->ledger.live_bytes},
        {"unpairedAllocations", summary->unpaired_allocations},
        {"unfinishedRuns", summary->killed},
        {"reserved", summary->reserved_bytes},
        {"fragmented", summary_fragmented_bytes(summary)},
        {"usedAtRefusal", summary->refused_beside_bytes},
        {"pool", scene->context.pool_bytes},
        {"smallestBudget", scene->context.smallest_budget_bytes},
        {"cutLine", scene->source.cut_line},
    };
    for (size_t i = 0; i < COUNT_OF(totals); i++)
        fprintf(page->file, ",\"%s\":%" PRId64, totals[i].key, totals[i].value);
}

static void put_scene(struct page *page, const struct scene *scene) {
    const struct variant *variant = &scene->variant;
    const struct summary *summary = &scene->summary;
    const struct ledger *ledger = &summary->ledger;
    put(page, "{",
        json_pack("{sb sb sb sb ss* sO* sO* sO* so* so*}", "oneStep",
                  scene->has_runs || scene->source.format == FORMAT_NATIVE ||
                      (scene->program && summary->growth.steps > 0),
                  "complete", summary->complete, "partial", scene->window.partial, "budgetGiven",
                  scene->context.budget_given, "device",
                  ledger->memories.count > 1 ? ledger->memory->name : NULL, "plan", scene->plan,
                  "program", scene->program, "evaluation", scene->context.evaluation, "refused",
                  json_request(summary->refused), "largestUnpaired",
                  json_request(scene->largest_unpaired)),
        JSON_EMBED);
    if (variant->label)
        put(page, ",\"variant\":",
            json_pack("{ss ss ss sb sb}", "label", variant->label, "precision", variant->precision,
                      "optimizer", variant->optimizer, "fits", variant->fits, "opens",
                      variant->opens),
            0);
    put_notes(page, scene);
    put_totals(page, scene);
    put_growth(page, &scene->summary.growth);
    put_history(page, &scene->history);
    fputs(",\n\"step\":", page->file);
    if (variant->label && !variant->opens)
        put_packed_step(page, scene);
    else
        put_step(page, scene);
    putc('}', page->file);
}

void page_add(struct page *page, const struct scene *scene) {
    fputs(separator(page->scene_count++), page->file);
    put_scene(page, scene);
}

bool scene_to_json(const struct scene *scene, char **text, size_t *size) {
    return (*text = write_to_memory(put_scene, scene, size));
}

void page_add_json(struct page *page, const char *text, size_t size) {
    fputs(separator(page->scene_count++), page->file);
    fwrite(text, 1, size, page->file);
}

struct page page_begin(FILE *file, json_t *title) {
    struct page page = {.file = file};
    page_write_frame(file, false);
    put(&page, "<script id=\"data\" type=\"application/json\">{\"title\":", title, 0);
    fputs(",\"categories\":[", file);
    for (int i = 0; category_names[i]; i++)
        put(&page, i > 0 ? "," : "", json_string(category_names[i]), 0);
    fputs("],\n\"scenes\":[", file);
    return page;
}

void page_end(struct page *page) {
    fputs("]}</script>\n", page->file);
    page_write_frame(page->file, true);
}
