#include "kernels/vector/matrix.h"

// A panel this deep stays in the first-level cache while the rows pass it. Starting each stretch
// from zero also keeps long sums accurate.
enum { MOST_STEPS = 128 };

// One panel of the result, over one stretch of the depth.
struct stretch {
    struct gathered left;
    int64_t rows, steps;
    const float *right;
    int64_t right_pitch;
    float *result;
    int64_t result_pitch;
    bool add;
    struct lookahead *lookahead;
    int64_t next_panel_lines; // to fetch with each block of rows
};

enum { LINE_BYTES = LINE_FLOATS * sizeof(float), MOST_LINES_AT_ONCE = 20, CACHED_FLOATS = 1024 };

static inline uintptr_t prefetch_lines(uintptr_t address, int64_t lines) {
    for (; lines > 0; lines--, address += LINE_BYTES)
        __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
    return address;
}

static inline void look_ahead(struct lookahead *lookahead) {
    struct stream *stream = &lookahead->streams[lookahead->count - 1];
    stream->next = prefetch_lines(stream->next, lookahead->lines_at_once);
    lookahead->count -= stream->next >= stream->end;
}

void pace_lookahead(struct lookahead *lookahead, int64_t products, int64_t rows, int64_t columns,
                    int64_t depth) {
    int64_t lines = 0;
    for (int index = 0; index < lookahead->count; index++)
        lines +=
            (int64_t)(lookahead->streams[index].end - lookahead->streams[index].next) / LINE_BYTES;
    int64_t calls = products * pieces_of(rows, BLOCK_ROWS) * pieces_of(columns, PANEL) *
                    pieces_of(depth, MOST_STEPS);
    lookahead->lines_at_once = smaller(lines / calls + 1, MOST_LINES_AT_ONCE);
}

// How the microkernel walks the depth. UNIT is PITCHED with a step of one float and a packed panel.
enum walk { PITCHED, TABLED, UNIT };

// With 15 of AVX2's 16 registers in use, GCC spills as soon as it is free to reorder these.
SPECIALISED floats multiply_add(floats sum, floats left, floats right) {
#if LANES == 8
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(left), "x"(right));
    return sum;
#else
    return sum + left * right;
#endif
}

SPECIALISED void multiply_step(floats sums[BLOCK_ROWS][PANEL_VECTORS], const float *const *starts,
                               int64_t offset, const float *right, int rows, int vectors) {
    floats columns[PANEL_VECTORS];
    UNROLLED for (int vector = 0; vector < vectors; vector++) {
        columns[vector] = load(right + vector * LANES);
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        floats value = broadcast(starts[row][offset]);
        UNROLLED for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] = multiply_add(sums[row][vector], value, columns[vector]);
        }
    }
}

SPECIALISED void microkernel(const struct stretch *stretch, int64_t first_row, int rows,
                             int vectors, enum walk walk) {
    const struct gathered *left = &stretch->left;

    const float *starts[BLOCK_ROWS];
    if (left->row_offsets) {
        UNROLLED for (int row = 0; row < rows; row++) {
            starts[row] = left->values + left->row_offsets[first_row + row];
        }
    } else {
        starts[0] = left->values + first_row * left->row_pitch;
        UNROLLED for (int row = 1; row < rows; row++) {
            starts[row] = starts[row - 1] + left->row_pitch;
        }
    }
    floats sums[BLOCK_ROWS][PANEL_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        __asm__("" : "+r"(starts[row])); // a register each, rather than sums inside the loop
        UNROLLED for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] = (floats){0};
        }
    }
    if (stretch->add) {
        const float *result = stretch->result + first_row * stretch->result_pitch;
        UNROLLED for (int row = 0; row < rows; row++, result += stretch->result_pitch) {
            UNROLLED for (int column = 0; column < vectors * LANES; column += LINE_FLOATS) {
                __builtin_prefetch(result + column, 1);
            }
        }
    }

    const float *right = stretch->right;
    const int64_t *table = left->step_offsets;
    int64_t right_pitch = walk == UNIT ? vectors * LANES : stretch->right_pitch;
    int64_t step_pitch = walk == UNIT ? 1 : left->step_pitch, walked = 0, steps = stretch->steps;
    // With two vectors a step is so short that the loop's own instructions count.
    for (; LANES == 8 && rows == BLOCK_ROWS && steps >= 4; steps -= 4) {
        UNROLLED for (int step = 0; step < 4; step++, right += right_pitch, walked += step_pitch) {
            multiply_step(sums, starts, walk == TABLED ? *table++ : walked, right, rows, vectors);
        }
        __asm__("" : "+r"(walked), "+r"(right));
    }
    for (; steps > 0; steps--, right += right_pitch, walked += step_pitch)
        multiply_step(sums, starts, walk == TABLED ? *table++ : walked, right, rows, vectors);

    __asm__ volatile("" : "+r"(stretch)); // or the addresses below are found early, and spilled
    int64_t pitch = stretch->result_pitch;
    float *result = stretch->result + first_row * pitch;
    if (stretch->add) {
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int vector = 0; vector < vectors; vector++) {
                sums[row][vector] += load(result + row * pitch + vector * LANES);
            }
        }
    }
    UNROLLED for (int row = 0; row < rows; row++, result += pitch) {
        UNROLLED for (int vector = 0; vector < vectors; vector++) {
            store(result + vector * LANES, sums[row][vector]);
        }
    }
}

