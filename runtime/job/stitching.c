#include "job/stitching.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "data/pictures/picture.h"
#include "job/pictures.h"

enum { NAME_BYTES = 160 }; // a picture's part of the set of names that are taken

static const struct order *order_of(const struct job *job) {
    return &job->loading.orders[0];
}

// One channel is a yes or no.
static int64_t count_classes(const struct job *job) {
    int64_t channels = job_output(job)->shape.channels;
    return channels == 1       ? 2
           : job->mask_classes ? size_min(channels, job->mask_classes->count)
                               : channels;
}

static struct pair canvas_size(const struct job *job, struct pair picture) {
    return order_covers(order_of(job)) ? picture : job->datasets[0]->request.labels.mask_size;
}

static int64_t canvas_bytes(const struct job *job) {
    struct pair size = canvas_size(job, job->datasets[0]->summary.largest);
    return size_multiply(
        size_multiply(size.height * size.width, order_most_examples(order_of(job))),
        sizeof(uint16_t));
}

static int64_t line_bytes(const struct job *job) {
    return size_multiply(size_max(job->datasets[0]->summary.widest, job_output(job)->shape.width),
                         sizeof(uint16_t));
}

static int64_t count_bytes(const struct job *job) {
    return size_multiply(size_multiply(order_most_examples(order_of(job)), count_classes(job)),
                         sizeof(int64_t));
}

int64_t stitching_bytes(const struct job *job) {
    if (job->label_kind != LABEL_MASK)
        return 0;
    int64_t writing = spill_resident_bytes(canvas_bytes(job)) +
                      picture_writer_bytes(job->datasets[0]->summary.widest) +
                      NAME_BYTES * job->datasets[0]->examples;
    return size_add(size_add(line_bytes(job), count_bytes(job)), job->options.masks ? writing : 0);
}

tly_status stitching_open(const struct job *job, struct stitching *stitching) {
    *stitching = (struct stitching){job, .classes = count_classes(job)};
    if (job->label_kind != LABEL_MASK)
        return TLY_OK;
    if (job->mask_classes && job->mask_classes->count < stitching->classes)
        return FAIL(TLY_INVALID, "--mask-values: one output tells two values apart, so name both");
    stitching->line = malloc((size_t)line_bytes(job));
    stitching->pixels = malloc((size_t)count_bytes(job));
    if (!stitching->line || !stitching->pixels)
        return OUT_OF_MEMORY();
    if (!job->options.masks)
        return TLY_OK;
    TRY(job_prepare_folder(job, job->options.masks));
    return spill_open(canvas_bytes(job), &stitching->canvas);
}

void stitching_close(struct stitching *stitching) {
    spill_close(&stitching->canvas);
    free(stitching->line);
    free(stitching->pixels);
}

static struct pair picture_size(const struct stitching *stitching, int64_t position) {
    const struct order *order = order_of(stitching->job);
    return dataset_size(order->dataset, order_example(order, stitching->step, position));
}

static int64_t canvas_offset(const struct stitching *stitching, int64_t position,
                             struct pair place) {
    struct pair size = canvas_size(stitching->job, picture_size(stitching, position));
    return ((position * size.height + place.height) * size.width + place.width) *
           (int64_t)sizeof(uint16_t);
}

static tly_status take(void *context, struct pixel_run run) {
    struct stitching *stitching = context;
    const struct node *output = job_output(stitching->job);
    int64_t channels = output->shape.channels;
    float threshold = output->operation->flags & SQUASHES ? 0.5F : 0;
    for (int64_t index = 0; index < run.count; index++, run.scores += channels) {
        int64_t best = channels == 1 && run.scores[0] > threshold;
        for (int64_t class_index = 1; class_index < size_min(channels, stitching->classes);
             class_index++)
            best = run.scores[class_index] > run.scores[best] ? class_index : best;
        if (isnan(run.scores[0]))
            return FAIL(TLY_FAILED, "%s: the output, %s, is not a number",
                        dataset_example_name(
                            stitching->job->datasets[0],
                            order_example(order_of(stitching->job), stitching->step, run.position))
                            .text,
                        output->name);
        stitching->line[index] = (uint16_t)best;
        stitching->pixels[run.position * stitching->classes + best]++;
    }
    if (!stitching->job->options.masks)
        return TLY_OK;
    return spill_write(&stitching->canvas, canvas_offset(stitching, run.position, run.place),
                       run.count * (int64_t)sizeof(uint16_t), stitching->line);
}

