// What a command does to its own process, and a library may not.
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "cli/command.h"

#define PIPE_CLOSED "standard output was closed"

// A file that is opened later would take a closed stream's number, and with it the stream's text.
static void fill_closed_streams(void) {
    int descriptor = 0;
    while (descriptor >= 0 && descriptor <= STDERR_FILENO)
        descriptor = open("/dev/null", O_RDWR);
    if (descriptor >= 0)
        close(descriptor);
}

void command_prepare_process(void) {
    fill_closed_streams();
    // Names are taken as UTF-8, and numbers stay in the C locale, whatever the user's is.
    setlocale(LC_CTYPE, "C.UTF-8");
    setvbuf(stderr, NULL, _IOLBF, 0);
    // A closed pipe and a file size limit then fail a write, so that training can still save.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    // A fixed threshold keeps large freed blocks from staying resident, and one arena keeps each
    // thread from mapping 64 MiB of its own.
    mallopt(M_MMAP_THRESHOLD, 64 * KIB);
    mallopt(M_ARENA_MAX, 1);
}

tly_status output_flush(void) {
    fflush(stdout);
    if (ferror(stdout) && errno == EPIPE)
        return FAIL(TLY_FAILED, PIPE_CLOSED);
    return ferror(stdout) ? FAIL(TLY_FAILED, "cannot write to standard output: %s", strerror(errno))
                          : TLY_OK;
}

void end_if_pipe_closed(void) {
    if (strcmp(tly_error(), PIPE_CLOSED) != 0)
        return;
    signal(SIGPIPE, SIG_DFL);
    raise(SIGPIPE);
}