// Fewer than four rows cannot keep the multipliers busy, so 7 is 4 + 3 and 8 is 4 + 4.
SPECIALISED void run_rows(const struct stretch *stretch, int vectors, enum walk walk) {
    uintptr_t next = (uintptr_t)(stretch->right + stretch->steps * stretch->right_pitch);
    for (int64_t row = 0; row < stretch->rows;) {
        next = prefetch_lines(next, stretch->next_panel_lines);
        if (stretch->lookahead && stretch->lookahead->count > 0)
            look_ahead(stretch->lookahead);
        int64_t left = stretch->rows - row;
        int64_t rows = left <= BLOCK_ROWS ? left : left < 10 ? (left + 1) / 2 : BLOCK_ROWS;
        if (rows == 6)
            microkernel(stretch, row, 6, vectors, walk);
        else if (rows == 5)
            microkernel(stretch, row, 5, vectors, walk);
        else if (rows == 4)
            microkernel(stretch, row, 4, vectors, walk);
        else if (rows == 3)
            microkernel(stretch, row, 3, vectors, walk);
        else if (rows == 2)
            microkernel(stretch, row, 2, vectors, walk);
        else
            microkernel(stretch, row, 1, vectors, walk);
        row += rows;
    }
}

// A function each, so that the compiler gives every loop all the registers.
#define DEFINE_PANEL(walk, vectors)                                       \
    static void panel_##walk##_##vectors(const struct stretch *stretch) { \
        if ((vectors) <= PANEL_VECTORS)                                   \
            run_rows(stretch, vectors, walk);                             \
    }
#define DEFINE_PANELS(walk) \
    DEFINE_PANEL(walk, 1) DEFINE_PANEL(walk, 2) DEFINE_PANEL(walk, 3) DEFINE_PANEL(walk, 4)
