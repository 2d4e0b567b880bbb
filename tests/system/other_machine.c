// Preloaded, it makes this machine look like another. Each variable turns on one difference:
//   MOCK_ROOT         a folder whose files stand in for those of the same path in /proc and /sys
//   MOCK_HUGE_PAGES   every anonymous mapping and stack may have huge pages, as under `always`
//   MOCK_NO_COMMIT    mappings as large as OpenBLAS's are refused, as under strict overcommit
//   MOCK_SERIAL_BLAS  OpenBLAS says that it is serial, and two products at once abort
#include <cblas.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    char mock[PATH_MAX];
    const char *root = getenv("MOCK_ROOT");
    snprintf(mock, sizeof mock, "%s%s", root ? root : "", path);
    if (root && (strncmp(path, "/sys/fs/cgroup", 14) == 0 || access(mock, F_OK) == 0))
        path = mock;
    return openat(AT_FDCWD, path, flags, mode);
}

void *mmap(void *address, size_t bytes, int protection, int flags, int descriptor, off_t offset) {
    if (getenv("MOCK_NO_COMMIT") && bytes >= 32 << 20) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    void *start = REAL(mmap)(address, bytes, protection, flags, descriptor, offset);
    if (getenv("MOCK_HUGE_PAGES") && start != MAP_FAILED && flags & MAP_ANONYMOUS)
        madvise(start, bytes, MADV_HUGEPAGE);
    return start;
}

// The C library maps stacks without calling mmap(). One that ends a huge page is the worst case.
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                   void *argument) {
    enum { HUGE_PAGE = 2 << 20 };
    if (!getenv("MOCK_HUGE_PAGES"))
        return REAL(pthread_create)(thread, attributes, start, argument);
    char *stack = mmap(NULL, (size_t)2 * HUGE_PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t own;
    pthread_attr_init(&own);
    pthread_attr_setstack(&own, stack + -(size_t)stack % HUGE_PAGE, HUGE_PAGE);
    return REAL(pthread_create)(thread, &own, start, argument);
}

int openblas_get_parallel(void) {
    return getenv("MOCK_SERIAL_BLAS") ? OPENBLAS_SEQUENTIAL : REAL(openblas_get_parallel)();
}

void cblas_sgemm(enum CBLAS_ORDER order, enum CBLAS_TRANSPOSE left_way,
                 enum CBLAS_TRANSPOSE right_way, blasint rows, blasint columns, blasint depth,
                 float scale, const float *left, blasint left_stride, const float *right,
                 blasint right_stride, float kept, float *result, blasint result_stride) {
    static atomic_int running;
    if (getenv("MOCK_SERIAL_BLAS")) {
        if (atomic_fetch_add(&running, 1) > 0)
            abort();
        usleep(200); // lets another thread in, even on one core
    }
    __typeof__(cblas_sgemm) *multiply = REAL(cblas_sgemm);
    multiply(order, left_way, right_way, rows, columns, depth, scale, left, left_stride, right,
             right_stride, kept, result, result_stride);
    atomic_fetch_sub(&running, 1);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
