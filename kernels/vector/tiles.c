// multiply() on AMX, whose instructions take tiles of 16 rows by 16 pairs. A tile's rows must be
// evenly spaced, so 32 rows of the left side are gathered, and then pass the whole right side.
#include "kernels/vector/matrix.h"
#include "kernels/vector/streaming.h"

// Gathering along steps is a copy; across them it is a transposition.
double tile_cycles(const struct product *product) {
    double rows = (double)round_up(product->rows, 16),
           steps = (double)divide_up(product->depth, TILE_STEPS);
    double vectors = (double)divide_up(product->columns, 16);
    return rows * (steps * (1.7 * vectors + (product->left.adjacent ? 2 : 6)) + 3 * vectors) + 300;
}

#if defined(__AVX512F__)

static int64_t row_offset(const struct gathered *left, int64_t row) {
    return left->row_offsets ? left->row_offsets[row] : row * left->row_pitch;
}

static int64_t step_offset(const struct gathered *left, int64_t step) {
    return left->step_offsets ? left->step_offsets[step] : step * left->step_pitch;
}

static void gather_along(struct gathered left, struct span rows, int64_t depth, float *target,
                         int64_t pitch) {
    for (int64_t row = rows.first; row < rows.end; row++, target += pitch) {
        const float *values = left.values + row_offset(&left, row);
        for (int64_t step = 0; step < depth; step += left.adjacent) {
            const float *run = values + step_offset(&left, step);
            for (int64_t done = 0; done < left.adjacent; done += LANES)
                store(target + step + done, load_some(run + done, left.adjacent - done));
        }
        if (depth % TILE_STEPS)
            store(target + depth, (floats){0});
    }
}

SPECIALISED void gather_tile(const struct gathered *left, const float *values, int64_t rows,
                             struct span steps, float *target, int64_t pitch) {
    floats tile[LANES];
    UNROLLED for (int step = 0; step < LANES; step++) {
        tile[step] = step < span_length(steps)
                         ? load_some(values + step_offset(left, steps.first + step), rows)
                         : (floats){0};
    }
    transpose_vectors(tile);
    UNROLLED for (int row = 0; row < LANES; row++) {
        if (row < rows)
            store(target + row * pitch + steps.first, tile[row]);
    }
}

static void gather_across(struct gathered left, struct span rows, int64_t depth, float *target,
                          int64_t pitch) {
    for (int64_t row = rows.first, count; row < rows.end; row += count, target += count * pitch) {
        int64_t offset = row_offset(&left, row);
        for (count = 1; count < LANES && row + count < rows.end &&
                        row_offset(&left, row + count) == offset + count;)
            count++;
        for (int64_t step = 0; step < depth; step += LANES) {
            if (count == LANES && step + LANES <= depth)
                gather_tile(&left, left.values + offset, LANES, (struct span){step, step + LANES},
                            target, pitch);
            else
                gather_tile(&left, left.values + offset, count, (struct span){step, depth}, target,
                            pitch);
        }
    }
}

// Tiles 0 to 3 are sums, 4 and 5 the left side, 6 and 7 the right.
#define TILE_LOAD(tile, address, pitch) \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile : : "r"(address), "r"(pitch) : "memory")
#define TILE_STORE(tile, address, pitch)                    \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" \
                     :                                      \
                     : "r"(address), "r"(pitch)             \
                     : "memor"                              \
                       "y")
#define TILE_MULTIPLY(sums, left, right) \
    __asm__ volatile("tdpbf16ps %tmm" #right ", %tmm" #left ", %tmm" #sums)

static void configure_tiles(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

struct tile_operand {
    const float *values;
    int64_t pitch;
};

enum { SUMS_PITCH = 2 * LANES };

// Up to 32 rows by 32 columns.
SPECIALISED void multiply_block(const struct product *product, struct tile_operand left,
                                struct tile_operand right, bool tall, bool wide, float *sums) {
    __asm__ volatile("tilezero %tmm0\n\ttilezero %tmm1\n\ttilezero %tmm2\n\ttilezero %tmm3");
    for (int64_t step = 0; step < product->depth; step += TILE_STEPS) {
        TILE_LOAD(4, left.values + step, left.pitch);
        TILE_LOAD(6, right.values + step * right.pitch, right.pitch);
        TILE_MULTIPLY(0, 4, 6);
        if (wide) {
            TILE_LOAD(7, right.values + step * right.pitch + LANES, right.pitch);
            TILE_MULTIPLY(1, 4, 7);
        }
        if (tall) {
            TILE_LOAD(5, left.values + 16 * left.pitch + step, left.pitch);
            TILE_MULTIPLY(2, 5, 6);
        }
        if (tall && wide)
            TILE_MULTIPLY(3, 5, 7);
        look_ahead(product->lookahead);
    }
    look_ahead(product->lookahead);
    const int64_t pitch = SUMS_PITCH;
    TILE_STORE(0, sums, pitch);
    if (wide)
        TILE_STORE(1, sums + LANES, pitch);
    if (tall)
        TILE_STORE(2, sums + 16 * pitch, pitch);
    if (tall && wide)
        TILE_STORE(3, sums + 16 * pitch + LANES, pitch);
}

static void hand_over(const struct product *product, struct span rows, struct span columns,
                      const float *sums) {
    if (product->end)
        product->end(product->context, rows, columns, sums, SUMS_PITCH);
    else
        copy_matrix(product->result + rows.first * product->result_pitch + columns.first,
                    product->result_pitch, sums, SUMS_PITCH, span_length(rows),
                    round_up(span_length(columns), LANES), product->add);
}

void multiply_tiles(const struct product *product) {
    _Alignas(LINE_BYTES) float sums[TILE_ROWS * SUMS_PITCH];
    struct tile_operand left = {product->scratch, spread(product->depth + LANES)};
    configure_tiles();
    for (int64_t row = 0; row < product->rows; row += TILE_ROWS) {
        struct span rows = {row, size_min(row + TILE_ROWS, product->rows)};
        (product->left.adjacent ? gather_along : gather_across)(product->left, rows, product->depth,
                                                                product->scratch, left.pitch);
        for (int64_t column = 0; column < product->columns; column += SUMS_PITCH) {
            struct span columns = {column, size_min(column + SUMS_PITCH, product->columns)};
            struct tile_operand right = {product->right + column, product->right_pitch};
            if (right.pitch == 0) {
                int64_t panel = column - column % PANEL;
                right.values =
                    product->right + panel * round_up(product->depth, TILE_STEPS) + column % PANEL;
                right.pitch = panel_width(product->columns, panel);
            }
            multiply_block(product, left, right, span_length(rows) > 16,
                           span_length(columns) > LANES, sums);
            hand_over(product, rows, columns, sums);
        }
    }
    __asm__ volatile("tilerelease"); // or every switch of threads would save them
}

#else

void multiply_tiles(const struct product *product) {
    (void)product;
    __builtin_unreachable(); // multiplier_speed() offers tiles with AVX-512 alone
}

#endif