#define PANELS(walk) \
    { panel_##walk##_1, panel_##walk##_2, panel_##walk##_3, panel_##walk##_4 }
DEFINE_PANELS(PITCHED)
DEFINE_PANELS(TABLED)
DEFINE_PANELS(UNIT)

void multiply(const struct product *product) {
    static void (*const panels[][4])(const struct stretch *) = {PANELS(PITCHED), PANELS(TABLED),
                                                                PANELS(UNIT)};
    struct stretch stretch = {.left = product->left,
                              .rows = product->rows,
                              .result_pitch = product->result_pitch,
                              .lookahead = product->lookahead};
    bool tabled = product->left.step_offsets != NULL, packed = product->right_pitch == 0;
    enum walk walk = tabled ? TABLED : packed && product->left.step_pitch == 1 ? UNIT : PITCHED;
    int64_t piece =
        product->depth <= MOST_STEPS ? product->depth : even_piece(product->depth, MOST_STEPS, 1);
    if (packed && product->depth * product->columns > CACHED_FLOATS)
        stretch.next_panel_lines =
            pieces_of(piece * PANEL / LINE_FLOATS, pieces_of(product->rows, BLOCK_ROWS));
    for (int64_t column = 0; column < product->columns; column += PANEL) {
        int64_t width = panel_width(product->columns, column);
        const float *panel = product->right + column * (packed ? product->depth : 1);
        stretch.right_pitch = packed ? width : product->right_pitch;
        stretch.result = product->result + column;
        for (int64_t step = 0; step < product->depth; step += piece) {
            stretch.steps = smaller(piece, product->depth - step);
            stretch.right = panel + step * stretch.right_pitch;
            stretch.add = product->add || step > 0;
            if (tabled)
                stretch.left.step_offsets = product->left.step_offsets + step;
            else
                stretch.left.values = product->left.values + step * product->left.step_pitch;
            panels[walk][width / LANES - 1](&stretch);
        }
    }
}

// Two multiply-adds start each cycle, and each takes four cycles.
double multiply_cycles(int64_t rows, int64_t columns, int64_t depth) {
    int64_t vectors = pieces_of(columns, LANES), last = vectors % PANEL_VECTORS;
    double counted = (double)vectors + (last == 1 ? 0.4 : 0);
    double step = 0.5 * (double)larger(rows, 4) * counted;
    double blocks = (double)pieces_of(rows, BLOCK_ROWS) * (double)pieces_of(columns, PANEL);
    return 1.04 * step * (double)depth + 22 * blocks * (double)pieces_of(depth, MOST_STEPS) + 30;
}

// The hardware does not foresee a walk down a narrow strip of a wide matrix.
static inline void prefetch_below(const float *row, int64_t pitch, int64_t columns) {
    enum { ROWS_AHEAD = 12, FAR_FLOATS = 256 };
    if (pitch >= FAR_FLOATS && pitch > columns)
        prefetch_lines((uintptr_t)row + (uintptr_t)(ROWS_AHEAD * pitch) * sizeof(float),
                       pieces_of(columns, LINE_FLOATS) + 1);
}

void copy_matrix(float *target, int64_t target_pitch, const float *source, int64_t source_pitch,
                 int64_t rows, int64_t columns, bool add) {
    for (int64_t row = 0; row < rows; row++) {
        prefetch_below(source + row * source_pitch, source_pitch, columns);
        prefetch_below(target + row * target_pitch, target_pitch, columns);
        for (int64_t column = 0; column < columns; column += LANES) {
            float *place = target + row * target_pitch + column;
            floats values = load_up_to(source + row * source_pitch + column, columns - column);
            if (add)
                values += load_up_to(place, columns - column);
            store_up_to(place, values, columns - column);
        }
    }
}

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

static inline void transpose_four(float *target, int64_t target_pitch, const float *source,
                                  int64_t source_pitch) {
    quad rows[4], pairs[4];
    UNROLLED for (int row = 0; row < 4; row++) {
        rows[row] = *(const quad *)(source + row * source_pitch);
    }
    UNROLLED for (int row = 0; row < 4; row += 2) {
        pairs[row] = __builtin_shufflevector(rows[row], rows[row + 1], 0, 4, 1, 5);
        pairs[row + 1] = __builtin_shufflevector(rows[row], rows[row + 1], 2, 6, 3, 7);
    }
    UNROLLED for (int half = 0; half < 2; half++) {
        float *place = target + 2 * half * target_pitch;
        *(quad *)place = __builtin_shufflevector(pairs[half], pairs[half + 2], 0, 1, 4, 5);
        *(quad *)(place + target_pitch) =
            __builtin_shufflevector(pairs[half], pairs[half + 2], 2, 3, 6, 7);
    }
}

void transpose_matrix(float *target, int64_t target_pitch, const float *source,
                      int64_t source_pitch, int64_t rows, int64_t columns) {
    int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
    for (int64_t row = 0; row < whole_rows; row += 4) {
        for (int64_t next = row; next < row + 4; next++)
            prefetch_below(source + next * source_pitch, source_pitch, columns);

        for (int64_t column = 0; column < whole_columns; column += 4)
            transpose_four(target + column * target_pitch + row, target_pitch,
                           source + row * source_pitch + column, source_pitch);
    }
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            target[column * target_pitch + row] = source[row * source_pitch + column];
}
