#include "kernels/picture.h"

#include <math.h>

#include "kernels/scalar.h"

static int64_t value_count(struct picture picture) {
    return picture.height * picture.width * picture.channels;
}

struct picture_map picture_map_then(struct picture_map first, struct picture_map second) {
    return (struct picture_map){
        second.top + first.top * second.down + first.left * second.down_by_x,
        second.left + first.top * second.across_by_y + first.left * second.across,
        first.down * second.down + first.across_by_y * second.down_by_x,
        first.down_by_x * second.down + first.across * second.down_by_x,
        first.down * second.across_by_y + first.across_by_y * second.across,
        first.down_by_x * second.across_by_y + first.across * second.across,
    };
}

struct picture_map picture_map_inverse(struct picture_map map) {
    struct picture_map turned_back = {0, 0, map.down, map.across_by_y, map.down_by_x, map.across};
    return picture_map_then(picture_shift(-map.top, -map.left), turned_back);
}

void picture_move(struct picture_map map, struct picture from, const float *source, struct picture to, float *target, bool add) {
    for (int64_t y = 0; y < to.height; y++)
        for (int64_t x = 0; x < to.width; x++) {
            int64_t pixel = picture_map_find(map, from, y, x);
            for (int64_t channel = 0; channel < to.channels; channel++)
                put_value(target++, pixel < 0 ? 0 : source[pixel * to.channels + channel], add);
        }
}

void picture_brighten(struct picture picture, float amount, const float *source, float *target) {
    for (int64_t at = 0; at < value_count(picture); at++)
        target[at] = source[at] + amount;
}

static double mean_of(const float *values, int64_t count, int64_t stride) {
    double total = 0;
    for (int64_t at = 0; at < count; at++)
        total += values[at * stride];
    return total / (double)count;
}

void picture_contrast(struct picture picture, double factor, const float *source, float *target,
                      bool add) {
    for (int64_t channel = 0; channel < picture.channels; channel++) {
        double mean = mean_of(source + channel, picture.height * picture.width, picture.channels);
        for (int64_t at = channel; at < value_count(picture); at += picture.channels)
            put_value(target + at, (source[at] - mean) * factor + mean, add);
    }
}

struct spread {
    double mean, scale;
    bool floored; // the picture is nearly flat, so its own deviation is not used
};

static struct spread spread_of(const float *values, int64_t count) {
    double mean = mean_of(values, count, 1), squares = 0;
    for (int64_t at = 0; at < count; at++)
        squares += (values[at] - mean) * (values[at] - mean);
    bool floored = squares < 1;
    return (struct spread){mean, sqrt((double)count / (floored ? 1 : squares)), floored};
}

void picture_standardize(struct picture picture, const float *source, float *target) {
    int64_t count = value_count(picture);
    struct spread spread = spread_of(source, count);
    for (int64_t at = 0; at < count; at++)
        target[at] = (float)((source[at] - spread.mean) * spread.scale);
}

void picture_standardize_gradient(struct picture picture, const float *source,
                                  const float *gradient, float *target, bool add) {
    int64_t count = value_count(picture);
    struct spread spread = spread_of(source, count);
    double mean = mean_of(gradient, count, 1), tilt = 0;
    for (int64_t at = 0; at < count && !spread.floored; at++)
        tilt += gradient[at] * (source[at] - spread.mean);
    tilt *= spread.scale * spread.scale / (double)count;
    for (int64_t at = 0; at < count; at++)
        put_value(target + at,
                  spread.scale * (gradient[at] - mean - tilt * (source[at] - spread.mean)), add);
}
