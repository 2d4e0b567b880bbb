// One HTML file that needs nothing else: the files in page/, with the scenes as JSON among them.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "trace/report/scene.h"

// The assembler joins these files of page/, in this order, into one string.
#define EMBED(symbol, files)                                          \
    __asm__(".pushsection .rodata\n"                                  \
            ".globl " #symbol "\n.hidden " #symbol "\n" #symbol ":\n" \
            ".irp file, " files "\n"                                  \
            ".incbin \"trace/report/page/\\file\"\n"                  \
            ".endr\n.byte 0\n.popsection")

extern const char page_style[], page_body[], page_script[];
EMBED(page_style, "page.css, answer.css, figures.css, phone.css");
EMBED(page_body, "page.html");
EMBED(page_script, "elements.js, numbers.js, charts.js, scene.js, values.js, choices.js, "
                   "advice.js, program.js, fitting.js, guess.js, answer.js, memory.js, "
                   "lifetimes.js, network.js, inspector.js, table.js, run.js, main.js");

static const char head[] =
    "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'\">\n"
    "<title>tensortally</title>\n";

// JSON is written a piece at a time, so that a whole step is never in memory as Jansson's values.
struct json_stream {
    FILE *file;
    bool out_of_memory;
};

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
static void put(struct json_stream *out, const char *before, json_t *value, size_t flags) {
    fputs(before, out->file);
    flags |= JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(6);
    out->out_of_memory |= json_dump_callback(value, put_escaped, out->file, flags) != 0;
    json_decref(value);
}

static const char *separator(int index) {
    return index > 0 ? ",\n" : "";
}

static void put_integers(FILE *file, const char *key, const int64_t *values, int count) {
    fprintf(file, ",\"%s\":[", key);
    for (int i = 0; i < count; i++)
        fprintf(file, "%s%" PRId64, i > 0 ? "," : "", values[i]);
    putc(']', file);
}

static void put_frame(struct json_stream *out, const struct frame *frame) {
    put(out, "{",
        json_pack("{so ss}", "op", json_name(frame->op), "phase", phase_names[frame->phase]),
        JSON_EMBED);
    put_integers(out->file, "bytes", frame->bytes, CATEGORY_COUNT + 1);
    if (frame->repeat_times)
        fprintf(out->file, ",\"repeat\":{\"length\":%d,\"times\":%d}", frame->repeat_length,
                frame->repeat_times);
    if (frame->recomputed_flops > 0)
        fprintf(out->file, ",\"recomputedFlops\":%.0f", frame->recomputed_flops);
    if (frame->details) {
        putc(',', out->file);
        put_escaped(frame->details, strlen(frame->details), out->file);
    }
    putc('}', out->file);
}

static void put_life(struct json_stream *out, const struct lifetime *life, bool with_layer) {
    const struct tensor *tensor = life->tensor;
    const struct event_tensor *about = &tensor->about;
    put(out, "{",
        json_pack("{so ss ss ss ss sI sI ss* ss* ss*}", "name", json_name(about->name), "category",
                  category_names[about->category], "dtype", about->dtype, "device", about->device,
                  "why", tensor_reason(tensor).text, "bytes", (json_int_t)about->bytes, "offset",
                  (json_int_t)about->offset, "layer", with_layer ? tensor->layer : NULL, "source",
                  about->source, "operator", tensor->maker),
        JSON_EMBED);
    put_integers(out->file, "shape", about->shape, about->rank);
    if (tensor->session)
        fprintf(out->file, ",\"session\":%d", tensor->session);
    if (life->born != OUTSIDE)
        fprintf(out->file, ",\"born\":%d", life->born);
    if (life->died != OUTSIDE)
        fprintf(out->file, ",\"died\":%d", life->died);
    if (life->died != OUTSIDE && *tensor->freed.op)
        put(out, ",\"freedIn\":", json_string(moment_words(&tensor->freed).text), 0);
    putc('}', out->file);
}

static void put_step(struct json_stream *out, const struct scene *scene) {
    const struct step_window *window = &scene->window;
    json_t *layers = scene->layers;
    fputs(",\n\"layers\":[", out->file);
    int index = 0;
    for (void *at = json_object_iter(layers); at; at = json_object_iter_next(layers, at))
        put(out, separator(index++), json_incref(json_object_iter_value(at)), 0);
    fputs("],\n\"moments\":[", out->file);
    if (window->frame_count == 0)
        put_frame(out, &(struct frame){.op = "", .phase = PHASE_UNKNOWN});
    for (int i = 0; i < window->frame_count; i++) {
        fputs(separator(i), out->file);
        put_frame(out, &window->frames[i]);
    }
    fputs("],\n\"tensors\":[", out->file);
    for (int i = 0; i < window->life_count; i++) {
        fputs(separator(i), out->file);
        put_life(out, &window->lives[i], scene->program);
    }
    putc(']', out->file);
}

// A point of bytes is the largest of its steps, and any other their mean.
static json_t *json_curve(const struct run_curve *curve, bool in_bytes) {
    json_t *points = json_array();
    for (const struct point *point = curve->points; point < curve->points + curve->count; point++) {
        double mean = point->sum / (double)point->steps;
        if (isfinite(mean))
            json_push(&points,
                      json_pack("[Io]", (json_int_t)point->last_step,
                                in_bytes ? json_integer((json_int_t)fmin(point->largest, 0x1p62))
                                         : json_real(mean)));
    }
    return points;
}

