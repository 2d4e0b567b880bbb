// Puts a predicted mask together from windows or bands, and writes it as a PNG.
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/spill.h"
#include "data/pictures/picture.h"
#include "tasks/masks/masks.h"
#include "tasks/scores.h"
#include "tasks/task.h"

struct stitching {
    int64_t classes;
    struct spill canvas; // a class for each pixel of each of a step's examples, if one is written
    uint16_t *line;
    double *shares;   // of each class in the current example
    int64_t pixels[]; // [example][class]; the two arrays above follow it
};

// One channel is a yes or no.
static int64_t count_classes(const struct model *model) {
    int64_t channels = model_output(model)->shape.channels;
    if (channels == 1)
        return 2;
    return model->mask_classes ? size_min(channels, model->mask_classes->count) : channels;
}

static bool writes_pictures(const struct settings *settings) {
    return settings->masks || settings->draw;
}

static struct pair canvas_size(const struct order *order, struct pair picture) {
    return order_covers(order) ? picture : order->dataset->request.labels.mask_size;
}

static int64_t canvas_bytes(const struct order *order) {
    struct pair size = canvas_size(order, order->dataset->summary.largest);
    return size_multiply(size_multiply(size.height * size.width, order_most_examples(order)),
                         sizeof(uint16_t));
}

static int64_t state_bytes(const struct model *model, const struct order *order) {
    int64_t counts = size_multiply(order_most_examples(order) + 1, count_classes(model));
    int64_t width = size_max(order->dataset->summary.widest, model_output(model)->shape.width);
    return size_add(size_multiply(width, sizeof(uint16_t)), size_multiply(counts, sizeof(int64_t)));
}

int64_t stitching_bytes(const struct model *model, const struct order *order,
                        const struct settings *settings) {
    if (!writes_pictures(settings))
        return state_bytes(model, order);
    return size_add(state_bytes(model, order),
                    spill_resident_bytes(canvas_bytes(order)) +
                        picture_writer_bytes(order->dataset->summary.widest));
}

tly_status stitching_begin(struct predictions *predictions) {
    const struct model *model = predictions->example.model;
    const struct order *order = predictions->example.order;
    int64_t classes = count_classes(model);
    if (model->mask_classes && model->mask_classes->count < classes)
        return FAIL(TLY_INVALID, "--mask-values: one output tells two values apart, so name both");
    struct stitching *stitching = predictions->state =
        calloc(1, sizeof *stitching + (size_t)state_bytes(model, order));
    if (!stitching)
        return OUT_OF_MEMORY();
    stitching->classes = classes;
    stitching->shares = (double *)(stitching->pixels + order_most_examples(order) * classes);
    stitching->line = (uint16_t *)(stitching->shares + classes);
    return writes_pictures(predictions->settings)
               ? spill_open(canvas_bytes(order), &stitching->canvas)
               : TLY_OK;
}

void stitching_free(struct predictions *predictions) {
    spill_close(&((struct stitching *)predictions->state)->canvas);
}

static struct pair picture_size(const struct example *example) {
    return dataset_size(example->order->dataset, example_index(example));
}

static int64_t canvas_offset(const struct example *example, struct pair place) {
    struct pair size = canvas_size(example->order, picture_size(example));
    return ((example->position * size.height + place.height) * size.width + place.width) *
           (int64_t)sizeof(uint16_t);
}

tly_status stitching_add(void *context, struct scored_pixels run) {
    const struct predictions *predictions = context;
    struct stitching *stitching = predictions->state;
    const struct node *output = model_output(run.example->model);
    int64_t channels = output->shape.channels;
    float threshold = output_is_probabilities(output) ? 0.5F : 0;
    for (int64_t index = 0; index < run.count; index++, run.scores += channels) {
        if (isnan(run.scores[0]))
            return FAIL(TLY_FAILED, "%s: the output, %s, is not a number",
                        example_name(run.example).text, output->name);
        int64_t best = channels == 1 && run.scores[0] > threshold;
        for (int64_t class_index = 1; class_index < size_min(channels, stitching->classes);
             class_index++)
            best = run.scores[class_index] > run.scores[best] ? class_index : best;
        stitching->line[index] = (uint16_t)best;
        stitching->pixels[run.example->position * stitching->classes + best]++;
    }
    if (!writes_pictures(predictions->settings))
        return TLY_OK;
    return spill_write(&stitching->canvas, canvas_offset(run.example, run.place),
                       run.count * (int64_t)sizeof(uint16_t), stitching->line);
}

// ---- Writing

static int32_t value_of(const struct model *model, int64_t class_index) {
    if (model->mask_classes)
        return model->mask_classes->values[class_index];
    return (int32_t)class_index * (model_output(model)->shape.channels == 1 ? UINT8_MAX : 1);
}

struct mask_file {
    const struct predictions *predictions;
    struct png_request request;
};

// Reads the canvas's line for line `y` of the mask at that height.
static tly_status read_canvas(const struct predictions *predictions, int64_t y, int64_t height,
                              int64_t *width) {
    const struct example *example = &predictions->example;
    const struct stitching *stitching = predictions->state;
    struct pair size = canvas_size(example->order, picture_size(example));
    *width = size.width;
    return spill_read(
        &stitching->canvas,
        canvas_offset(example, (struct pair){mask_nearest(y, height, size.height), 0}),
        size.width * (int64_t)sizeof(uint16_t), stitching->line);
}

