// Ctrl-C, SIGTERM and SIGHUP, for a run that wants to finish its step first.
#ifndef CLI_TERMINAL_INTERRUPT_H
#define CLI_TERMINAL_INTERRUPT_H

#include <stdbool.h>

void interrupt_defer(void);
bool interrupted(void);

#endif
