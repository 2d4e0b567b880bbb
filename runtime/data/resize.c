// Resampling is Pillow's BILINEAR: a triangle as wide as the shrinking, so every pixel counts.
// It works down the picture as stored, a line at a time, and turns it upright as it writes.
#include "data/resize.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"

enum { LANES = MOST_PICTURE_CHANNELS, MOST_KEPT_SHRINKING = 8 };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

// ---- Geometry ----

// Maps a stored direction's `stored` pixels, or the middle `used` of them, onto `wanted`.
struct scale {
    int64_t stored, wanted;
    double used;
};

struct axis_scales {
    struct scale rows, columns;
};

// The positions of a scale that are asked for, and the bytes between their pixels.
struct axis_part {
    int64_t first, count, stride;
};

struct filter_taps {
    int64_t first, count;
    float *weights;
};

static double step_of(struct scale scale) {
    return scale.used / (double)scale.wanted;
}

static double centre_of(struct scale scale, int64_t position) {
    return ((double)scale.stored - scale.used) / 2 + ((double)position + 0.5) * step_of(scale);
}

// The most stored pixels that `count` neighbouring positions read.
static int64_t span_of(struct scale scale, int64_t count) {
    return size_min(size_of_double(step_of(scale) * (double)(count + 1) + 4), scale.stored);
}

struct shape resize_shape(const struct raster *source, struct view view) {
    if (view.shape.height)
        return view.shape;
    struct shape own = source->shape;
    return is_sideways(source->orientation)
               ? (struct shape){own.width, own.height, view.shape.channels}
               : (struct shape){own.height, own.width, view.shape.channels};
}

static struct axis_scales find_scales(const struct raster *source, struct view view) {
    struct shape shape = resize_shape(source, view);
    bool sideways = is_sideways(source->orientation);
    struct scale rows = {source->shape.height, sideways ? shape.width : shape.height,
                         (double)source->shape.height};
    struct scale columns = {source->shape.width, sideways ? shape.height : shape.width,
                            (double)source->shape.width};
    if (view.resize == INPUT_CROP) {
        double step = fmin(step_of(rows), step_of(columns));
        rows.used = step * (double)rows.wanted;
        columns.used = step * (double)columns.wanted;
    }
    return (struct axis_scales){rows, columns};
}

static int64_t most_positions(const struct raster *source, struct view view, struct scale columns) {
    bool bounded = view.widest && !is_sideways(source->orientation);
    return bounded ? size_min(view.widest, columns.wanted) : columns.wanted;
}

struct pair resize_reach(const struct raster *source, struct view view) {
    struct axis_scales scales = find_scales(source, view);
    int64_t positions = most_positions(source, view, scales.columns);
    // Rectangles narrower than the view are taken for square tiles, whose neighbours read the same
    // lines.
    int64_t lines = size_max(OVERLAP_LINES, positions < scales.columns.wanted ? positions : 0);
    return (struct pair){size_min(span_of(scales.rows, lines), MOST_KEPT_SHRINKING * lines),
                         span_of(scales.columns, positions)};
}

// Clips one direction of an upright rectangle, and moves `corner` to its first stored position.
static struct axis_part clip_axis(struct axis_part part, int64_t size, bool mirrored,
                                  uint8_t **corner) {
    int64_t first = size_max(part.first, 0);
    int64_t end = size_min(part.first + part.count, size);
    if (end <= first)
        return (struct axis_part){0};
    *corner += ((mirrored ? end - 1 : first) - part.first) * part.stride;
    return mirrored ? (struct axis_part){size - end, end - first, -part.stride}
                    : (struct axis_part){first, end - first, part.stride};
}

static struct filter_taps find_taps(struct scale scale, int64_t position, float *weights) {
    double reach = fmax(step_of(scale), 1);
    double centre = centre_of(scale, position);
    int64_t first = size_max((int64_t)(centre - reach + 0.5), 0);
    int64_t count = size_min((int64_t)(centre + reach + 0.5), scale.stored) - first;
    float total = 0;
    for (int64_t tap = 0; tap < count; tap++) {
        weights[tap] = (float)fmax(1 - fabs((double)(first + tap) + 0.5 - centre) / reach, 0);
        total += weights[tap];
    }
    for (int64_t tap = 0; tap < count; tap++)
        weights[tap] /= total;
    return (struct filter_taps){first, count - (count > 1 && weights[count - 1] == 0), weights};
}