// Tints all classes but the first.
static tly_status paint_classes(const void *context, struct bitmap picture) {
    const struct predictions *predictions = context;
    const uint16_t *classes = ((const struct stitching *)predictions->state)->line;
    uint8_t *pixel = picture.pixels;
    for (int64_t y = 0, width; y < picture.shape.height; y++) {
        TRY(read_canvas(predictions, y, picture.shape.height, &width));
        for (int64_t x = 0; x < picture.shape.width; x++, pixel += 3) {
            int class_index = classes[mask_nearest(x, picture.shape.width, width)];
            for (int channel = 0; class_index > 0 && channel < 3; channel++)
                pixel[channel] =
                    (uint8_t)((pixel[channel] + class_colour(class_index - 1)[channel]) / 2);
        }
    }
    return TLY_OK;
}

static tly_status fill_line(void *context, int64_t y, void *line) {
    const struct mask_file *file = context;
    const struct example *example = &file->predictions->example;
    const struct stitching *stitching = file->predictions->state;
    struct shape shape = file->request.shape;
    int64_t width;
    TRY(read_canvas(file->predictions, y, shape.height, &width));
    for (int64_t x = 0; x < shape.width; x++) {
        int32_t value =
            value_of(example->model, stitching->line[mask_nearest(x, shape.width, width)]);
        for (int64_t channel = 0; channel < shape.channels; channel++)
            if (file->request.depth == DEPTH_16)
                ((uint16_t *)line)[x] = (uint16_t)value;
            else
                ((uint8_t *)line)[x * shape.channels + channel] =
                    (uint8_t)(value & MASK_COLOUR ? value >> 8 * (2 - channel) : value);
    }
    return TLY_OK;
}

static tly_status write_mask(const struct predictions *predictions, const char *path) {
    const struct model *model = predictions->example.model;
    const struct mask_classes *known = model->mask_classes;
    int32_t largest = 0;
    for (int64_t class_index = 0; class_index < count_classes(model); class_index++)
        largest = (int32_t)size_max(largest, value_of(model, class_index));
    struct pair size = picture_size(&predictions->example);
    bool in_colour = largest & MASK_COLOUR;
    if (!in_colour && largest > UINT16_MAX)
        return FAIL(TLY_INVALID, "%s: a PNG cannot hold the value %d; give --mask-values", path,
                    largest);
    struct mask_file file = {
        predictions,
        {{size.height, size.width, in_colour ? 3 : 1},
         !in_colour && largest > UINT8_MAX ? DEPTH_16 : DEPTH_8,
         known && known->has_palette && largest <= UINT8_MAX ? known->palette : NULL,
         fill_line,
         &file}};
    return picture_write_lines(path, &file.request);
}

static double share_of(const void *stitching, int64_t class_index) {
    return ((const struct stitching *)stitching)->shares[class_index];
}

static struct data_name name_class(const struct model *model, int64_t class_index) {
    static const struct mask_classes numbered;
    const char *name = model_class_name(model, class_index);
    struct short_text value = mask_value_text(model->mask_classes ? model->mask_classes : &numbered,
                                              value_of(model, class_index));
    return name_format("%s", name ? name : value.text);
}

void stitching_tabulate(const struct predictions *predictions, struct cells cells) {
    const struct stitching *stitching = predictions->state;
    for (int64_t index = 0; index < stitching->classes; index++)
        cells_put_for_class(cells, "share", name_class(predictions->example.model, index).text,
                            index, stitching->shares[index]);
}

tly_status stitching_predict(struct predictions *predictions, struct result *result) {
    static const struct layout layout[] = {{.text = "{input}: {classes}"}, {0}};
    const struct example *example = &predictions->example;
    struct stitching *stitching = predictions->state;
    if (predictions->settings->masks) {
        struct data_name path = picture_file_path(
            example->order->dataset, predictions->settings->masks, example_index(example));
        TRY(write_mask(predictions, path.text));
        json_put(&result->object, "mask", json_name(path.text));
    }
    if (predictions->settings->draw)
        TRY(picture_draw(predictions, (struct thumbnail_request){.context = predictions,
                                                                 .paint = paint_classes}));
    int64_t *pixels = stitching->pixels + example->position * stitching->classes, total = 0;
    for (int64_t class_index = 0; class_index < stitching->classes; class_index++)
        total += pixels[class_index];
    json_t *classes = json_array();
    for (int64_t class_index = 0; class_index < stitching->classes; class_index++) {
        double share = stitching->shares[class_index] = (double)pixels[class_index] / (double)total;
        struct data_name text =
            name_format("%s (%.1f%%)", name_class(example->model, class_index).text, 100 * share);
        if (share > 0)
            json_push(&classes, json_name(text.text));
        pixels[class_index] = 0; // for the next step
    }
    result_add_list(
        result, (struct long_list){"shares", stitching->classes, stitching, .number = share_of});
    result_add_detail(result, "classes", classes);
    result->layout = layout;
    return TLY_OK;
}
