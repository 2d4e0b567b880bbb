// Which kernels this machine runs.
#include <string.h>

#include "kernels/blas.h"
#include "kernels/processor.h"
#include "tensortally.h"

static const char *all_sets(void) {
    static _Thread_local char names[16 * SET_COUNT];
    char *end = names;
    for (enum instruction_set set = 0; set < SET_COUNT; set++)
        if (instruction_set_runs_here(set))
            end = stpcpy(stpcpy(end, " "), instruction_set_names[set]);
    return names + 1;
}

const char *tly_kernels(const char *key) {
    if (!key)
        return NULL;
    return strcmp(key, "best") == 0   ? instruction_set_names[instruction_set_best()]
           : strcmp(key, "all") == 0  ? all_sets()
           : strcmp(key, "blas") == 0 ? blas_core_name()
                                      : NULL;
}
