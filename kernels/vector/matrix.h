// The microkernel under every fast method, and the copies that feed it.
#ifndef KERNELS_VECTOR_MATRIX_H
#define KERNELS_VECTOR_MATRIX_H

#include "kernels/vector/lanes.h"

#define multiply VARIANT(multiply)
#define multiply_cycles VARIANT(multiply_cycles)
#define pace_lookahead VARIANT(pace_lookahead)
#define copy_matrix VARIANT(copy_matrix)
#define transpose_matrix VARIANT(transpose_matrix)

// The microkernel keeps BLOCK_ROWS x PANEL sums in registers: 12 of 16 registers, or 24 of 32.
#if LANES == 16 || defined(__aarch64__)
enum { PANEL_VECTORS = 4 };
#else
enum { PANEL_VECTORS = 2 };
#endif
enum { BLOCK_ROWS = 6, PANEL = PANEL_VECTORS * LANES };

// Element (row, step) is values[row's offset + step's offset]. Each offset comes from a table if
// there is one, and otherwise from a pitch. Tables make a convolution's patches a matrix in place.
struct gathered {
    const float *values;
    int64_t row_pitch, step_pitch;
    const int64_t *row_offsets, *step_offsets;
};

// Memory that a later block will need. The microkernel asks for a few lines of it each time it
// runs, so that waiting for memory overlaps with multiplying.
struct lookahead {
    int count;
    int64_t lines_at_once;
    struct stream {
        uintptr_t next, end; // addresses that are only ever prefetched
    } streams[4];
};

// result[rows][columns] = left[rows][depth] * right[depth][columns], or += if `add`. Rows of
// `right` and `result` are padded to whole vectors. No result's bits depend on `rows` or `columns`.
struct product {
    int64_t rows, columns, depth;
    struct gathered left;
    const float *right;
    int64_t right_pitch; // 0 if packed: one panel of up to PANEL columns after another
    float *result;
    int64_t result_pitch;
    bool add;
    struct lookahead *lookahead; // optional
};

void multiply(const struct product *);
double multiply_cycles(int64_t rows, int64_t columns, int64_t depth);

// Spreads a lookahead over so many products of this size.
void pace_lookahead(struct lookahead *, int64_t products, int64_t rows, int64_t columns,
                    int64_t depth);

// The width of the packed panel that starts at `column`.
static inline int64_t panel_width(int64_t columns, int64_t column) {
    return smaller(PANEL, padded(columns - column, LANES));
}

// Both touch nothing but the source's rows x columns and their places in the target.
void copy_matrix(float *target, int64_t target_pitch, const float *source, int64_t source_pitch,
                 int64_t rows, int64_t columns, bool add);
void transpose_matrix(float *target, int64_t target_pitch, const float *source,
                      int64_t source_pitch, int64_t rows, int64_t columns);

#endif