static void put_history(struct json_stream *out, const struct history *history) {
    put(out, ",\n\"loss\":", json_curve(&history->loss, false), 0);
    put(out, ",\n\"resident\":", json_curve(&history->resident, true), 0);
    put(out, ",\n\"live\":", json_curve(&history->live, true), 0);
    fputs(",\n\"scores\":[", out->file);
    int index = 0;
    for (const struct run_curve *curve = map_first(&history->scores); curve;
         curve = map_next(curve))
        put(out, separator(index++), json_pack("[so]", map_key_of(curve), json_curve(curve, false)),
            0);
    putc(']', out->file);
}

static json_t *json_headlines(json_t *summary) {
    char *text = NULL;
    size_t size;
    FILE *memory = open_memstream(&text, &size);
    if (!memory)
        return NULL;
    bool rendered = render(memory, json_incref(summary), summary_headlines) == TLY_OK;
    json_t *headlines = fclose(memory) == 0 && rendered ? json_name(text) : NULL;
    free(text);
    return headlines;
}

// All that the page needs only of the scene that is open.
static bool write_details(FILE *file, const struct scene *scene) {
    struct json_stream out = {.file = file};
    const struct reading *reading = &scene->reading;
    json_t *summary = json_summary(reading, 0), *headlines = json_headlines(summary);
    bool one_step = scene->has_runs || reading->source.format == FORMAT_NATIVE ||
                    (scene->program && reading->summary.growth.steps > 0);
    put(&out, "{",
        json_pack("{so so so sb sb sO* sO*}", "summary", summary, "headlines", headlines,
                  "largestUnpaired", json_tensor(scene->largest_unpaired), "oneStep", one_step,
                  "partial", scene->window.partial, "program", scene->program, "evaluation",
                  scene->context.evaluation),
        JSON_EMBED);
    if (scene->context.failure)
        put(&out, ",\"failure\":", json_name(scene->context.failure), 0);
    put_history(&out, &scene->history);
    put_step(&out, scene);
    putc('}', file);
    return !out.out_of_memory;
}

// Without padding, which browsers do not ask for.
static void put_base64(FILE *file, const unsigned char *bytes, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    putc('"', file);
    for (size_t bit = 0; bit < 8 * size; bit += 6) {
        size_t at = bit / 8;
        int pair = bytes[at] << 8 | (at + 1 < size ? bytes[at + 1] : 0);
        putc_unlocked(digits[pair >> (10 - bit % 8) & 63], file);
    }
    putc('"', file);
}

// The same JSON, deflated to a tenth of its size, as a string.
static bool write_packed_details(FILE *file, const struct scene *scene) {
    char *text = NULL;
    size_t size = 0;
    FILE *memory = open_memstream(&text, &size);
    if (!memory)
        return false;
    bool ok = write_details(memory, scene) && !ferror(memory);
    ok = fclose(memory) == 0 && ok;
    uLongf packed_size = compressBound(size);
    Bytef *packed = ok ? malloc(packed_size) : NULL;
    ok = packed && compress(packed, &packed_size, (const Bytef *)text, size) == Z_OK;
    if (ok)
        put_base64(file, packed, packed_size);
    free(packed);
    free(text);
    return ok;
}

bool page_add(FILE *file, const struct scene *scene) {
    struct json_stream out = {.file = file};
    const struct variant *variant = &scene->variant;
    const struct scene_context *context = &scene->context;
    const struct ledger *ledger = &scene->reading.summary.ledger;
    put(&out, "<script class=\"scene\" type=\"application/json\">{",
        json_pack("{sI ss* sO* sb sI sI}", "peak", (json_int_t)ledger->marked_bytes, "device",
                  ledger->memories.count > 1 ? ledger->memory->name : NULL, "plan", scene->plan,
                  "budgetGiven", context->budget_given, "pool", (json_int_t)context->pool_bytes,
                  "smallestBudget", (json_int_t)context->smallest_budget_bytes),
        JSON_EMBED);
    if (variant->label)
        put(&out, ",\"variant\":",
            json_pack("{ss ss ss sb sb}", "label", variant->label, "precision", variant->precision,
                      "optimizer", variant->optimizer, "fits", variant->fits, "opens",
                      variant->opens),
            0);
    fputs(",\n\"details\":", file);
    bool packs = variant->label && !variant->opens;
    bool written = packs ? write_packed_details(file, scene) : write_details(file, scene);
    fputs("}</script>\n", file);
    return written && !out.out_of_memory;
}

bool page_begin(FILE *file, const char *title) {
    struct json_stream out = {.file = file};
    json_t *categories = json_array();
    for (int i = 0; category_names[i]; i++)
        json_push(&categories, json_string(category_names[i]));
    fprintf(file, "%s<style>\n%s</style>\n%s", head, page_style, page_body);
    put(&out, "<script id=\"data\" type=\"application/json\">",
        json_pack("{so so}", "title", json_name(title), "categories", categories), 0);
    fputs("</script>\n", file);
    return !out.out_of_memory;
}

void page_end(FILE *file) {
    fprintf(file, "<script>\n\"use strict\";\n%s</script>\n</html>\n", page_script);
}
