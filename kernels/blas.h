// The one place that calls OpenBLAS. Our own threads each run a single-threaded sgemm. Only the
// im2col method does so (see convolution_method_calls_blas).
#pragma once

#include <stdbool.h>
#include <stdint.h>

// No side of a product is longer, which bounds what OpenBLAS touches of its buffer.
enum { BLAS_LONGEST_SIDE = 256 };

// What OpenBLAS takes for each thread that calls it, and never gives back. It retries for ever if
// it cannot map the address space.
enum { BLAS_MAPPED_BYTES_PER_THREAD = 129 << 20, BLAS_RESIDENT_BYTES_PER_THREAD = 768 << 10 };

// Whether the system would grant those mappings now.
bool blas_can_map(int threads);
// False for a serial build of OpenBLAS, whose products must take turns.
bool blas_is_thread_safe(void);

// Sets OpenBLAS to one thread, for the whole process. Call it before the first product.
void blas_prepare(void);
const char *blas_core_name(void); // the kernels that OpenBLAS picked, such as "Zen"

// Row-major, with `stride` floats from row to row as stored.
struct blas_matrix {
    const float *values;
    int64_t stride;
    bool transposed;
};

// result[rows][columns] = left[rows][depth] * right[depth][columns], or += if `add`.
void blas_multiply(int64_t rows, int64_t columns, int64_t depth, struct blas_matrix left,
                   struct blas_matrix right, float *result, int64_t result_stride, bool add);

// Times sgemm on the calling thread for some 30 ms, and returns GFLOP/s. It calls blas_prepare.
enum { BLAS_MEASURE_FLOATS = 3 * BLAS_LONGEST_SIDE * BLAS_LONGEST_SIDE };
double blas_measure_gigaflops(float scratch[BLAS_MEASURE_FLOATS]);
