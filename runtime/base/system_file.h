// The small files in /proc and /sys. They are read without stdio, so that measuring memory
// allocates none.
#ifndef BASE_SYSTEM_FILE_H
#define BASE_SYSTEM_FILE_H

#include <stdint.h>

// The file's start, or nothing if it cannot be read.
struct system_file {
    char text[4096];
};
struct system_file system_file_read(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The number after `label` at the start of a line, times `unit`; or `absent`, as for "max" and -1.
int64_t system_figure(const char *text, const char *label, int64_t unit, int64_t absent);

#endif
