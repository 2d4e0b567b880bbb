// Finds the picture that a view asks for among a TIFF's directories, and says how it is stored.
#ifndef DATA_PICTURES_TIFF_DIRECTORY_H
#define DATA_PICTURES_TIFF_DIRECTORY_H

#include "data/pictures/format.h"
#include "data/pictures/picture.h"
#include "data/pictures/tiff/file.h"

// What the pages that make one picture must share. It has no padding, and is compared as bytes.
struct tiff_form {
    uint32_t height, width;
    uint32_t tile_height, tile_width; // 0 for strips
    uint16_t samples, bits, number_format, compression, photometric, planar;
};

// A block is a strip or a tile. A plane is one channel, stored apart.
struct tiff_layout {
    struct tiff_form form;
    struct pair size; // of the picture, without the padding that a level may have
    int64_t pages;    // 1, or one for each channel
    uint64_t directories[MOST_BANDS];

    // The most of any page.
    int64_t directory_bytes, blocks, largest_block, strip_lines;
    bool reversed_bits;
};

// Also describes the decoding's raster.
tly_status tiff_find_layout(struct decoding *decoding, struct tiff_file *file,
                            struct tiff_layout *layout);
// Reads the handle's directory, and has its JPEG decoded to red, green and blue.
struct tiff_form tiff_prepare(TIFF *handle);

#endif
