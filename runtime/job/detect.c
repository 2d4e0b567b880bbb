#include "job/detect.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "detection/drawing.h"

const struct detections *detect_boxes(const struct job *job, int64_t position, double threshold) {
    const double usual_overlap = 0.45;
    struct detections *found = job->found;
    bool given = job->unlabelled && job->options.overlap >= 0;
    detector_decode(&job->detector, job->outputs, position, (float)threshold, found);
    detections_suppress(found, (float)(given ? job->options.overlap : usual_overlap));
    return found;
}

static struct short_text caption_of(const struct job *job, const struct detection *detection) {
    struct short_text caption;
    const char *name = job_class_name(job, detection->class_index);
    snprintf(caption.text, sizeof caption.text, "%s%.150s %.0f%%", name ? "" : "class ",
             name ? name : text_of_integer(detection->class_index).text,
             100 * detection->probability);
    return caption;
}

// The number keeps pictures of one name from different folders apart.
static tly_status draw(const struct job *job, int64_t example, const char *input,
                       const struct detections *found) {
    const char *folder = job->options.draw, *name = strrchr(input, '/');
    name = name ? name + 1 : input;
    const char *dot = strrchr(name, '.');
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%" PRId64 "-%.*s.png", folder, example + 1,
                 (int)(dot ? (size_t)(dot - name) : strlen(name)), name) >= PATH_MAX)
        return FAIL(TLY_INVALID, "--draw: the folder's name is too long");
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return FAIL(TLY_FAILED, "%s: %s", folder, strerror(errno));

    struct bitmap picture;
    TRY(picture_load(input, &picture));
    for (int i = found->count - 1; i >= 0; i--) // the likeliest on top
        draw_detection(picture, &found->items[i], caption_of(job, &found->items[i]).text);
    tly_status status = picture_write_png(path, &picture);
    free(picture.pixels);
    return status;
}

static tly_status print_boxes_json(const struct job *job, const char *input,
                                   const struct detections *found) {
    TRY(print_json_part(job->results, "{", json_pack("{so}", "input", json_name(input))));
    fprintf(job->results, ",\"boxes\":[");
    for (const struct detection *one = found->items; one < found->items + found->count; one++) {
        const char *name = job_class_name(job, one->class_index);
        TRY(print_json_part(job->results, one == found->items ? "{" : ",{",
                            json_pack("{siso*sfsfsfsfsf}", "class", one->class_index, "class_name",
                                      name ? json_name(name) : NULL, "probability",
                                      one->probability, "x", one->box.x, "y", one->box.y, "width",
                                      one->box.width, "height", one->box.height)));
        fputc('}', job->results);
    }
    fputc(']', job->results);
    return TLY_OK;
}

static tly_status print_boxes(const struct job *job, const char *input,
                              const struct detections *found) {
    print_name(job->results, input);
    fprintf(job->results, ": %d box%s\n", found->count, found->count == 1 ? "" : "es");
    struct table table = {.alignment = "l", .indent = "  "};
    for (const struct detection *one = found->items; one < found->items + found->count; one++)
        table_row(&table, "%s\tx %.3f\ty %.3f\twidth %.3f\theight %.3f", caption_of(job, one).text,
                  one->box.x, one->box.y, one->box.width, one->box.height);
    return table_print(&table, job->results);
}

tly_status detect_print(const struct job *job, int64_t example, int64_t position) {
    struct data_name input = dataset_example_name(job->datasets[0], example);
    const struct detections *found = detect_boxes(job, position, job->options.threshold);
    if (job->options.draw && !dataset_is_pictures(job->datasets[0]->request.path))
        return FAIL(TLY_INVALID, "--draw: %s is not a picture file", input.text);
    if (job->options.draw)
        TRY(draw(job, example, input.text, found));
    return job->json ? print_boxes_json(job, input.text, found)
                     : print_boxes(job, input.text, found);
}
