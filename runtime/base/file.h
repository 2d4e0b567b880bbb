// Reading parts of a regular file, from any thread. Every message names `path`.
#ifndef BASE_FILE_H
#define BASE_FILE_H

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

#endif
