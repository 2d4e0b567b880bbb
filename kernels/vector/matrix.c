#include "kernels/vector/matrix.h"

#include "kernels/vector/activations.h"

// A panel this deep stays in the first-level cache while the rows pass it. Starting each stretch
// from zero also keeps long sums accurate.
enum { MOST_STEPS = 128 };

// One panel of the result, over one stretch of the depth.
struct panel_pass {
    struct gathered left;
    int64_t rows, steps;
    const float *right;
    int64_t right_pitch;
    float *result;
    int64_t result_pitch;
    bool add;
    struct lookahead *lookahead;
    int64_t next_panel_lines;        // to fetch with each block of rows
    const struct product *ends;      // if this is its last stretch, and it has an ending
    const struct epilogue *epilogue; // likewise
    struct span columns;
    int64_t block_pitch; // the result's pitch; or 0, if every block of rows can use the same buffer
};

enum { MOST_LINES_AT_ONCE = 128, CACHED_FLOATS = 1024 };

void advance_lookahead(const struct product *product, int64_t products) {
    struct lookahead *lookahead = product->lookahead;
    int64_t lines = 0;
    for (int index = 0; index < lookahead->count; index++) {
        struct stream stream = lookahead->streams[index];
        lines +=
            (int64_t)((stream.end - stream.next) / stream.pitch * stream.run_bytes) / LINE_BYTES;
    }
    int64_t calls =
        product->multiplier == MULTIPLIER_TILES
            ? divide_up(product->rows, TILE_ROWS) * divide_up(product->columns, 2 * LANES) *
                  (divide_up(product->depth, TILE_STEPS) + 1)
            : divide_up(product->rows, BLOCK_ROWS) * divide_up(product->columns, PANEL) *
                  divide_up(product->depth, MOST_STEPS);
    lookahead->lines_at_once = size_min(lines / (calls * products) + 1, MOST_LINES_AT_ONCE);
}

// How the microkernel walks the depth. UNIT is PITCHED with a step of one float and a packed panel.
enum depth_walk { PITCHED, TABLED, UNIT };

// Without AVX-512 BF16 this is a stand-in, which only tests choose.
SPECIALISED floats multiply_add_pairs(floats sum, floats left, floats right) {
#if defined(__AVX512F__)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
#else
    sum += (floats)((naturals)left & 0xFFFF0000) * (floats)((naturals)right & 0xFFFF0000);
    return sum + (floats)((naturals)left << 16) * (floats)((naturals)right << 16);
#endif
}

// By its bits, since a pair need not be a number.
SPECIALISED floats broadcast_pair(const float *pair) {
    uint32_t bits;
    memcpy(&bits, pair, sizeof bits);
    return (floats)((naturals){0} + bits);
}

SPECIALISED void multiply_step(floats sums[BLOCK_ROWS][PANEL_VECTORS], const float *const *starts,
                               int64_t offset, const float *right, int rows, int vectors,
                               bool pairs) {
    floats columns[PANEL_VECTORS];
    UNROLLED for (int vector = 0; vector < vectors; vector++) {
        columns[vector] = load(right + vector * LANES);
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        floats value =
            pairs ? broadcast_pair(starts[row] + offset) : broadcast(starts[row][offset]);
        UNROLLED for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] = pairs
                                    ? multiply_add_pairs(sums[row][vector], value, columns[vector])
                                    : multiply_add(sums[row][vector], value, columns[vector]);
        }
    }
}

// A burst of requests for memory stalls the core. So the microkernel asks for a line every few
// steps: as often as hides behind the multiplying.
enum { STEPS_TO_A_LINE = LANES == 16 ? 1 : 4, TRICKLES = LANES >= 8 };

struct trickle {
    uintptr_t next, step_bytes;
};

// Asks at once for those of the lines that a trickle will not reach.
static inline struct trickle trickle_of(uintptr_t first, int64_t lines, int64_t steps,
                                        uintptr_t step_bytes) {
    int64_t slowly = TRICKLES ? size_min(lines, steps / STEPS_TO_A_LINE) : 0;
    return (struct trickle){prefetch_lines(first, lines - slowly), step_bytes};
}

static inline uintptr_t trickle_step(int64_t lines, int64_t steps) {
    int64_t turns = size_max(steps / STEPS_TO_A_LINE, 1);
    return (uint32_t)(size_min(lines, turns) * LINE_BYTES + turns - 1) / (uint32_t)turns;
}