// ---- Pixels ----

struct resizing {
    const struct raster *source;
    struct view view;
    struct axis_scales scales;
    struct axis_part down, across; // as stored
    uint8_t *corner;

    bool plain, alpha;
    int64_t channels;                 // of the lines that are summed
    int64_t left, width;              // the stored columns that they cover
    float gain, bias;                 // to the view's white, and for rounding
    const struct pixel_range *ranges; // if they apply to this raster
};

// At -O2, compilers vectorise only a loop whose count is fixed.
#define DEFINE_ADD(name, type)                                                            \
    static void name(float *restrict sums, const void *restrict from, int64_t count,      \
                     float weight) {                                                      \
        enum { BLOCK = 16 };                                                              \
        int64_t done = 0;                                                                 \
        for (; done + BLOCK <= count; done += BLOCK)                                      \
            for (int64_t index = 0; index < BLOCK; index++)                               \
                sums[done + index] += weight * (float)((const type *)from)[done + index]; \
        for (; done < count; done++)                                                      \
            sums[done] += weight * (float)((const type *)from)[done];                     \
    }
DEFINE_ADD(add_bytes, uint8_t)
DEFINE_ADD(add_words, uint16_t)
DEFINE_ADD(add_floats, float)

static void add_line(const struct resizing *work, const void *line, struct filter_taps taps,
                     int64_t row, float *sums) {
    if (row < taps.first || row >= taps.first + taps.count)
        return;
    enum depth depth = work->plain ? work->source->depth : DEPTH_FLOAT;
    (depth == DEPTH_8 ? add_bytes
     : depth == DEPTH_16
         ? add_words
         : add_floats)(sums, line, work->width * work->channels, taps.weights[row - taps.first]);
}

static inline void store(void *pixel, enum depth depth, int64_t channel, float value) {
    if (depth == DEPTH_FLOAT)
        ((float *)pixel)[channel] = value;
    else
        ((uint8_t *)pixel)[channel] =
            (uint8_t)(value > 0 ? value < UINT8_MAX ? value : UINT8_MAX : 0);
}

// ITU-R 601, rounded as Pillow does.
static float luma(lanes colour, enum depth depth) {
    if (depth == DEPTH_FLOAT)
        return 0.299F * colour[0] + 0.587F * colour[1] + 0.114F * colour[2];
    static const int64_t shares[] = {19595, 38470, 7471};
    int64_t sum = 32768;
    for (int lane = 0; lane < 3; lane++)
        sum += shares[lane] * (fabsf(colour[lane]) < 0x1p31F ? (int64_t)colour[lane] : 0);
    return (float)(sum >> 16);
}

static inline lanes convert(lanes from, int64_t channels, int64_t wanted, enum depth depth) {
    float alpha = has_alpha(channels) ? from[channels - 1] : white_of(depth);
    if (wanted < 3)
        return (lanes){channels < 3 ? from[0] : luma(from, depth), alpha};
    return channels < 3 ? (lanes){from[0], from[0], from[0], alpha}
                        : (lanes){from[0], from[1], from[2], alpha};
}

// Lanes past the last channel pick up the next pixel, and are not used.
static void write_line(const struct resizing *work, const float *sums,
                       const struct filter_taps *across, uint8_t *pixel) {
    int64_t channels = work->channels, wanted = work->view.shape.channels;
    enum depth depth = work->view.depth;
    for (int64_t column = 0; column < work->across.count; column++) {
        struct filter_taps taps = across[column];
        for (int64_t first = 0; first < channels; first += LANES) {
            const float *from = sums + (taps.first - work->left) * channels + first;
            lanes sum = (lanes){0} + work->bias;
            for (int64_t tap = 0; tap < taps.count; tap++) {
                lanes value;
                memcpy(&value, from + tap * channels, sizeof value);
                sum += taps.weights[tap] * value;
            }
            sum *= work->gain;
            if (channels != wanted)
                sum = convert(sum, channels, wanted, depth);
            for (int64_t lane = 0; lane < size_min(LANES, wanted - first); lane++) {
                const struct pixel_range *range = work->ranges ? &work->ranges[first + lane] : NULL;
                store(pixel + column * work->across.stride, depth, first + lane,
                      range ? (sum[lane] - range->low) / (range->high - range->low) : sum[lane]);
            }
        }
    }
}

