// Scenes as JSON, written a piece at a time so that the whole is never in memory.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "trace/query/reason.h"
#include "trace/report/page.h"

struct sink {
    FILE *file;
    bool out_of_memory;
};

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
static void put(struct sink *sink, const char *before, json_t *value, size_t flags) {
    fputs(before, sink->file);
    flags |= JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(6);
    sink->out_of_memory |= json_dump_callback(value, put_escaped, sink->file, flags) != 0;
    json_decref(value);
}

static const char *separator(int index) {
    return index > 0 ? ",\n" : "";
}

static void put_integers(struct sink *sink, const char *key, const int64_t *values, int count) {
    fprintf(sink->file, ",\"%s\":[", key);
    for (int i = 0; i < count; i++)
        fprintf(sink->file, "%s%" PRId64, i > 0 ? "," : "", values[i]);
    putc(']', sink->file);
}

static void put_frame(struct sink *sink, const struct frame *frame) {
    put(sink, "{", json_pack("{ss ss}", "op", frame->op, "phase", phase_names[frame->phase]),
        JSON_EMBED);
    put_integers(sink, "bytes", frame->bytes, CATEGORY_COUNT + 1);
    if (frame->repeat_times)
        fprintf(sink->file, ",\"repeat\":{\"length\":%d,\"times\":%d}", frame->repeat_length,
                frame->repeat_times);
    if (frame->details) {
        putc(',', sink->file);
        put_escaped(frame->details + 1, strlen(frame->details) - 2, sink->file);
    }
    putc('}', sink->file);
}

static void put_life(struct sink *sink, const struct lifetime *life) {
    const struct event_tensor *about = &life->tensor->about;
    struct sentence reason = tensor_reason(life->tensor);
    put(sink, "{",
        json_pack("{ss ss ss ss ss sI sI}", "name", about->name, "category",
                  category_names[about->category], "dtype", about->dtype, "device", about->device,
                  "why", reason.text, "bytes", (json_int_t)about->bytes, "offset",
                  (json_int_t)about->offset),
        JSON_EMBED);
    put_integers(sink, "shape", about->shape, about->rank);
    if (life->tensor->session)
        fprintf(sink->file, ",\"session\":%d", life->tensor->session);
    if (life->born != OUTSIDE)
        fprintf(sink->file, ",\"born\":%d", life->born);
    if (life->died != OUTSIDE)
        fprintf(sink->file, ",\"died\":%d", life->died);
    putc('}', sink->file);
}

static void put_window(struct sink *sink, const struct window *window) {
    fputs(",\n\"moments\":[", sink->file);
    if (window->frame_count == 0)
        put_frame(sink, &(struct frame){.op = "", .phase = PHASE_UNKNOWN});
    for (int i = 0; i < window->frame_count; i++) {
        fputs(separator(i), sink->file);
        put_frame(sink, &window->frames[i]);
    }
    fputs("],\n\"tensors\":[", sink->file);
    for (int i = 0; i < window->life_count; i++) {
        fputs(separator(i), sink->file);
        put_life(sink, &window->lives[i]);
    }
    putc(']', sink->file);
}

static void put_history(struct sink *sink, const struct history *history) {
    fputs(",\n\"history\":[", sink->file);
    for (int i = 0; i < history->count; i++) {
        const struct point *point = &history->points[i];
        double loss = point->loss_sum / (double)point->steps;
        put(sink, separator(i),
            json_pack("[IoI]", (json_int_t)point->last_step,
                      isfinite(loss) ? json_real(loss) : json_null(),
                      (json_int_t)point->resident_bytes),
            0);
    }
    putc(']', sink->file);
}

static void put_layers(struct sink *sink, json_t *layers) {
    fputs(",\n\"layers\":[", sink->file);
    int index = 0;
    for (void *at = json_object_iter(layers); at; at = json_object_iter_next(layers, at))
        put(sink, separator(index++), json_incref(json_object_iter_value(at)), 0);
    putc(']', sink->file);
}

static void put_totals(struct sink *sink, const struct scene *scene) {
    const struct summary *summary = &scene->summary;
    const struct {
        const char *key;
        int64_t value;
    } totals[] = {
        {"peak", summary->ledger.marked_bytes},
        {"step", summary->ledger.mark.step},
        {"allocations", summary->allocations},
        {"frees", summary->frees},
        {"liveAtEnd", summary->ledger.live_bytes},
        {"unpairedAllocations", summary->unpaired_allocations},
        {"unfinishedRuns", summary->open_runs},
        {"cutLine", scene->source.cut_line},
    };
    for (size_t i = 0; i < sizeof totals / sizeof *totals; i++)
        fprintf(sink->file, ",\"%s\":%" PRId64, totals[i].key, totals[i].value);
}

static void put_scene(struct sink *sink, const struct scene *scene) {
    put(sink, "{",
        json_pack("{ss* ss sb sb sO*}", "label", scene->label, "note", scene->note, "complete",
                  scene->summary.complete, "partial", scene->window.partial, "plan", scene->plan),
        JSON_EMBED);
    put_totals(sink, scene);
    const struct tensor *refused = scene->summary.refused;
    if (refused)
        put(sink, ",\"refused\":",
            json_pack("{ss sI}", "name", refused->about.name, "bytes",
                      (json_int_t)refused->about.bytes),
            0);
    put_layers(sink, scene->layers);
    put_window(sink, &scene->window);
    put_history(sink, &scene->history);
    putc('}', sink->file);
}

bool page_write_data(FILE *file, json_t *title, const struct scene *scenes, size_t scene_count) {
    struct sink sink = {.file = file};
    put(&sink, "{\"title\":", json_incref(title), 0);
    fputs(",\"categories\":[", file);
    for (int i = 0; category_names[i]; i++)
        put(&sink, i > 0 ? "," : "", json_string(category_names[i]), 0);
    fputs("],\n\"scenes\":[", file);
    for (size_t i = 0; i < scene_count; i++) {
        fputs(separator((int)i), file);
        put_scene(&sink, &scenes[i]);
    }
    fputs("]}", file);
    return !sink.out_of_memory;
}
