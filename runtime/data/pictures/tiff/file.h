// libtiff, and a file as it sees it. Several handles may read one file, from one thread.
#ifndef DATA_PICTURES_TIFF_FILE_H
#define DATA_PICTURES_TIFF_FILE_H

#include <stdbool.h>
#include <tiffio.h>

#include "base/error.h"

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

struct tiff_file {
    int descriptor;
    int64_t bytes;
    int64_t most_allocation;
    bool mapped; // asked for: a strip is then decoded where it lies, however large
    void *map;

    int64_t position, bytes_read;
    char message[200]; // the library's first since it was cleared
};

// At the directory that begins at that offset, or the first for 0.
tly_status tiff_file_open(struct tiff_file *file, uint64_t directory, TIFF **handle);
tly_status tiff_file_failure(const struct tiff_file *file);
void tiff_file_drop_pages(const struct tiff_file *file);
void tiff_file_unmap(struct tiff_file *file); // after the handles are closed

#endif
