// Scenes as JSON, written a piece at a time so that the whole is never in memory.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/json_build.h"
#include "trace/query/reason.h"
#include "trace/report/page.h"

// No name may end the script element or open a comment in it. In JSON, < occurs only in strings.
static int put_escaped(const char *text, size_t size, void *file) {
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '<')
            fputs("\\u003c", file);
        else
            putc(text[i], file);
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
    put(page, "{", json_pack("{ss ss}", "op", frame->op, "phase", phase_names[frame->phase]),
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

static void put_life(struct page *page, const struct lifetime *life) {
    const struct event_tensor *about = &life->tensor->about;
    struct sentence reason = tensor_reason(life->tensor);
    put(page, "{",
        json_pack("{ss ss ss ss ss sI sI}", "name", about->name, "category",
                  category_names[about->category], "dtype", about->dtype, "device", about->device,
                  "why", reason.text, "bytes", (json_int_t)about->bytes, "offset",
                  (json_int_t)about->offset),
        JSON_EMBED);
    put_integers(page, "shape", about->shape, about->rank);
    if (about->layer)
        put(page, ",\"layer\":", json_string(about->layer), 0);
    if (life->tensor->maker)
        put(page, ",\"operator\":", json_string(life->tensor->maker), 0);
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

static void put_window(struct page *page, const struct window *window) {
    fputs(",\n\"moments\":[", page->file);
    if (window->frame_count == 0)
        put_frame(page, &(struct frame){.op = "", .phase = PHASE_UNKNOWN});
    for (int i = 0; i < window->frame_count; i++) {
        fputs(separator(i), page->file);
        put_frame(page, &window->frames[i]);
    }
    fputs("],\n\"tensors\":[", page->file);
    for (int i = 0; i < window->life_count; i++) {
        fputs(separator(i), page->file);
        put_life(page, &window->lives[i]);
    }
    putc(']', page->file);
}

static void put_step(struct page *page, const struct scene *scene) {
    json_t *layers = scene->layers;
    fputs("{\"layers\":[", page->file);
    int index = 0;
    for (void *at = json_object_iter(layers); at; at = json_object_iter_next(layers, at))
        put(page, separator(index++), json_incref(json_object_iter_value(at)), 0);
    putc(']', page->file);
    put_window(page, &scene->window);
    putc('}', page->file);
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
    char *text = NULL;
    size_t size = 0;
    struct page apart = {.file = open_memstream(&text, &size)};
    if (apart.file) {
        put_step(&apart, scene);
        apart.out_of_memory |= ferror(apart.file) != 0;
        apart.out_of_memory |= fclose(apart.file) != 0;
    }
    uLongf packed_size = compressBound(size);
    Bytef *packed = text && !apart.out_of_memory ? malloc(packed_size) : NULL;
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
    json_t *notes = json_array();
    if (*scene->note)
        json_push(&notes, json_string(scene->note));
    const struct note *first = scene->summary.notes, *end = first + scene->summary.note_count;
    for (const struct note *note = first; note < end; note++)
        if (note->leak)
            json_push(&notes, json_sprintf("Leak: %s", note->text));
    for (const struct note *note = first; note < end; note++)
        if (!note->leak)
            json_push(&notes, json_string(note->text));
    put(page, ",\"notes\":", notes, 0);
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
        {"unfinishedRuns", summary->open_runs},
        {"cutLine", scene->source.cut_line},
    };
    for (size_t i = 0; i < sizeof totals / sizeof *totals; i++)
        fprintf(page->file, ",\"%s\":%" PRId64, totals[i].key, totals[i].value);
}

void page_add(struct page *page, const struct scene *scene) {
    const struct variant *variant = &scene->variant;
    fputs(separator(page->scene_count++), page->file);
    put(page, "{",
        json_pack("{sb sb sb sO*}", "oneStep",
                  scene->has_runs || scene->source.format == FORMAT_NATIVE, "complete",
                  scene->summary.complete, "partial", scene->window.partial, "plan", scene->plan),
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
    const struct tensor *refused = scene->summary.refused;
    if (refused)
        put(page, ",\"refused\":",
            json_pack("{ss sI}", "name", refused->about.name, "bytes",
                      (json_int_t)refused->about.bytes),
            0);
    put_history(page, &scene->history);
    fputs(",\n\"step\":", page->file);
    if (variant->label && !variant->opens)
        put_packed_step(page, scene);
    else
        put_step(page, scene);
    putc('}', page->file);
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
