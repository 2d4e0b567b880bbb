// Pieces that cover a picture at its own scale, and a slide's tiles as a bag.
#include <math.h>

#include "data/sources/source.h"

// A blank tile is glass or padding: evenly near white, or evenly black. In shares of white.
#define LEAST_WHITE 0.8
#define MOST_WHITE_SPREAD 0.02
#define MOST_BLACK 0.004

int64_t pieces_along(int64_t length, int64_t size, int64_t stride) {
    return 1 + divide_up(size_max(length - size, 0), stride);
}

int64_t piece_start(int64_t length, int64_t size, int64_t stride, int64_t index) {
    return size_min(index * stride, size_max(length - size, 0));
}

static int64_t count_tiles(const struct dataset *dataset, int64_t picture, int64_t *across) {
    struct pair size = dataset_size(dataset, picture);
    struct shape tile = dataset->request.shape;
    *across = pieces_along(size.width, tile.width, tile.width);
    return size_multiply(*across, pieces_along(size.height, tile.height, tile.height));
}

// `size` is that of the part that lies in the picture.
static bool channel_is_blank(const struct dataset *dataset, const void *tile, struct pair size,
                             int64_t channel) {
    struct shape shape = dataset->request.shape;
    double sum = 0, squares = 0, pixels = (double)(size.height * size.width);
    for (int64_t y = 0; y < size.height; y++)
        for (int64_t x = 0, at = y * shape.width * shape.channels + channel; x < size.width;
             x++, at += shape.channels) {
            double value = dataset->type == TLY_U8 ? ((const uint8_t *)tile)[at] / 255.0
                                                   : ((const float *)tile)[at];
            sum += value, squares += value * value;
        }
    double mean = sum / pixels, spread = sqrt(fmax(squares / pixels - mean * mean, 0));
    // In a picture of more than 8 bits, white is not known, so only one flat value is blank.
    if (dataset->type != TLY_U8)
        return spread <= 1e-6 * fabs(mean);
    return mean + spread <= MOST_BLACK || (mean >= LEAST_WHITE && spread <= MOST_WHITE_SPREAD);
}

// With `pixels`, blank tiles are left out. A bag needs a row, so a blank picture keeps its last.
static tly_status cut_picture(struct dataset *dataset, int64_t picture, struct cursor *cursor,
                              void *pixels) {
    struct pair size = dataset_size(dataset, picture);
    struct shape shape = dataset->request.shape;
    int64_t across, count = count_tiles(dataset, picture, &across), first = dataset->rows;
    for (int64_t index = 0; index < count; index++) {
        struct piece tile = {picture,
                             piece_start(size.height, shape.height, shape.height, index / across),
                             piece_start(size.width, shape.width, shape.width, index % across)};
        bool blank = pixels != NULL;
        if (blank)
            TRY(source_fetch(dataset, source_view(dataset, PART_IMAGE), picture,
                             (struct rectangle){tile.top, tile.left, shape.height, shape.width},
                             cursor, pixels));
        for (int64_t channel = 0; blank && channel < shape.channels; channel++)
            blank = channel_is_blank(dataset, pixels,
                                     (struct pair){size_min(size.height, shape.height),
                                                   size_min(size.width, shape.width)},
                                     channel);
        if (blank && index + 1 == count && dataset->rows == first) {
            dataset->summary.blank_slides++;
            blank = false;
        }
        if (!blank)
            dataset->tiles[dataset->rows++] = tile;
        dataset->summary.blank_tiles += blank;
    }
    dataset->bag_starts[picture + 1] = dataset->rows;
    dataset->largest_example = size_max(dataset->largest_example, dataset->rows - first);
    return TLY_OK;
}

static tly_status cut_pictures(struct dataset *dataset, struct cursor *cursor, void *pixels) {
    dataset->rows = 0;
    dataset->request.bags = true;
    for (int64_t picture = 0; picture < dataset->examples; picture++)
        TRY(cut_picture(dataset, picture, cursor, pixels));
    return TLY_OK;
}

tly_status tiles_cut(struct dataset *dataset, bool leave_out_blank) {
    int64_t count = 0, across;
    for (int64_t picture = 0; picture < dataset->examples; picture++)
        count = size_add(count, count_tiles(dataset, picture, &across));
    if (count > MOST_ROWS)
        return FAIL(TLY_INVALID, "%s: has more than the limit of %d tiles", dataset->request.path,
                    MOST_ROWS);
    dataset->tiles = calloc((size_t)count + 1, sizeof *dataset->tiles);
    dataset->bag_starts = calloc((size_t)dataset->examples + 1, sizeof *dataset->bag_starts);
    if (!dataset->tiles || !dataset->bag_starts)
        return OUT_OF_MEMORY();
    if (leave_out_blank)
        return source_with_cursor(dataset, dataset->row_bytes, cut_pictures);
    dataset->index_bytes += count * (int64_t)sizeof *dataset->tiles +
                            dataset->examples * (int64_t)sizeof(int64_t) +
                            dataset->row_bytes; // the tile that is looked at
    return cut_pictures(dataset, NULL, NULL);
}
