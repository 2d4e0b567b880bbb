// From traces to a page on disk.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/file.h"
#include "commands/page.h"
#include "trace/report/page.h"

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

tly_status report_read(struct scene *scene, const char *trace_path) {
    enum trace_status status = scene_read(scene, trace_path);
    return status == TRACE_OK ? TLY_OK : FAIL(status, "%s", scene->source.error);
}

struct contents {
    scene_source *source;
    void *context;
    const char *title;
};

static tly_status write_contents(void *context, FILE *stream, const char *path) {
    (void)path;
    const struct contents *contents = context;
    struct page page = page_begin(stream, json_name(basename(contents->title)));
    TRY(contents->source(contents->context, &page));
    page_end(&page);
    return page.out_of_memory ? OUT_OF_MEMORY() : TLY_OK;
}

tly_status report_save(scene_source *source, void *context, const char *title,
                       const char *page_path) {
    return atomic_file_write(page_path, write_contents, &(struct contents){source, context, title});
}

tly_status report_one_scene(void *scene, struct page *page) {
    page_add(page, scene);
    return TLY_OK;
}

tly_status report_trace(const char *trace_path, const char *title, const char *page_path) {
    struct scene *scene = calloc(1, sizeof *scene);
    if (!scene)
        return OUT_OF_MEMORY();
    tly_status status = report_read(scene, trace_path);
    if (status == TLY_OK)
        status = report_save(report_one_scene, scene, title, page_path);
    scene_free(scene);
    free(scene);
    return status;
}
