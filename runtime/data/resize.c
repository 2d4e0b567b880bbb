// Resampling is Pillow's BILINEAR: a triangle as wide as the shrinking, so every pixel counts.
// It works a line at a time, on the picture as stored, and turns it upright as it writes.
#include "data/resize.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"

typedef float pixel __attribute__((vector_size(MOST_PICTURE_CHANNELS * sizeof(float))));

// Maps the stored direction's `stored` pixels, or the middle `used` of them, onto `wanted`.
struct scale {
    int64_t stored, wanted;
    double used;
};

struct taps {
    int64_t first, count;
    float *weights;
};

// Where the pixel at a stored row and column goes.
struct target {
    uint8_t *corner;
    int64_t row_step, column_step, channels;
};

static bool has_alpha(int64_t channels) {
    return channels % 2 == 0;
}

static void lay_on_white(struct raster *raster) {
    int64_t colours = --raster->shape.channels;
    const uint8_t *from = raster->pixels;
    uint8_t *to = raster->pixels;
    for (int64_t left = raster->shape.height * raster->shape.width; left > 0; left--) {
        int alpha = from[colours];
        for (int64_t colour = 0; colour < colours; colour++)
            *to++ = (uint8_t)((from[colour] * alpha + 255 * (255 - alpha) + 127) / 255);
        from += colours + 1;
    }
}

static inline void convert_pixel(const uint8_t *from, int64_t from_channels, uint8_t *to,
                                 int64_t to_channels) {
    bool coloured = from_channels >= 3;
    if (to_channels >= 3) {
        to[0] = from[0];
        to[1] = from[coloured ? 1 : 0];
        to[2] = from[coloured ? 2 : 0];
    } else if (coloured) { // ITU-R 601 luma, rounded as Pillow does
        to[0] = (uint8_t)((from[0] * 19595 + from[1] * 38470 + from[2] * 7471 + 32768) >> 16);
    } else {
        to[0] = from[0];
    }
    if (has_alpha(to_channels))
        to[to_channels - 1] = has_alpha(from_channels) ? from[from_channels - 1] : 255;
}

static struct target aim(uint8_t *pixels, struct shape shape, int orientation) {
    int64_t down = shape.width * shape.channels;
    int64_t across = shape.channels;
    if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) {
        pixels += (shape.height - 1) * down;
        down = -down;
    }
    if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) {
        pixels += (shape.width - 1) * across;
        across = -across;
    }
    return is_sideways(orientation) ? (struct target){pixels, across, down, shape.channels}
                                    : (struct target){pixels, down, across, shape.channels};
}

static void copy_raster(struct raster source, struct target target) {
    const uint8_t *from = source.pixels;
    for (int64_t row = 0; row < source.shape.height; row++)
        for (int64_t column = 0; column < source.shape.width; column++) {
            convert_pixel(from, source.shape.channels,
                          target.corner + row * target.row_step + column * target.column_step,
                          target.channels);
            from += source.shape.channels;
        }
}

static struct taps find_taps(struct scale scale, int64_t position, float *weights) {
    double step = scale.used / (double)scale.wanted;
    double reach = fmax(step, 1);
    double centre = ((double)scale.stored - scale.used) / 2 + ((double)position + 0.5) * step;
    int64_t first = size_max((int64_t)(centre - reach + 0.5), 0);
    int64_t count = size_min((int64_t)(centre + reach + 0.5), scale.stored) - first;
    float total = 0;
    for (int64_t tap = 0; tap < count; tap++) {
        weights[tap] = (float)fmax(1 - fabs((double)(first + tap) + 0.5 - centre) / reach, 0);
        total += weights[tap];
    }
    for (int64_t tap = 0; tap < count; tap++)
        weights[tap] /= total;
    return (struct taps){first, count, weights};
}

static void add_line(float *restrict sums, const uint8_t *restrict line, int64_t count,
                     float weight) {
    enum { BLOCK = 16 }; // a fixed count is what compilers vectorise at -O2
    int64_t done = 0;
    for (; done + BLOCK <= count; done += BLOCK)
        for (int64_t index = 0; index < BLOCK; index++)
            sums[done + index] += weight * (float)line[done + index];
    for (; done < count; done++)
        sums[done] += weight * (float)line[done];
}