SPECIALISED void drip(struct trickle *trickle) {
    trickle->next = prefetch_lines(trickle->next, 1) - LINE_BYTES + trickle->step_bytes;
}

SPECIALISED void prefetch_block(const float *block, int64_t pitch, int rows, int vectors) {
    UNROLLED for (int row = 0; row < rows; row++, block += pitch) {
        UNROLLED for (int column = 0; column < vectors * LANES; column += LINE_FLOATS) {
            __builtin_prefetch(block + column, 1);
        }
    }
}

SPECIALISED void add_block(floats sums[BLOCK_ROWS][PANEL_VECTORS], const float *block,
                           int64_t pitch, int rows, int vectors) {
    UNROLLED for (int row = 0; row < rows; row++, block += pitch) {
        UNROLLED for (int vector = 0; vector < vectors; vector++) {
            sums[row][vector] += load(block + vector * LANES);
        }
    }
}

SPECIALISED void apply_epilogue(floats sums[BLOCK_ROWS][PANEL_VECTORS],
                                const struct panel_pass *stretch, int64_t first_row, int rows,
                                int vectors) {
    const struct epilogue *epilogue = stretch->epilogue;
    int64_t column = stretch->columns.first, pitch = stretch->result_pitch;
    UNROLLED for (int vector = 0; vector < vectors; vector++) {
        floats scale = load(epilogue->scale + column + vector * LANES),
               shift = load(epilogue->shift + column + vector * LANES);
        UNROLLED for (int row = 0; row < rows; row++) {
            sums[row][vector] = sums[row][vector] * scale + shift;
        }
    }
    if (epilogue->residual)
        add_block(sums, epilogue->residual + first_row * pitch + column, pitch, rows, vectors);
    UNROLLED for (int index = 0; index < rows * vectors; index++) {
        floats *sum = &sums[index / vectors][index % vectors];
        *sum = clipped(*sum, epilogue->least, epilogue->most);
    }
}

SPECIALISED void microkernel(const struct panel_pass *stretch, int64_t first_row, int rows,
                             int vectors, enum depth_walk walk, bool pairs,
                             struct trickle trickle) {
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
    int64_t corner = first_row * stretch->result_pitch;
    if (stretch->add)
        prefetch_block(stretch->result + corner, stretch->result_pitch, rows, vectors);
    if (walk != PITCHED && stretch->epilogue && stretch->epilogue->residual)
        prefetch_block(stretch->epilogue->residual + corner + stretch->columns.first,
                       stretch->result_pitch, rows, vectors);

    const float *right = stretch->right;
    const int64_t *table = left->step_offsets;
    int64_t right_pitch = walk == UNIT ? vectors * LANES : stretch->right_pitch;
    int64_t step_pitch = walk == UNIT ? 1 : left->step_pitch, walked = 0, steps = stretch->steps;
    // With two vectors a step is so short that the loop's own instructions count.
    for (; LANES == 8 && rows == BLOCK_ROWS && steps >= 4; steps -= 4) {
        drip(&trickle);
        UNROLLED for (int step = 0; step < 4; step++, right += right_pitch, walked += step_pitch) {
            multiply_step(sums, starts, walk == TABLED ? *table++ : walked, right, rows, vectors,
                          pairs);
        }
        __asm__("" : "+r"(walked), "+r"(right));
    }
    for (; steps > 0; steps--, right += right_pitch, walked += step_pitch) {
        if (STEPS_TO_A_LINE == 1)
            drip(&trickle);
        multiply_step(sums, starts, walk == TABLED ? *table++ : walked, right, rows, vectors,
                      pairs);
    }

    __asm__ volatile("" : "+r"(stretch)); // or the addresses below are found early, and spilled
    int64_t pitch = stretch->result_pitch;
    float *result = stretch->result + first_row * stretch->block_pitch;
    if (stretch->add)
        add_block(sums, result, pitch, rows, vectors);
    if (walk != PITCHED && stretch->epilogue)
        apply_epilogue(sums, stretch, first_row, rows, vectors);
    UNROLLED for (int row = 0; row < rows; row++, result += pitch) {
        UNROLLED for (int vector = 0; vector < vectors; vector++) {
            store(result + vector * LANES, sums[row][vector]);
        }
    }
}

