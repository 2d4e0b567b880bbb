// From traces to a page on disk.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/file.h"
#include "commands/page.h"

enum { MOST_DRAWN_CLASSES = 40, MOST_DRAWN_DEVICES = 16 };

tly_status scratch_trace_open(struct scratch_trace *scratch) {
    TRY(file_open_scratch(&scratch->descriptor));
    snprintf(scratch->path, sizeof scratch->path, "/dev/fd/%d", scratch->descriptor);
    return TLY_OK;
}

void scratch_trace_close(const struct scratch_trace *scratch, const char *page_path) {
    size_t length = strlen(scratch->path);
    if (length == 0)
        return;
    close(scratch->descriptor);
    if (strncmp(tly_error(), scratch->path, length) == 0 && tly_error()[length] == ':')
        error_set("%s: its temporary trace, in TMPDIR%s", page_path, tly_error() + length);
}

struct scene_context report_context(const struct session_settings *settings) {
    struct scene_context context = {.budget_given = settings->budget > 0};
    for (int device = 0; device < MOST_DEVICES; device++)
        context.pool_bytes =
            size_max(context.pool_bytes, settings_of_device(settings, device).pool_bytes);
    return context;
}

static json_t *json_class(const struct scores *scores, int64_t index) {
    const char *name = scores_class_name(scores, index);
    return name ? json_name(name) : json_sprintf("class %lld", (long long)index);
}

json_t *report_evaluation(const struct scores *scores) {
    if (!scores->figure_count)
        return NULL;
    json_t *classes = json_array(), *confusion = json_array(), *curves = json_array();
    for (int64_t index = 0;
         scores->confusion && scores->classes <= MOST_DRAWN_CLASSES && index < scores->classes;
         index++) {
        json_push(&classes, json_class(scores, index));
        json_push(&confusion, scores_confusion_row(scores, index));
    }
    for (int64_t index = 0; index < size_min(scores->classes, MOST_ROC_CURVES); index++) {
        const struct roc_curve *curve = &scores->curves[index];
        if (!curve->count)
            continue;
        json_t *points = json_array();
        for (int point = 0; point < curve->count; point++)
            json_push(&points, json_pack("[ff]", curve->points[point][0], curve->points[point][1]));
        json_push(&curves, json_pack("{so sf so}", "name", json_class(scores, index), "auc",
                                     scores_auc(scores, index), "points", points));
    }
    return json_pack("{so so so}", "classes", classes, "confusion", confusion, "curves", curves);
}

struct page_contents {
    scene_source *source;
    void *context;
    const char *title;
};

static tly_status write_contents(void *context, FILE *stream, const char *path) {
    (void)path;
    const struct page_contents *contents = context;
    if (!page_begin(stream, basename(contents->title)))
        return OUT_OF_MEMORY();
    TRY(contents->source(contents->context, stream));
    page_end(stream);
    return TLY_OK;
}

tly_status report_save(scene_source *source, void *context, const struct settings *settings) {
    return atomic_file_write(settings->report, write_contents,
                             &(struct page_contents){source, context, settings->model});
}

struct traced {
    const char *path;
    struct scene *scene; // of the device that holds most
};

// The scene is the caller's to destroy, even after a failure.
static tly_status read_scene(const char *path, const char *device, struct scene **scene) {
    if (!(*scene = calloc(1, sizeof **scene)))
        return OUT_OF_MEMORY();
    (*scene)->reading.summary.ledger.device = device;
    return scene_read(*scene, path);
}

static tly_status add_device(FILE *page, const char *path, const char *device) {
    struct scene *scene;
    tly_status status = read_scene(path, device, &scene);
    if (status == TLY_OK && !page_add(page, scene))
        status = OUT_OF_MEMORY();
    scene_destroy(scene);
    return status;
}

// With several devices the file is read again for each, unless it is a pipe.
static tly_status add_devices(void *context, FILE *page) {
    const struct traced *traced = context;
    const struct ledger *ledger = &traced->scene->reading.summary.ledger;
    struct stat file;
    if (ledger->memories.count < 2 || stat(traced->path, &file) != 0 || !S_ISREG(file.st_mode))
        return page_add(page, traced->scene) ? TLY_OK : OUT_OF_MEMORY();
    TRY(add_device(page, traced->path, ledger->memory->name));
    int drawn = 1;
    for (const struct memory_use *other = map_first(&ledger->memories); other;
         other = map_next(other))
        if (other != ledger->memory && drawn++ < MOST_DRAWN_DEVICES)
            TRY(add_device(page, traced->path, other->name));
    return TLY_OK;
}

tly_status report_trace(const char *trace_path, struct scene_context context,
                        const struct settings *settings, bool *is_no_trace) {
    struct traced traced = {.path = trace_path};
    tly_status status = read_scene(trace_path, NULL, &traced.scene);
    if (is_no_trace)
        *is_no_trace = traced.scene && traced.scene->reading.source.unrecognised;
    if (status == TLY_OK) {
        traced.scene->context = context;
        status = report_save(add_devices, &traced, settings);
    }
    scene_destroy(traced.scene);
    return status;
}
