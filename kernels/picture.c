#include "kernels/picture.h"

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

void picture_move(struct picture_map map, struct picture from, const float *source,
                  struct picture to, float *target, bool add) {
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
