#include "cli/terminal/output.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"

static tly_status output_status(void) {
    return ferror(stdout) ? FAIL(TLY_FAILED, "cannot write to standard output: %s", strerror(errno))
                          : TLY_OK;
}

tly_status print_json(json_t *value) {
    TRY(print_json_line(stdout, value));
    return output_status();
}

tly_status output_flush(void) {
    fflush(stdout);
    return output_status();
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(stderr, format, arguments);
    va_end(arguments);
}
