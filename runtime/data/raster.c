#include "data/raster.h"

#include <math.h>

#include "base/error.h"

void raster_describe(struct raster *raster, struct shape shape, enum depth depth) {
    raster->shape = shape;
    raster->depth = depth;
    raster->white = white_of(depth);
    raster->colours = shape.channels >= 3 ? COLOURS_RGB : COLOURS_GREY;
    raster->alpha = has_alpha(shape.channels) ? ALPHA_STRAIGHT : ALPHA_NONE;
}

tly_status raster_line(const struct raster *raster, int64_t row, int64_t left, int64_t count,
                       const uint8_t **line) {
    if (raster->find_line)
        return raster->find_line(raster->context, row, left, count, line);
    *line = raster->pixels +
            (row * raster->shape.width + left) * raster->shape.channels * raster->depth;
    return TLY_OK;
}

static float sample_at(const struct raster *raster, const uint8_t *line, int64_t index) {
    if (raster->depth == DEPTH_8)
        return line[index];
    if (raster->depth == DEPTH_16)
        return ((const uint16_t *)line)[index];
    return ((const float *)line)[index];
}

int64_t raster_shown_colours(const struct raster *raster) {
    return raster->colours == COLOURS_GREY || raster->colours == COLOURS_INVERTED ? 1 : 3;
}

bool raster_is_plain(const struct raster *raster, int64_t channels) {
    if (raster->colours != COLOURS_GREY && raster->colours != COLOURS_RGB)
        return raster->colours == COLOURS_BANDS;
    if (raster->shape.channels == raster_shown_colours(raster))
        return true;
    return raster->shape.channels == channels && raster->alpha != ALPHA_MULTIPLIED;
}

// Fills in the colours of the pixel whose samples begin at `at`, and returns its alpha.
static float read_pixel(const struct raster *raster, const uint8_t *line, int64_t at,
                        float *colours) {
    if (raster->colours == COLOURS_PALETTE) {
        const uint8_t *entry = raster->palette[line[at]];
        for (int colour = 0; colour < 3; colour++)
            colours[colour] = entry[colour];
        return entry[3];
    }
    float white = raster->white;
    int64_t count = raster_shown_colours(raster);
    bool ink = raster->colours == COLOURS_CMYK;
    float alpha = raster->alpha ? sample_at(raster, line, at + count + ink) : white;
    for (int64_t colour = 0; colour < count; colour++) {
        float value = sample_at(raster, line, at + colour);
        if (raster->alpha == ALPHA_MULTIPLIED && alpha > 0)
            value *= white / alpha;
        if (ink || raster->colours == COLOURS_INVERTED)
            value = white - value;
        colours[colour] = ink ? value * (1 - sample_at(raster, line, at + count) / white) : value;
    }
    return alpha;
}

void raster_show(const struct raster *raster, const uint8_t *line, int64_t count, bool alpha,
                 float *shown) {
    int64_t colours = raster_shown_colours(raster);
    for (int64_t column = 0; column < count; column++, shown += colours + alpha) {
        float opacity = read_pixel(raster, line, column * raster->shape.channels, shown);
        if (alpha)
            shown[colours] = opacity;
        else if (opacity < raster->white)
            for (int64_t colour = 0; colour < colours; colour++)
                shown[colour] = shown[colour] * opacity / raster->white + raster->white - opacity;
    }
}

int32_t raster_mask_value(const struct raster *raster, const uint8_t *line, int64_t column) {
    int64_t at = column * raster->shape.channels;
    float first = sample_at(raster, line, at);
    if (raster->colours != COLOURS_RGB) {
        int32_t mark = raster->has_no_data && first == raster->no_data ? MASK_NO_DATA : 0;
        if (raster->colours == COLOURS_INVERTED)
            first = raster->white - first;
        mark |= first > 0 && first != floorf(first) ? MASK_FRACTION : 0;
        return mark | (int32_t)lrintf(fminf(fmaxf(first, -MASK_COLOUR), MASK_COLOUR - 1));
    }
    int32_t packed = 0;
    for (int colour = 0; colour < 3; colour++) {
        float level = sample_at(raster, line, at + colour) * UINT8_MAX / raster->white + 0.5F;
        packed = packed << 8 | (level < UINT8_MAX ? level > 0 ? (int32_t)level : 0 : UINT8_MAX);
    }
    if (packed != (packed & 0xFF) * 0x010101)
        return MASK_COLOUR | packed;
    return raster->depth == DEPTH_FLOAT ? packed & 0xFF : (int32_t)first;
}