// ---- Resampling, picking the nearest, or copying ----

struct sizes {
    int64_t line, row_weights, column_weights, taps;
};

static struct sizes size_work(const struct raster *source, struct view view) {
    struct axis_scales scales = find_scales(source, view);
    int64_t positions = most_positions(source, view, scales.columns);
    int64_t span = span_of(scales.columns, positions);
    int64_t channels = size_max(source->shape.channels, LANES);
    return (struct sizes){
        work_buffer_needed((span * channels + LANES) * (int64_t)sizeof(float)),
        work_buffer_needed((span_of(scales.rows, 1) + 1) * (int64_t)sizeof(float)),
        work_buffer_needed(size_multiply(size_add(2 * span, 3 * positions), sizeof(float))),
        work_buffer_needed(size_multiply(positions, sizeof(struct filter_taps))),
    };
}

int64_t resize_work_bytes(const struct raster *source, struct view view) {
    struct sizes sizes = size_work(source, view);
    return view.mask ? sizes.taps
                     : size_add(3 * sizes.line + 2 * sizes.row_weights,
                                size_add(sizes.column_weights, sizes.taps));
}

// Neighbouring output lines read the same stored lines. Each stored line is added to both sums at
// once, because a compressed file cannot cheaply go back.
static tly_status resample(struct resizing *work, struct work_buffer buffer) {
    struct sizes sizes = size_work(work->source, work->view);
    float *sums[] = {work_buffer_take(&buffer, sizes.line), work_buffer_take(&buffer, sizes.line)};
    float *weights[] = {work_buffer_take(&buffer, sizes.row_weights),
                        work_buffer_take(&buffer, sizes.row_weights)};
    float *shown = work_buffer_take(&buffer, sizes.line);
    float *column_weights = work_buffer_take(&buffer, sizes.column_weights);
    struct filter_taps *across = work_buffer_take(&buffer, sizes.taps);
    int64_t right = 0;
    for (int64_t column = 0; column < work->across.count; column++) {
        struct filter_taps taps =
            find_taps(work->scales.columns, work->across.first + column, column_weights);
        across[column] = taps;
        column_weights += taps.count;
        right = size_max(right, taps.first + taps.count);
    }
    work->left = across[0].first;
    work->width = right - work->left;
    size_t line_bytes = (size_t)(work->width * work->channels + LANES) * sizeof(float);

    struct filter_taps next = find_taps(work->scales.rows, work->down.first, weights[0]);
    int64_t row = next.first;
    memset(sums[0], 0, line_bytes);
    for (int64_t done = 0; done < work->down.count; done++) {
        struct filter_taps taps = next;
        float *own = sums[done % 2], *ahead = sums[(done + 1) % 2];
        next.count = 0;
        if (done + 1 < work->down.count)
            next =
                find_taps(work->scales.rows, work->down.first + done + 1, weights[(done + 1) % 2]);
        memset(ahead, 0, line_bytes);
        struct filter_taps shared = next.first >= row ? next : (struct filter_taps){0};
        for (; row < taps.first + taps.count; row++) {
            const uint8_t *line = NULL;
            TRY(raster_line(work->source, row, work->left, work->width, &line));
            if (!work->plain)
                raster_show(work->source, line, work->width, work->alpha, shown);
            add_line(work, work->plain ? (const void *)line : shown, taps, row, own);
            add_line(work, work->plain ? (const void *)line : shown, shared, row, ahead);
        }
        row = shared.count ? size_max(row, next.first) : next.first;
        write_line(work, own, across, work->corner + done * work->down.stride);
    }
    return TLY_OK;
}

static int64_t nearest(struct scale scale, int64_t position) {
    return size_min((int64_t)centre_of(scale, position), scale.stored - 1);
}

