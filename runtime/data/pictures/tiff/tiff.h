// What the TIFF reader's files share.
#pragma once

#include <tiffio.h>

#include "data/pictures/format.h"

// ---- file.c: libtiff, and a file as it sees it ----

// The library is loaded when the first TIFF is met: with its codecs and their C++ runtime, it would
// add over 1.5 MiB to every process.
// clang-format off
#define EACH_TIFF_FUNCTION(X) \
    X(OpenOptionsAlloc) X(OpenOptionsFree) X(OpenOptionsSetMaxSingleMemAlloc) \
    X(OpenOptionsSetErrorHandlerExtR) X(OpenOptionsSetWarningHandlerExtR) X(ClientOpenExt) \
    X(Close) X(ReadDirectory) X(SetSubDirectory) X(CurrentDirOffset) X(LastDirectory) \
    X(GetField) X(SetField) X(IsTiled) X(IsCODECConfigured) X(NumberOfStrips) X(NumberOfTiles) \
    X(GetStrileOffset) X(GetStrileByteCount) X(ComputeTile) X(ComputeStrip) X(ScanlineSize) \
    X(TileSize) X(ReadScanline) X(ReadEncodedTile) X(FindField) X(FieldPassCount)
// clang-format on

extern struct libtiff {
#define DECLARE(name) __typeof__(TIFF##name) *name; // NOLINT(bugprone-macro-parentheses)
    EACH_TIFF_FUNCTION(DECLARE)
#undef DECLARE
} libtiff;

// Several handles may read one file, from one thread.
struct tiff_file {
    FILE *stream;
    int64_t bytes;
    int64_t most_allocation;
    bool mapped; // asked for: a strip is then decoded where it lies, however large
    void *map;   // the caller unmaps it, after closing the handles

    int64_t bytes_read;
    char message[200]; // the library's first since it was cleared
};

// At the directory that begins at that offset, or the first for 0.
tly_status tiff_file_open(struct tiff_file *file, uint64_t directory, TIFF **handle);
tly_status tiff_file_failure(const struct tiff_file *file);

// ---- directory.c: which picture a view asks for, and how it is stored ----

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
