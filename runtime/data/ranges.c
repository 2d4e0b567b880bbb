// Scaling pictures of more than 8 bits. A 12-bit camera fills a sixteenth of a 16-bit file's range,
// and floats have no range at all, so it is measured on the training set.
#include <math.h>

#include "base/random.h"
#include "data/pictures/picture.h"
#include "data/sources/source.h"

enum { MOST_PIECES = 256, MOST_VALUES_READ = 1 << 25, SAMPLE_VALUES = 1 << 15 };

static tly_status allocate(struct dataset *dataset) {
    dataset->ranges = calloc((size_t)dataset->request.shape.channels, sizeof *dataset->ranges);
    return dataset->ranges ? TLY_OK : OUT_OF_MEMORY();
}

tly_status ranges_read(struct dataset *dataset) {
    const char *text = dataset->request.pixel_range, *rest = text;
    if (!text || text_same_word(text, "none") || text_same_word(text, "auto"))
        return TLY_OK;
    TRY(allocate(dataset));
    bool is_shared = !strchr(text, ','), valid = true;
    for (int64_t channel = 0; valid && channel < dataset->request.shape.channels; channel++) {
        int length = (int)strcspn(rest, ",");
        struct data_name pair = name_format("%.*s", length, rest);
        char *high_text = pair.text;
        const char *low_text = strsep(&high_text, ":");
        double low = 0, high = 0;
        valid = high_text && text_to_number(low_text, &low) && text_to_number(high_text, &high) &&
                (float)low < (float)high && isfinite((float)high - (float)low);
        dataset->ranges[channel] = (struct pixel_range){(float)low, (float)high};
        rest += is_shared ? 0 : length + (rest[length] == ',');
    }
    if (valid && (is_shared || !*rest))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "--pixel-range %.100s: give LOW:HIGH, such as 0:4095; or one for each channel, "
                "with commas between; or auto or none",
                text);
}

char *ranges_text(const struct dataset *dataset) {
    const struct pixel_range *ranges = dataset->ranges;
    if (!ranges)
        return strdup("none");
    size_t count = (size_t)dataset->request.shape.channels;
    if (memcmp(ranges, ranges + 1, (count - 1) * sizeof *ranges) == 0)
        count = 1;
    char *text = malloc(count * 2 * 32), *end = text; // a double takes at most 24 characters
    for (size_t channel = 0; text && channel < count; channel++)
        end += sprintf(end, "%s%s:%s", channel ? "," : "", text_of_number(ranges[channel].low).text,
                       text_of_number(ranges[channel].high).text);
    return text;
}

// ---- Measuring ----

struct channel_sample {
    struct pixel_range extremes;
    int64_t seen;
    float *values; // a reservoir
};

struct measuring {
    float reservoirs[SAMPLE_VALUES], white;
    int64_t capacity;                 // of each channel's
    struct channel_sample channels[]; // and after them, a line of the picture
};

static void add_value(struct channel_sample *sample, int64_t capacity, float value) {
    if (!isfinite(value))
        return;
    uint64_t seen = (uint64_t)sample->seen++;
    sample->extremes.low = seen ? fminf(sample->extremes.low, value) : value;
    sample->extremes.high = seen ? fmaxf(sample->extremes.high, value) : value;
    uint64_t slot = seen < (uint64_t)capacity ? seen : random_mix(0, seen) % (seen + 1);
    if (slot < (uint64_t)capacity)
        sample->values[slot] = value;
}

// Reads a picture as the model would; of one that keeps its scale, a window that `key` chooses.
static tly_status measure_piece(const struct dataset *dataset, struct cursor *cursor,
                                struct measuring *measuring, int64_t picture, uint64_t key) {
    struct view view = source_view(dataset, PART_IMAGE);
    view.no_data_is_nan = true;
    struct picture_facts facts;
    TRY(picture_survey(source_name(dataset, PART_IMAGE, picture).text, view, &facts));
    if (facts.depth == DEPTH_8)
        return TLY_OK;
    measuring->white = facts.white;
    struct shape shape = dataset->request.shape;
    struct rectangle part = {0, 0, shape.height, shape.width};
    if (keeps_scale(view.resize)) {
        part.height = size_min(part.height, facts.height);
        part.width = size_min(part.width, facts.width);
        part.top = (int64_t)((key >> 32) % (uint64_t)(facts.height - part.height + 1));
        part.left = (int64_t)((uint32_t)key % (uint64_t)(facts.width - part.width + 1));
    }
    float *line = (float *)(measuring->channels + shape.channels);
    for (int64_t y = part.top; y < part.top + part.height; y++) {
        TRY(source_fetch(dataset, view, picture, (struct rectangle){y, part.left, 1, part.width},
                         cursor, line));
        for (int64_t at = 0; at < part.width * shape.channels; at++)
            add_value(&measuring->channels[at % shape.channels], measuring->capacity,
                      line[at] * facts.white);
    }
    return TLY_OK;
}

