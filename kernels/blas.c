#include "kernels/blas.h"

#include <cblas.h>
#include <time.h>

void blas_prepare(void) {
    openblas_set_num_threads(1);
}

const char *blas_core_name(void) {
    return openblas_get_corename();
}

void blas_multiply(int64_t rows, int64_t columns, int64_t depth, struct blas_matrix left,
                   struct blas_matrix right, float *result, int64_t result_stride, bool add) {
    cblas_sgemm(CblasRowMajor, left.transposed ? CblasTrans : CblasNoTrans,
                right.transposed ? CblasTrans : CblasNoTrans, (int)rows, (int)columns, (int)depth,
                1, left.values, (int)left.stride, right.values, (int)right.stride, add ? 1 : 0,
                result, (int)result_stride);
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
