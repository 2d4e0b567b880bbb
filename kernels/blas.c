#include "kernels/blas.h"

#include <cblas.h>
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>

// One at a time, as OpenBLAS asks: the system may refuse their sum as a single mapping.
bool blas_can_map(int threads) {
    if (threads == 0)
        return true;
    void *buffer = mmap(NULL, BLAS_MAPPED_BYTES_PER_THREAD, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED)
        return false;
    bool mapped = blas_can_map(threads - 1);
    munmap(buffer, BLAS_MAPPED_BYTES_PER_THREAD);
    return mapped;
}

// A serial build hands out its buffers without a lock, so two threads may get the same one.
bool blas_is_thread_safe(void) {
    return openblas_get_parallel() != OPENBLAS_SEQUENTIAL;
}

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void take_turn(void) {
    pthread_mutex_lock(&turn);
}

static void end_turn(void) {
    pthread_mutex_unlock(&turn);
}

static void keep_fork_between_turns(void) {
    pthread_atfork(take_turn, end_turn, end_turn);
}

static _Thread_local bool prepared;

void blas_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_fork_between_turns);
    take_turn();
    openblas_set_num_threads(1);
    end_turn();
    prepared = true;
}

const char *blas_core_name(void) {
    return openblas_get_corename();
}

void blas_multiply(int64_t rows, int64_t columns, int64_t depth, struct blas_matrix left,
                   struct blas_matrix right, float *result, int64_t result_stride, bool add) {
    if (!prepared && openblas_get_parallel() == OPENBLAS_OPENMP) // it counts for each caller apart
        blas_prepare();
    bool alone = !blas_is_thread_safe();
    if (alone)
        take_turn();
    cblas_sgemm(CblasRowMajor, left.transposed ? CblasTrans : CblasNoTrans,
                right.transposed ? CblasTrans : CblasNoTrans, (int)rows, (int)columns, (int)depth,
                1, left.values, (int)left.stride, right.values, (int)right.stride, add ? 1 : 0,
                result, (int)result_stride);
    if (alone)
        end_turn();
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double blas_measure_gigaflops(float scratch[BLAS_MEASURE_FLOATS]) {
    const int64_t side = BLAS_LONGEST_SIDE, area = side * side;
    for (int64_t index = 0; index < 2 * area; index++)
        scratch[index] = 1;
    struct blas_matrix left = {scratch, side, false}, right = {scratch + area, side, false};
    blas_prepare();
    double best = 0;
    for (double start = seconds_now(), now = start; now < start + 0.03;) {
        double before = now;
        blas_multiply(side, side, side, left, right, scratch + 2 * area, side, false);
        now = seconds_now();
        double gigaflops = 2e-9 * (double)(side * area) / (now - before);
        best = gigaflops > best ? gigaflops : best;
    }
    return best;
}
