#include "base/huge_pages.h"

#include <pthread.h>
#include <sys/prctl.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int bans, exceptions;
static bool turned_off; // by us; a host that did so itself keeps its setting

static void count(int *counter, bool begin) {
    pthread_mutex_lock(&lock);
    *counter += begin ? 1 : -1;
    bool forbidden = bans > 0 && exceptions == 0;
    if (forbidden && prctl(PR_GET_THP_DISABLE, 0L, 0L, 0L, 0L) == 0)
        turned_off = prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L) == 0;
    else if (!forbidden && turned_off)
        turned_off = prctl(PR_SET_THP_DISABLE, 0L, 0L, 0L, 0L) != 0;
    pthread_mutex_unlock(&lock);
}

void huge_pages_forbid(bool begin) {
    count(&bans, begin);
}

void huge_pages_make_exception(bool begin) {
    count(&exceptions, begin);
}
