#include "data/pictures/thumbnail.h"

#include <math.h>

#include "base/error.h"
#include "data/pictures/picture.h"

struct canvas {
    struct view view;
    int64_t height, width; // of the tiles' view
    int64_t bytes;         // of the pixels, and then the decoder
};

// Takes the smallest of the pyramid's levels that is large enough.
static tly_status plan_canvas(const char *slide, struct view tiles, struct canvas *canvas) {
    struct picture_facts facts;
    TRY(picture_survey(slide, tiles, &facts));
    canvas->height = tiles.shape.height ? tiles.shape.height : facts.height;
    canvas->width = tiles.shape.height ? tiles.shape.width : facts.width;
    int64_t longer = size_max(canvas->height, canvas->width);
    int64_t side = size_min(longer, THUMBNAIL_SIDE);
    struct view view = {
        {size_max(canvas->height * side / longer, 1), size_max(canvas->width * side / longer, 1),
         tiles.shape.channels},
        tiles.resize == INPUT_CROP ? INPUT_CROP : INPUT_STRETCH,
        DEPTH_FLOAT,
        .level = tiles.level,
        .page = tiles.page,
    };
    // In colour if it can be, whatever the model sees.
    view.shape.channels = 3;
    if (picture_survey(slide, view, &facts) != TLY_OK)
        view.shape.channels = tiles.shape.channels;
    TRY(picture_survey(slide, view, &facts));
    view.depth = facts.depth == DEPTH_8 ? DEPTH_8 : DEPTH_FLOAT;
    do {
        canvas->view = view;
        canvas->bytes = size_add(work_buffer_needed(shape_size(view.shape) * view.depth) +
                                     work_buffer_needed(3 * view.shape.height * view.shape.width),
                                 facts.decoder_bytes);
        view.level++;
    } while (picture_survey(slide, view, &facts) == TLY_OK && facts.width >= view.shape.width);
    return TLY_OK;
}

tly_status thumbnail_bytes(const char *slide, struct view view, int64_t *bytes) {
    struct canvas canvas;
    TRY(plan_canvas(slide, view, &canvas));
    *bytes = size_add(canvas.bytes, picture_writer_bytes(THUMBNAIL_SIDE));
    return TLY_OK;
}

// Deep samples seldom fill their range, so theirs is spread from black to white. Of many bands, the
// first three are shown.
static void to_bytes(const void *samples, struct view view, uint8_t *pixels) {
    int64_t count = view.shape.height * view.shape.width, channels = view.shape.channels;
    const float *deep = view.depth == DEPTH_FLOAT ? samples : NULL;
    float least = INFINITY, most = -INFINITY;
    for (int64_t index = 0; deep && index < count * channels; index++) {
        least = fminf(least, deep[index]);
        most = fmaxf(most, deep[index]);
    }
    for (int64_t index = 0; index < 3 * count; index++) {
        int64_t at = index / 3 * channels + size_min(index % 3, channels - 1);
        pixels[index] =
            deep ? (uint8_t)fminf(fmaxf(255 * (deep[at] - least) / (most - least), 0), 255)
                 : ((const uint8_t *)samples)[at];
    }
}

// From a faint blue to a strong yellow, which stand out on stained tissue and to every eye.
static void tint(struct bitmap picture, const struct canvas *canvas, struct rectangle place,
                 float share) {
    static const float cold[3] = {0, 70, 200}, hot[3] = {255, 225, 0};
    struct shape shape = picture.shape;
    int64_t top = size_max(place.top * shape.height / canvas->height, 0);
    int64_t left = size_max(place.left * shape.width / canvas->width, 0);
    int64_t bottom = size_max((place.top + place.height) * shape.height / canvas->height, top + 1);
    int64_t right = size_max((place.left + place.width) * shape.width / canvas->width, left + 1);
    float opacity = 0.3F + 0.4F * share;
    for (int64_t row = top; row < size_min(bottom, shape.height); row++)
        for (int64_t at = 3 * left; at < 3 * size_min(right, shape.width); at++) {
            uint8_t *sample = picture.pixels + 3 * row * shape.width + at;
            float colour = cold[at % 3] + share * (hot[at % 3] - cold[at % 3]);
            *sample = (uint8_t)((float)*sample + opacity * (colour - (float)*sample) + 0.5F);
        }
}

static tly_status draw(const char *path, const struct thumbnail_request *request,
                       const struct canvas *canvas, struct work_buffer buffer) {
    struct view view = canvas->view;
    struct bitmap picture = {{view.shape.height, view.shape.width, 3}, NULL};
    picture.pixels = work_buffer_take(&buffer, shape_size(picture.shape));
    void *samples = work_buffer_take(&buffer, shape_size(view.shape) * view.depth);
    TRY(picture_decode(request->slide, view, buffer, samples));
    to_bytes(samples, view, picture.pixels);

    struct rectangle place;
    float heaviest = 0;
    for (int64_t index = 0; index < request->tile_count; index++)
        heaviest = fmaxf(heaviest, request->tile(request->context, index, &place));
    for (int64_t index = 0; index < request->tile_count; index++) {
        float share = request->tile(request->context, index, &place) / heaviest;
        tint(picture, canvas, place, share > 0 ? fminf(share, 1) : 0);
    }
    if (request->paint)
        TRY(request->paint(request->context, picture));
    return picture_write_png(path, &picture);
}

tly_status thumbnail_write(const char *path, const struct thumbnail_request *request) {
    struct canvas canvas;
    TRY(plan_canvas(request->slide, request->view, &canvas));
    if (request->grid.height) {
        canvas.height = request->grid.height;
        canvas.width = request->grid.width;
    }
    struct work_buffer buffer;
    TRY(work_buffer_reserve(canvas.bytes, &buffer));
    tly_status status = draw(path, request, &canvas, buffer);
    work_buffer_release(&buffer);
    return status;
}