struct pixel_listener stitching_listen(struct stitching *stitching, int64_t step) {
    if (!stitching->pixels)
        return (struct pixel_listener){0};
    stitching->step = step;
    memset(stitching->pixels, 0, (size_t)count_bytes(stitching->job));
    return (struct pixel_listener){take, stitching};
}

// ---- Writing ----

static int32_t value_of(const struct stitching *stitching, int64_t class_index) {
    const struct job *job = stitching->job;
    return job->mask_classes
               ? job->mask_classes->values[class_index]
               : (int32_t)class_index * (job_output(job)->shape.channels == 1 ? UINT8_MAX : 1);
}

struct writing {
    const struct stitching *stitching;
    int64_t position;
    struct png_request request;
};

static int64_t nearest(int64_t position, int64_t wanted, int64_t stored) {
    return (2 * position + 1) * stored / (2 * wanted);
}

static tly_status fill_line(void *context, int64_t row, void *line) {
    const struct writing *writing = context;
    const struct stitching *stitching = writing->stitching;
    struct shape shape = writing->request.shape;
    struct pair size = canvas_size(stitching->job, picture_size(stitching, writing->position));
    TRY(spill_read(&stitching->canvas,
                   canvas_offset(stitching, writing->position,
                                 (struct pair){nearest(row, shape.height, size.height), 0}),
                   size.width * (int64_t)sizeof(uint16_t), stitching->line));
    for (int64_t x = 0; x < shape.width; x++) {
        int32_t value = value_of(stitching, stitching->line[nearest(x, shape.width, size.width)]);
        for (int64_t channel = 0; channel < shape.channels; channel++)
            if (writing->request.depth == DEPTH_16)
                ((uint16_t *)line)[x] = (uint16_t)value;
            else
                ((uint8_t *)line)[x * shape.channels + channel] =
                    (uint8_t)(value & MASK_COLOUR ? value >> 8 * (2 - channel) : value);
    }
    return TLY_OK;
}

static tly_status write_mask(const struct stitching *stitching, int64_t position,
                             const char *path) {
    const struct mask_classes *known = stitching->job->mask_classes;
    int32_t largest = 0;
    for (int64_t class_index = 0; class_index < stitching->classes; class_index++)
        largest = (int32_t)size_max(largest, value_of(stitching, class_index));
    struct pair size = picture_size(stitching, position);
    bool in_colour = largest & MASK_COLOUR;
    if (!in_colour && largest > UINT16_MAX)
        return FAIL(TLY_INVALID, "%s: a PNG cannot hold the value %d; give --mask-values", path,
                    largest);
    struct writing writing = {
        stitching,
        position,
        {{size.height, size.width, in_colour ? 3 : 1},
         !in_colour && largest > UINT8_MAX ? DEPTH_16 : DEPTH_8,
         known && known->has_palette && largest <= UINT8_MAX ? known->palette : NULL,
         fill_line,
         &writing}};
    return picture_write_lines(path, &writing.request);
}

tly_status stitching_print(const struct stitching *stitching, int64_t position) {
    const struct job *job = stitching->job;
    int64_t example = order_example(order_of(job), stitching->step, position), total = 0;
    struct data_name input = dataset_example_name(job->datasets[0], example), path = {""};
    const int64_t *pixels = stitching->pixels + position * stitching->classes;
    if (job->options.masks) {
        path = job_picture_path(job, job->options.masks, example);
        TRY(write_mask(stitching, position, path.text));
    }
    if (job->json)
        TRY(print_json_part(job->results, "{",
                            json_pack("{soso*}", "input", json_name(input.text), "mask",
                                      *path.text ? json_name(path.text) : NULL)));
    else
        print_name(job->results, input.text);
    for (int64_t class_index = 0; class_index < stitching->classes; class_index++)
        total += pixels[class_index];
    for (int64_t class_index = 0, shown = 0; class_index < stitching->classes; class_index++) {
        double share = (double)pixels[class_index] / (double)total;
        const char *name = job_class_name(job, class_index);
        if (job->json) {
            fprintf(job->results, "%s%.9g", class_index ? "," : ",\"shares\":[", share);
        } else if (pixels[class_index]) {
            fputs(shown++ ? ", " : ": ", job->results);
            print_name(job->results,
                       name ? name
                            : mask_value_text(job->mask_classes ? job->mask_classes
                                                                : &(struct mask_classes){0},
                                              value_of(stitching, class_index))
                                  .text);
            fprintf(job->results, " (%.1f%%)", 100 * share);
        }
    }
    fputc(job->json ? ']' : '\n', job->results);
    return TLY_OK;
}
