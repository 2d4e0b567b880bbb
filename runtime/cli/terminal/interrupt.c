#include "cli/terminal/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_bool received; // any thread may take the signal

static void receive(int number) {
    (void)number;
    received = true;
}

void interrupt_defer(void) {
    struct sigaction action = {.sa_handler = receive, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) // as under nohup
        sigaction(SIGHUP, &action, NULL);
}

bool interrupted(void) {
    return received;
}