// Fewer than four rows cannot keep the multipliers busy, so 7 is 4 + 3 and 8 is 4 + 4.
SPECIALISED void run_rows(const struct panel_pass *stretch, int vectors, enum depth_walk walk,
                          bool pairs) {
    uintptr_t next = (uintptr_t)(stretch->right + stretch->steps * stretch->right_pitch);
    struct lookahead *lookahead = stretch->lookahead;
    int64_t panel_lines = stretch->next_panel_lines, steps = stretch->steps;
    int64_t stream_lines = lookahead ? lookahead->lines_at_once : 0;
    uintptr_t panel_step = trickle_step(panel_lines, steps),
              stream_step = trickle_step(stream_lines, steps);
    for (int64_t row = 0; row < stretch->rows;) {
        struct trickle trickle;
        if (lookahead && lookahead->count > 0 && stream_lines >= panel_lines / 4) {
            prefetch_lines(next, panel_lines);
            struct lines_ahead lines = take_ahead(lookahead, stream_lines);
            ask_ahead(lookahead, stream_lines - lines.count);
            trickle = trickle_of(lines.first, lines.count, steps, stream_step);
        } else {
            look_ahead(lookahead);
            trickle = trickle_of(next, panel_lines, steps, panel_step);
        }
        next += (uintptr_t)(panel_lines * LINE_BYTES);
        int64_t left = stretch->rows - row;
        int64_t rows = left <= BLOCK_ROWS ? left : left < 10 ? (left + 1) / 2 : BLOCK_ROWS;
#if !defined(__AVX512F__)
        rows = pairs && rows < BLOCK_ROWS ? 1 : rows; // the stand-in needs no more copies
#endif
        if (rows == 6)
            microkernel(stretch, row, 6, vectors, walk, pairs, trickle);
        else if (rows == 5)
            microkernel(stretch, row, 5, vectors, walk, pairs, trickle);
        else if (rows == 4)
            microkernel(stretch, row, 4, vectors, walk, pairs, trickle);
        else if (rows == 3)
            microkernel(stretch, row, 3, vectors, walk, pairs, trickle);
        else if (rows == 2)
            microkernel(stretch, row, 2, vectors, walk, pairs, trickle);
        else
            microkernel(stretch, row, 1, vectors, walk, pairs, trickle);
        if (stretch->ends)
            stretch->ends->end(stretch->ends->context, (struct span){row, row + rows},
                               stretch->columns, stretch->result + row * stretch->block_pitch,
                               stretch->result_pitch);
        row += rows;
    }
}

// A function each, so that the compiler gives every loop all the registers.
#define DEFINE_PANEL(name, walk, pairs, vectors)                     \
    static void name##_##vectors(const struct panel_pass *stretch) { \
        if ((vectors) <= PANEL_VECTORS)                              \
            run_rows(stretch, vectors, walk, pairs);                 \
    }
#define DEFINE_PANELS(...)       \
    DEFINE_PANEL(__VA_ARGS__, 1) \
    DEFINE_PANEL(__VA_ARGS__, 2) DEFINE_PANEL(__VA_ARGS__, 3) DEFINE_PANEL(__VA_ARGS__, 4)
