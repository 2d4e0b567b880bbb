#include "base/system_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"

struct system_file system_file_read(const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    struct system_file file;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = descriptor < 0 ? 0 : read(descriptor, file.text, sizeof file.text - 1);
    file.text[size > 0 ? size : 0] = '\0';
    if (descriptor >= 0)
        close(descriptor);
    return file;
}

int64_t system_figure(const char *text, const char *label, int64_t unit, int64_t absent) {
    while (strncmp(text, label, strlen(label)) != 0) {
        text = strchr(text, '\n');
        if (!text)
            return absent;
        text++;
    }
    text += strlen(label);
    char *end = NULL;
    int64_t figure = strtoll(text, &end, 10);
    return end == text || figure < 0 ? absent : size_multiply(figure, unit);
}
