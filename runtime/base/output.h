// Whether a file may be written. Every output of every command is checked here before work starts.
#pragma once

#include <limits.h>

#include "base/atomic_file.h"
#include "base/hash_set.h"

// Each kind carries a mark near its start, which says that we wrote it and which readers ignore.
enum output_kind {
    OUTPUT_WEIGHTS, // safetensors, or Darknet's format
    OUTPUT_NET,
    OUTPUT_ONNX,
    OUTPUT_TRACE,
    OUTPUT_EXPORT, // of a trace, as CSV or for Perfetto
    OUTPUT_PAGE,
    OUTPUT_PNG,
    OUTPUT_TABLE,
};
#define NET_MARK "# Written by tensortally convert.\n"
// A private chunk whose name tells an editor to drop it when the pixels change.
#define PNG_MARK "ttLY"
// Our tables end their header so, end each row with "\n", and quote each row's first cell. A
// spreadsheet reads that like any table, and saves it otherwise.
#define TABLE_HEADER_END "\r\n"

struct output_file {
    const char *path; // or NULL
    enum output_kind kind;
};

// A path may be written if it is free, an empty file, a pipe, a device, or a file of that kind that
// we wrote; with `overwrite`, any file. A file in `inputs`, which may be NULL, is never written.
tly_status output_check(const char *path, enum output_kind kind, bool overwrite,
                        struct hash_set *inputs);

// Tells one regular file, as it is now, from any other, by whatever name. 0 if it is empty or none.
uint64_t output_identity(const char *path);

// Moves a file to NAME.earlier-N.EXTENSION, or back from there. Links to it are followed.
tly_status output_move_aside(const char *path, char earlier[PATH_MAX]);
void output_move_back(const char *path, const char *earlier);

// Writes as atomic_file_write does. With `keep`, a file that was there stays as
// NAME.earlier-N.EXTENSION. `earlier` gets that name, or is empty if nothing was kept.
tly_status output_write(const char *path, file_writer *writer, void *context, bool keep,
                        char earlier[PATH_MAX]);

// A file's first bytes, with zeros for what cannot be read.
void output_read_start(const char *path, void *bytes, size_t size);
// Darknet's format has no place for a mark. It starts with three small version numbers.
bool starts_as_darknet(const void *bytes);
