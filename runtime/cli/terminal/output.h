// Results go to standard output and messages to standard error.
#ifndef CLI_TERMINAL_OUTPUT_H
#define CLI_TERMINAL_OUTPUT_H

#include "base/display.h"

// TLY_FAILED if anything printed so far could not be written. main() calls it last; a long loop
// calls it as it goes.
tly_status output_flush(void);

// One line on standard error; the newline is added.
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