#define PANELS(name) \
    { name##_1, name##_2, name##_3, name##_4 }
DEFINE_PANELS(pitched, PITCHED, false)
DEFINE_PANELS(tabled, TABLED, false)
DEFINE_PANELS(unit, UNIT, false)
DEFINE_PANELS(tabled_pairs, TABLED, true)
DEFINE_PANELS(unit_pairs, UNIT, true)

void multiply(const struct product *product) {
    static void (*const panels[][3][4])(const struct panel_pass *) = {
        [MULTIPLIER_FLOATS] = {PANELS(pitched), PANELS(tabled), PANELS(unit)},
        [MULTIPLIER_PAIRS] = {[TABLED] = PANELS(tabled_pairs), PANELS(unit_pairs)}};
    if (product->multiplier == MULTIPLIER_TILES) {
        multiply_tiles(product);
        return;
    }
    struct panel_pass stretch = {.left = product->left,
                                 .rows = product->rows,
                                 .result_pitch = product->result_pitch,
                                 .lookahead = product->lookahead};
    bool tabled = product->left.step_offsets != NULL, packed = product->right_pitch == 0;
    enum depth_walk walk = tabled                                    ? TABLED
                           : packed && product->left.step_pitch == 1 ? UNIT
                                                                     : PITCHED;
    int64_t piece =
        product->depth <= MOST_STEPS ? product->depth : even_piece(product->depth, MOST_STEPS, 1);
    stretch.block_pitch = product->end && piece == product->depth ? 0 : product->result_pitch;
    if (packed && product->depth * product->columns > CACHED_FLOATS)
        stretch.next_panel_lines =
            divide_up(piece * PANEL / LINE_FLOATS, divide_up(product->rows, BLOCK_ROWS));
    for (int64_t column = 0; column < product->columns; column += PANEL) {
        int64_t width = panel_width(product->columns, column);
        const float *panel = product->right + column * (packed ? product->depth : 1);
        stretch.right_pitch = packed ? width : product->right_pitch;
        stretch.result = product->result + (product->end ? 0 : column);
        stretch.columns = (struct span){column, size_min(column + PANEL, product->columns)};
        for (int64_t step = 0; step < product->depth; step += piece) {
            stretch.steps = size_min(piece, product->depth - step);
            stretch.right = panel + step * stretch.right_pitch;
            stretch.add = product->add || step > 0;
            bool last = step + piece >= product->depth;
            stretch.ends = product->end && last ? product : NULL;
            stretch.epilogue = last ? product->epilogue : NULL;
            if (tabled)
                stretch.left.step_offsets = product->left.step_offsets + step;
            else
                stretch.left.values = product->left.values + step * product->left.step_pitch;
            panels[product->multiplier][walk][width / LANES - 1](&stretch);
        }
    }
}

// Two multiply-adds start each cycle, and each takes four cycles.
double multiply_cycles(int64_t rows, int64_t columns, int64_t depth) {
    int64_t vectors = divide_up(columns, LANES), last = vectors % PANEL_VECTORS;
    double counted = (double)vectors + (last == 1 ? 0.4 : 0);
    double step = 0.5 * (double)size_max(rows, 4) * counted;
    double blocks = (double)divide_up(rows, BLOCK_ROWS) * (double)divide_up(columns, PANEL);
    return 1.04 * step * (double)depth + 22 * blocks * (double)divide_up(depth, MOST_STEPS) + 30;
}

double multiplier_cycles(enum instruction_set set, const struct product *product) {
    if (product->multiplier == MULTIPLIER_TILES)
        return tile_cycles(product);
    double cycles = multiply_cycles(product->rows, product->columns, product->depth);
    return product->multiplier ? 2 * cycles / multiplier_speed(set, product->multiplier) : cycles;
}

// The hardware does not foresee a walk down a thin strip of a wide matrix.
static inline void prefetch_below(const float *row, int64_t pitch, int64_t columns) {
    enum { ROWS_AHEAD = 16, FAR_FLOATS = 256 };
    if (pitch >= FAR_FLOATS && pitch > columns)
        prefetch_lines((uintptr_t)row + (uintptr_t)(ROWS_AHEAD * pitch) * sizeof(float),
                       divide_up(columns, LINE_FLOATS) + 1);
}

void copy_matrix(float *target, int64_t target_pitch, const float *source, int64_t source_pitch,
                 int64_t rows, int64_t columns, bool add) {
    for (int64_t row = 0; row < rows; row++) {
        prefetch_below(source + row * source_pitch, source_pitch, columns);
        prefetch_below(target + row * target_pitch, target_pitch, columns);
        for (int64_t column = 0; column < columns; column += LANES) {
            float *place = target + row * target_pitch + column;
            floats values = load_some(source + row * source_pitch + column, columns - column);
            put_some(place, values, columns - column, add);
        }
    }
}

SPECIALISED void transpose_block(float *target, int64_t target_pitch, const float *source,
                                 int64_t source_pitch, int64_t rows, int64_t columns) {
    floats block[LANES];
    UNROLLED for (int row = 0; row < LANES; row++) {
        block[row] = row < rows ? load_some(source + row * source_pitch, columns) : (floats){0};
    }
    transpose_vectors(block);
    UNROLLED for (int column = 0; column < LANES; column++) {
        if (column < columns)
            store_some(target + column * target_pitch, block[column], rows);
    }
}

void transpose_matrix(float *target, int64_t target_pitch, const float *source,
                      int64_t source_pitch, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t next = row; next < size_min(row + LANES, rows); next++)
            prefetch_below(source + next * source_pitch, source_pitch, columns);
        for (int64_t column = 0; column < columns; column += LANES) {
            float *to = target + column * target_pitch + row;
            const float *from = source + row * source_pitch + column;
            if (row + LANES <= rows && column + LANES <= columns)
                transpose_block(to, target_pitch, from, source_pitch, LANES, LANES);
            else
                transpose_block(to, target_pitch, from, source_pitch, rows - row, columns - column);
        }
    }
}
