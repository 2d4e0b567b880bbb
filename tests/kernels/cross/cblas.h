// Stands in for OpenBLAS in the cross-compiled tests, with a plain loop. Row-major only.
#ifndef TESTS_KERNELS_CROSS_CBLAS_H
#define TESTS_KERNELS_CROSS_CBLAS_H

enum { CblasRowMajor, CblasNoTrans, CblasTrans };

#define openblas_set_num_threads(threads) ((void)(threads))
#define OPENBLAS_SEQUENTIAL 0
#define OPENBLAS_OPENMP 2
#define openblas_get_parallel() 1
#define openblas_get_corename() "none"

static inline void cblas_sgemm(int order, int left_way, int right_way, int rows, int columns,
                               int depth, float scale, const float *left, int left_stride,
                               const float *right, int right_stride, float kept, float *result,
                               int result_stride) {
    (void)order;
    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < columns; column++) {
            float sum = 0, *place = result + row * result_stride + column;
            for (int step = 0; step < depth; step++)
                sum += left[left_way == CblasTrans ? step * left_stride + row
                                                   : row * left_stride + step] *
                       right[right_way == CblasTrans ? column * right_stride + step
                                                     : step * right_stride + column];
            *place = scale * sum + (kept == 0 ? 0 : kept * *place);
        }
    }
}

#endif
