// The microkernel under every fast method, and the copies that feed it.
#pragma once

#include "kernels/vector/lanes.h"
#include "kernels/vector/lookahead.h"

#define multiply VARIANT(multiply)
#define multiply_cycles VARIANT(multiply_cycles)
#define multiply_tiles VARIANT(multiply_tiles)
#define tile_cycles VARIANT(tile_cycles)
#define multiplier_cycles VARIANT(multiplier_cycles)
#define advance_lookahead VARIANT(advance_lookahead)
#define copy_matrix VARIANT(copy_matrix)
#define transpose_matrix VARIANT(transpose_matrix)

// The microkernel keeps BLOCK_ROWS x PANEL sums in registers: 12 of 16 registers, or 24 of 32.
#if LANES == 16 || defined(__aarch64__)
enum { PANEL_VECTORS = 4 };
#else
enum { PANEL_VECTORS = 2 };
#endif
enum { BLOCK_ROWS = 6, PANEL = PANEL_VECTORS * LANES };

// With 15 of AVX2's 16 registers in use, GCC spills as soon as it is free to reorder these.
SPECIALISED floats multiply_add(floats sum, floats left, floats right) {
#if LANES == 8
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(left), "x"(right));
    return sum;
#else
    return sum + left * right;
#endif
}

// Element (row, step) is values[row's offset + step's offset]. Each offset comes from a table if
// there is one, and otherwise from a pitch. Tables make a convolution's patches a matrix in place.
struct gathered {
    const float *values;
    int64_t row_pitch, step_pitch;
    const int64_t *row_offsets, *step_offsets;
    int64_t adjacent; // steps lie side by side in runs of so many; 0 if they may not
};

// What the microkernel can do to its sums before it stores them: scale and shift each column, add a
// matrix that is laid out like the result, and clip.
struct epilogue {
    const float *scale, *shift, *residual; // the last is optional
    float least, most;
};

// Takes each block of a result while it is in the nearest cache.
typedef void ending(const void *context, struct span rows, struct span columns, const float *sums,
                    int64_t pitch);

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
    struct lookahead *lookahead;     // optional
    const struct epilogue *epilogue; // optional, for a packed `right`; tiles have none
    // If this is set, `result` is only a buffer for one panel's sums.
    ending *end;
    const void *context;
    // With pairs, each element of both sides is two bfloat16, whose two products are added.
    enum multiplier multiplier;
    float *scratch; // scratch_floats() of rubbish
};

// Tiles take 16 steps at once, so `right` then has rows of zeros up to a multiple of that.
enum { TILE_STEPS = 16, TILE_ROWS = 32 };

static inline int64_t right_depth(enum multiplier multiplier, int64_t depth) {
    return multiplier == MULTIPLIER_TILES ? round_up(depth, TILE_STEPS) : depth;
}

static inline int64_t scratch_floats(enum multiplier multiplier, int64_t depth) {
    return multiplier == MULTIPLIER_TILES ? TILE_ROWS * spread(depth + LANES) : 0;
}

void multiply(const struct product *);
double multiply_cycles(int64_t rows, int64_t columns, int64_t depth);
double multiplier_cycles(enum instruction_set, const struct product *);

// tiles.c, which multiply() hands MULTIPLIER_TILES to.
void multiply_tiles(const struct product *);
double tile_cycles(const struct product *);

// Spreads a product's lookahead over so many like it.
void advance_lookahead(const struct product *, int64_t products);

// The width of the packed panel that starts at `column`.
static inline int64_t panel_width(int64_t columns, int64_t column) {
    return size_min(PANEL, round_up(columns - column, LANES));
}

// Both touch nothing but the source's rows x columns and their places in the target.
void copy_matrix(float *target, int64_t target_pitch, const float *source, int64_t source_pitch,
                 int64_t rows, int64_t columns, bool add);
void transpose_matrix(float *target, int64_t target_pitch, const float *source,
                      int64_t source_pitch, int64_t rows, int64_t columns);

// Exchanges the rows and columns of LANES vectors: each round interleaves two halves.
SPECIALISED void transpose_vectors(floats rows[LANES]) {
#if LANES == 16
#define LOWER_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define UPPER_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif LANES == 8
#define LOWER_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define UPPER_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LOWER_HALVES 0, 4, 1, 5
#define UPPER_HALVES 2, 6, 3, 7
#endif
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        floats mixed[LANES];
        UNROLLED for (int row = 0; row < LANES / 2; row++) {
            mixed[2 * row] =
                __builtin_shufflevector(rows[row], rows[row + LANES / 2], LOWER_HALVES);
            mixed[2 * row + 1] =
                __builtin_shufflevector(rows[row], rows[row + LANES / 2], UPPER_HALVES);
        }
        UNROLLED for (int row = 0; row < LANES; row++) {
            rows[row] = mixed[row];
        }
    }
}
