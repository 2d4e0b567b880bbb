#include "job/pictures.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/paths.h"
#include "data/pictures/thumbnail.h"
#include "data/sources/pairs.h"

static bool has_files(const struct dataset *dataset) {
    return dataset->source->name != NULL;
}

struct data_name job_picture_path(const struct job *job, const char *folder, int64_t example) {
    const struct dataset *dataset = job->datasets[0];
    struct data_name input = dataset_example_name(dataset, example);
    const char *name = basename(has_files(dataset) ? input.text : dataset->request.path),
               *dot = strrchr(name, '.');
    int length = (int)(dot ? (size_t)(dot - name) : strlen(name));
    return has_files(dataset)
               ? name_format("%s/%.*s.png", folder, length, name)
               : name_format("%s/%.*s-%" PRId64 ".png", folder, length, name, example);
}

static tly_status claim_path(const struct job *job, const char *folder,
                             const struct data_name *pair, int64_t example, json_t *taken) {
    struct data_name path = job_picture_path(job, folder, example),
                     input = dataset_example_name(job->datasets[0], example);
    const json_t *other = json_object_get(taken, basename(path.text));
    if (same_file(path.text, input.text))
        return FAIL(TLY_INVALID, "%s is an input, and would be written over", input.text);
    if (pair &&
        same_file(name_format("%s/%s", pair[PART_IMAGE].text, basename(input.text)).text,
                  input.text) &&
        same_file(name_format("%s/%s", pair[PART_MASK].text, basename(path.text)).text, path.text))
        return FAIL(
            TLY_INVALID,
            "%s holds the pictures' own masks, which would be written over; name another folder",
            folder);
    if (other)
        return FAIL(TLY_INVALID, "%s and %s would both be written as %s",
                    dataset_example_name(job->datasets[0], json_integer_value(other)).text,
                    input.text, path.text);
    return json_object_set_new_nocheck(taken, basename(path.text), json_integer(example)) == 0
               ? TLY_OK
               : OUT_OF_MEMORY();
}

tly_status job_prepare_folder(const struct job *job, const char *folder) {
    struct data_name pair[PART_COUNT];
    bool is_paired = pairs_find(name_format("%s/..", folder).text, pair);
    json_t *taken = json_object();
    tly_status status = taken ? TLY_OK : OUT_OF_MEMORY();
    for (int64_t example = 0; status == TLY_OK && example < job->datasets[0]->examples; example++)
        status = claim_path(job, folder, is_paired ? pair : NULL, example, taken);
    json_decref(taken);
    if (status == TLY_OK && mkdir(folder, 0777) != 0 && !path_is_folder(folder))
        return FAIL(TLY_FAILED, "%s: the folder cannot be made, or a file has its name", folder);
    return status;
}

static bool draws_slides(const struct job *job) {
    return job->options.draw && !job->detects;
}

tly_status job_size_drawing(struct job *job) {
    const struct dataset *dataset = job->datasets[0];
    if (!draws_slides(job))
        return TLY_OK;
    if (!has_files(dataset))
        return FAIL(TLY_INVALID, "--draw: %s is not a picture file", dataset->request.path);
    for (int64_t example = 0, bytes = 0; example < dataset->examples; example++) {
        TRY(thumbnail_bytes(dataset_example_name(dataset, example).text,
                            source_view(dataset, PART_IMAGE), &bytes));
        job->drawing_bytes = size_max(job->drawing_bytes, bytes);
    }
    return job_prepare_folder(job, job->options.draw);
}

struct slide {
    const struct job *job;
    int64_t step;
};

static float find_tile(const void *context, int64_t index, struct rectangle *place) {
    const struct slide *slide = context;
    const struct job *job = slide->job;
    struct piece tile = order_piece(&job->loading.orders[0], slide->step, index);
    struct shape shape = job->datasets[0]->request.shape;
    *place = (struct rectangle){tile.top, tile.left, shape.height, shape.width};
    return job->outputs[job->output_count].data[index];
}

tly_status job_draw_attention(const struct job *job, int64_t step) {
    const struct order *order = &job->loading.orders[0];
    if (!draws_slides(job))
        return TLY_OK;
    int64_t example = order_example(order, step, 0);
    struct data_name input = dataset_example_name(order->dataset, example);
    struct thumbnail_request request = {input.text, source_view(order->dataset, PART_IMAGE),
                                        order_step_rows(order, step), find_tile,
                                        &(struct slide){job, step}};
    return thumbnail_write(job_picture_path(job, job->options.draw, example).text, &request);
}
