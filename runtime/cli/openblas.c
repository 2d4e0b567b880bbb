// OpenBLAS reads its environment in a constructor. Left alone it starts a thread for every core,
// each mapping 128 MiB, and an old build takes its slowest kernels on a CPU that it does not know.
// So the command starts itself again, before any constructor runs, with that environment set.
// It also switches glibc's huge pages off, with which the heap grows and shrinks by 2 MiB at a time
// and passes a budget. The memory of tensors has huge pages either way.
#include <stdbool.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "tensortally.h"

static const char *wanted_core(void) {
    const char *best = tly_kernels("best");
    if (strcmp(best, "avx512") == 0)
        return "OPENBLAS_CORETYPE=SkylakeX";
    return strcmp(best, "avx2") == 0 ? "OPENBLAS_CORETYPE=Haswell" : NULL;
}

static bool is_set(char **environment, const char *entry) {
    size_t name_size = strcspn(entry, "=") + 1;
    for (; *environment; environment++)
        if (strncmp(*environment, entry, name_size) == 0)
            return strcmp(*environment, entry) == 0;
    return false;
}

#define NO_HUGE_HEAP ":glibc.malloc.hugetlb=0" // of a repeated tunable, the last value counts

// The entry that asks for a heap of huge pages, or "".
static const char *huge_heap_entry(char **environment) {
    for (; *environment; environment++)
        if (strncmp(*environment, "GLIBC_TUNABLES=", strlen("GLIBC_TUNABLES=")) == 0 &&
            strstr(*environment, "hugetlb=") && !strstr(*environment, NO_HUGE_HEAP))
            return *environment;
    return "";
}

static void restart(int argc, char **argv, char **environment) {
    (void)argc;
#ifdef __x86_64__
    __builtin_cpu_init();
#endif
    const char *threads = "OPENBLAS_NUM_THREADS=1", *core = wanted_core();
    const char *huge_heap = huge_heap_entry(environment);
    if (is_set(environment, threads) && (!core || is_set(environment, core)) && !*huge_heap)
        return;
    char tunables[strlen(huge_heap) + sizeof NO_HUGE_HEAP];
    stpcpy(stpcpy(tunables, huge_heap), NO_HUGE_HEAP);
    size_t count = 0;
    while (environment[count])
        count++;
    const char *changed[count + 3];
    size_t used = 0;
    changed[used++] = threads;
    if (core)
        changed[used++] = core;
    for (size_t index = 0; index < count; index++)
        if (strncmp(environment[index], "OPENBLAS_", strlen("OPENBLAS_")) != 0)
            changed[used++] = environment[index] == huge_heap ? tunables : environment[index];
    changed[used] = NULL;
    // The path that we were started by keeps the process's name. If it fails, we go on as we are.
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel hands it over
    execve((const char *)getauxval(AT_EXECFN), argv, (char **)changed);
}

__attribute__((used, section(".preinit_array"))) static void (*const before_constructors)(
    int, char **, char **) = restart;
