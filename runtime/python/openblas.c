// What the package's own OpenBLAS finds in its environment, as in cli/openblas.c: no threads of its
// own, and the best kernels. The process's real environment, which NumPy reads, stays as it is.
#include <string.h>
#include <unistd.h>

#include "tensortally.h"

static const char *best_core(void) {
#ifdef __x86_64__
    __builtin_cpu_init(); // this runs in a constructor
#endif
    const char *best = tly_kernels("best");
    return !strcmp(best, "avx512") ? "SkylakeX" : !strcmp(best, "avx2") ? "Haswell" : NULL;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name
const char *__wrap_getenv(const char *name) {
    if (!strcmp(name, "OPENBLAS_NUM_THREADS"))
        return "1";
    if (!strcmp(name, "OPENBLAS_CORETYPE"))
        return best_core();
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}
