// Replaces a file all at once: whatever happens, its name holds the old contents or the new.
#pragma once

#include <stdio.h>

#include "tensortally.h"

// A failed write need not be reported: the stream is checked afterwards.
typedef tly_status file_writer(void *context, FILE *stream, const char *path);

// Follows a symbolic link, even to no file, and keeps the old file's permissions. A device or a
// pipe is written directly. If only the replacing fails, the message says where the contents are.
tly_status atomic_file_write(const char *path, file_writer *writer, void *context);
// Goes through the same steps with one byte, and asks whether the file may be replaced.
tly_status atomic_file_try(const char *path);

// Holds disk space for a draft of that size, where the file system can, until `*descriptor` is
// closed. That is -1 if nothing is held.
tly_status atomic_file_reserve(const char *path, int64_t bytes, int *descriptor);