// Lanes past `channels` pick up the next pixel, and are not used.
static void write_pixel(const float *line, int64_t channels, struct taps taps, uint8_t *to,
                        int64_t to_channels) {
    pixel sum = {0.5F, 0.5F, 0.5F, 0.5F};
    for (int64_t tap = 0; tap < taps.count; tap++) {
        pixel value;
        memcpy(&value, line + (taps.first + tap) * channels, sizeof value);
        sum += taps.weights[tap] * value;
    }
    uint8_t rounded[] = {(uint8_t)sum[0], (uint8_t)sum[1], (uint8_t)sum[2], (uint8_t)sum[3]};
    convert_pixel(rounded, channels, to, to_channels);
}

static int64_t line_bytes(int64_t width) {
    return size_multiply(width + 1, sizeof(pixel));
}

// Room for the weights of every position along one direction.
static int64_t weight_bytes(int64_t stored, int64_t wanted) {
    return size_multiply(size_add(2 * stored, size_multiply(3, wanted)), sizeof(float));
}

static tly_status resample(struct raster source, struct scale rows, struct scale columns,
                           struct room room, struct target target) {
    float *line = room_take(&room, line_bytes(columns.stored));
    float *row_weights = room_take(&room, weight_bytes(rows.stored, 1));
    float *column_weights = room_take(&room, weight_bytes(columns.stored, columns.wanted));
    struct taps *across = room_take(&room, columns.wanted * (int64_t)sizeof *across);
    if (!line || !row_weights || !column_weights || !across)
        return OUT_OF_MEMORY();
    for (int64_t column = 0; column < columns.wanted; column++) {
        across[column] = find_taps(columns, column, column_weights);
        column_weights += across[column].count;
    }

    int64_t length = columns.stored * source.shape.channels;
    for (int64_t row = 0; row < rows.wanted; row++) {
        struct taps down = find_taps(rows, row, row_weights);
        memset(line, 0, (size_t)length * sizeof *line + sizeof(pixel));
        for (int64_t tap = 0; tap < down.count; tap++)
            add_line(line, source.pixels + (down.first + tap) * length, length, down.weights[tap]);
        for (int64_t column = 0; column < columns.wanted; column++)
            write_pixel(line, source.shape.channels, across[column],
                        target.corner + row * target.row_step + column * target.column_step,
                        target.channels);
    }
    return TLY_OK;
}

tly_status resize_allowed(int64_t height, int64_t width, struct shape shape,
                          enum input_resize resize) {
    if (resize != INPUT_REFUSE || (height == shape.height && width == shape.width))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "is %" PRId64 "x%" PRId64 " (height x width), but the model's input is %" PRId64
                "x%" PRId64 " with resize=refuse",
                height, width, shape.height, shape.width);
}

int64_t resize_bytes(int64_t height, int64_t width, struct shape shape) {
    int64_t stored = size_max(height, width);
    int64_t wanted = size_max(shape.height, shape.width);
    int64_t once = room_needed(line_bytes(stored)) + room_needed(weight_bytes(stored, 1));
    return size_add(size_add(once, room_needed(weight_bytes(stored, wanted))),
                    room_needed(size_multiply(wanted, sizeof(struct taps))));
}

tly_status resize_raster(struct raster source, struct shape shape, enum input_resize resize,
                         struct room room, uint8_t *pixels) {
    bool sideways = is_sideways(source.orientation);
    struct scale rows = {source.shape.height, sideways ? shape.width : shape.height,
                         (double)source.shape.height};
    struct scale columns = {source.shape.width, sideways ? shape.height : shape.width,
                            (double)source.shape.width};
    TRY(resize_allowed(sideways ? columns.stored : rows.stored,
                       sideways ? rows.stored : columns.stored, shape, resize));
    if (resize == INPUT_CROP) {
        double step = fmin(rows.used / (double)rows.wanted, columns.used / (double)columns.wanted);
        rows.used = step * (double)rows.wanted;
        columns.used = step * (double)columns.wanted;
    }
    if (has_alpha(source.shape.channels) && !has_alpha(shape.channels))
        lay_on_white(&source);

    struct target target = aim(pixels, shape, source.orientation);
    if (rows.stored != rows.wanted || columns.stored != columns.wanted)
        return resample(source, rows, columns, room, target);
    copy_raster(source, target);
    return TLY_OK;
}