static tly_status pick_nearest(const struct resizing *work, struct work_buffer buffer) {
    int64_t *columns = work_buffer_take(&buffer, work->across.count * (int64_t)sizeof *columns);
    for (int64_t column = 0; column < work->across.count; column++)
        columns[column] = nearest(work->scales.columns, work->across.first + column);
    int64_t left = columns[0], width = columns[work->across.count - 1] + 1 - left;
    for (int64_t done = 0; done < work->down.count; done++) {
        const uint8_t *line = NULL;
        TRY(raster_line(work->source, nearest(work->scales.rows, work->down.first + done), left,
                        width, &line));
        uint8_t *to = work->corner + done * work->down.stride;
        for (int64_t column = 0; column < work->across.count; column++)
            *(int32_t *)(to + column * work->across.stride) =
                raster_mask_value(work->source, line, columns[column] - left);
    }
    return TLY_OK;
}

static tly_status copy_lines(const struct resizing *work) {
    for (int64_t done = 0; done < work->down.count; done++) {
        const uint8_t *line = NULL;
        TRY(raster_line(work->source, work->down.first + done, work->across.first,
                        work->across.count, &line));
        memcpy(work->corner + done * work->down.stride, line,
               (size_t)(work->across.count * work->across.stride));
    }
    return TLY_OK;
}

static bool is_unchanged(const struct resizing *work) {
    const struct raster *source = work->source;
    return work->plain && work->channels == work->view.shape.channels &&
           source->depth == work->view.depth && work->gain == 1 && !work->ranges &&
           source->orientation == 1 && work->scales.rows.stored == work->scales.rows.wanted &&
           work->scales.columns.stored == work->scales.columns.wanted;
}

tly_status resize_part(const struct raster *source, struct view view, struct rectangle part,
                       struct work_buffer buffer, void *pixels) {
    if (buffer.bytes < resize_work_bytes(source, view))
        return OUT_OF_MEMORY();
    struct resizing work = {source, view, find_scales(source, view), .corner = pixels};
    struct shape shape = resize_shape(source, view);
    int64_t pixel_bytes = view.mask ? (int64_t)sizeof(int32_t) : shape.channels * view.depth;
    int turn = source->orientation;
    struct axis_part down =
        clip_axis((struct axis_part){part.top, part.height, part.width * pixel_bytes}, shape.height,
                  (turn - 1) % 4 >= 2, &work.corner);
    struct axis_part across = clip_axis((struct axis_part){part.left, part.width, pixel_bytes},
                                        shape.width, turn % 4 >= 2, &work.corner);
    if (!down.count || !across.count)
        return TLY_OK;
    work.down = is_sideways(turn) ? across : down;
    work.across = is_sideways(turn) ? down : across;
    if (work.across.count > most_positions(source, view, work.scales.columns))
        return FAIL(TLY_INVALID, "a rectangle is wider than the view allows");
    if (view.mask)
        return pick_nearest(&work, buffer);

    work.plain = raster_is_plain(source, shape.channels);
    work.alpha = has_alpha(shape.channels);
    work.channels = work.plain ? source->shape.channels : raster_shown_colours(source) + work.alpha;
    work.ranges = source->depth == DEPTH_8 ? NULL : view.ranges;
    work.gain = work.ranges ? 1 : white_of(view.depth) / source->white;
    work.bias = view.depth == DEPTH_FLOAT ? 0 : 0.5F / work.gain;
    return is_unchanged(&work) ? copy_lines(&work) : resample(&work, buffer);
}

// ---- Checks ----

tly_status resize_check(const struct raster *source, struct view view) {
    int64_t stored = source->shape.channels, wanted = view.shape.channels;
    if (view.mask && (source->colours == COLOURS_BANDS || source->colours == COLOURS_CMYK))
        return FAIL(TLY_INVALID, "has %" PRId64 " channels, but a mask is grey or in colour",
                    stored);
    bool converts = source->colours != COLOURS_BANDS && wanted <= MOST_PICTURE_CHANNELS;
    if (!view.mask && !converts && !(stored == wanted && raster_is_plain(source, wanted)))
        return FAIL(TLY_INVALID, "has %" PRId64 " channel%s, but the model's input has %" PRId64,
                    stored, stored == 1 ? "" : "s", wanted);
    struct shape own = resize_shape(source, (struct view){0}), shape = resize_shape(source, view);
    if (view.resize != INPUT_REFUSE || (own.height == shape.height && own.width == shape.width))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "is %" PRId64 "x%" PRId64 " (height x width), but the model's input is %" PRId64
                "x%" PRId64 " with resize=refuse",
                own.height, own.width, shape.height, shape.width);
}
