// Finding regular files, and reading parts of them from any thread. Every message names `path`.
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "tensortally.h"

// Refuses folders, and pipes, on which opening or reading could wait for ever.
tly_status file_open(const char *path, int *descriptor, int64_t *size);
// A file with no name in $TMPDIR, or /tmp, open for reading and writing. The message names the
// folder.
tly_status file_open_scratch(int *descriptor);
tly_status file_read_at(int descriptor, const char *path, int64_t offset, int64_t count,
                        void *bytes);
// Carries a checksum on over `count` bytes. It starts at 0; its low half is their CRC-32.
uint64_t checksum_add(uint64_t checksum, const void *bytes, int64_t count);
tly_status file_checksum(int descriptor, const char *path, int64_t offset, int64_t count,
                         uint64_t *checksum);

// Whether writing to one would replace the other. Either may be NULL, or not exist yet.
bool same_file(const char *first, const char *second);

// `name`, or if that is a bare name and no file here, the example model so called, in `buffer`.
const char *find_model(const char *name, char buffer[PATH_MAX]);
