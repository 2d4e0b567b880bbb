#include "cli/terminal/output.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"

tly_status output_flush(void) {
    fflush(stdout);
    return ferror(stdout) ? FAIL(TLY_FAILED, "cannot write to standard output: %s", strerror(errno))
                          : TLY_OK;
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_note(stderr, format, arguments);
    va_end(arguments);
}