static int compare_floats(const void *left, const void *right) {
    float one = *(const float *)left, other = *(const float *)right;
    return (one > other) - (one < other);
}

// From the least value to the greatest, but for a few that lie far outside the rest, as hot pixels
// do.
static struct pixel_range used_range(struct channel_sample *sample, int64_t capacity) {
    int64_t count = size_min(sample->seen, capacity), few = count / 1000;
    if (count == 0)
        return sample->extremes;
    qsort(sample->values, (size_t)count, sizeof(float), compare_floats);
    float low = sample->values[few], high = sample->values[count - 1 - few], span = high - low;
    struct pixel_range all = sample->extremes;
    return (struct pixel_range){span > 0 && all.low < low - span ? low : all.low,
                                span > 0 && all.high > high + span ? high : all.high};
}

// Channels share one range, which keeps their colours, unless one would get under a quarter of it.
static tly_status choose_ranges(struct dataset *dataset, struct measuring *measuring) {
    TRY(allocate(dataset));
    struct pixel_range *ranges = dataset->ranges, *end = ranges + dataset->request.shape.channels;
    struct pixel_range shared = {INFINITY, -INFINITY};
    for (struct pixel_range *own = ranges; own < end; own++) {
        *own = used_range(&measuring->channels[own - ranges], measuring->capacity);
        if (own->low < own->high)
            shared =
                (struct pixel_range){fminf(shared.low, own->low), fmaxf(shared.high, own->high)};
    }
    float span = shared.high - shared.low, white = measuring->white;
    bool is_needed = shared.low < 0 || shared.high > white || span < white / 2;
    for (struct pixel_range *own = ranges; own < end; own++)
        if (own->low == own->high || own->high - own->low >= span / 4)
            *own = shared;
        else
            is_needed = true;
    if (!is_needed || !isfinite(span)) {
        free(dataset->ranges);
        dataset->ranges = NULL;
    }
    return TLY_OK;
}

static tly_status measure(struct dataset *dataset, struct cursor *cursor, void *memory) {
    struct measuring *measuring = memory;
    struct shape shape = dataset->request.shape;
    measuring->capacity = SAMPLE_VALUES / shape.channels;
    for (int64_t channel = 0; channel < shape.channels; channel++)
        measuring->channels[channel].values = measuring->reservoirs + channel * measuring->capacity;
    // A few large pictures give several windows each.
    int64_t pieces = size_min(MOST_PIECES, size_max(MOST_VALUES_READ / shape_size(shape), 4));
    pieces = size_min(pieces, dataset->rows * (keeps_scale(dataset->request.resize) ? 16 : 1));
    for (int64_t piece = 0; piece < pieces; piece++)
        TRY(measure_piece(dataset, cursor, measuring, piece * dataset->rows / pieces,
                          random_mix(0, (uint64_t)piece)));
    return choose_ranges(dataset, measuring);
}

// A mean and a deviation such as ImageNet's, or those that make bytes, are for pixels from 0 to 1.
// Any others must have been measured on the files' own values.
static bool model_has_own_scale(struct pixel_scale scale) {
    if (!scale.scale)
        return false;
    float deviation = 1 / (UINT8_MAX * scale.scale[0]), mean = -scale.shift[0] * deviation;
    bool makes_bytes = fabsf(scale.scale[0] - 1) < 0.01F;
    return mean < 0 || mean > 1 || deviation > 1.01F || (deviation < 0.1F && !makes_bytes);
}

tly_status ranges_measure(struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    const struct dataset *training = request->training_set;
    struct shape shape = request->shape;
    if (training && training->ranges && !dataset->ranges) {
        TRY(allocate(dataset));
        memcpy(dataset->ranges, training->ranges, (size_t)shape.channels * sizeof *dataset->ranges);
    }
    if (!dataset->deep || dataset->ranges || !request->pixel_range ||
        !text_same_word(request->pixel_range, "auto") || request->purpose != FOR_TRAINING ||
        model_has_own_scale(request->scale))
        return TLY_OK;
    size_t bytes =
        sizeof(struct measuring) + (size_t)shape.channels * sizeof(struct channel_sample);
    return source_with_cursor(dataset, (int64_t)bytes + dataset_line_bytes(dataset, PART_IMAGE),
                              measure);
}
