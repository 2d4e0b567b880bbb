// Every coefficient is worked out from the points below, by the compiler: each function is unrolled
// for each count of points.
#include "kernels/vector/transforms.h"

#include <math.h>

enum { MOST_POINTS = MOST_WINOGRAD_POINTS, MOST_PAIRS = (MOST_POINTS - 1) / 2 };

// In order, the points are pairs +p and -p, then zero if their count is even, then infinity. These
// values of p minimise the expected rounding error, to the nearest sixteenth.
#define POWERS(p)                                                                              \
    {                                                                                          \
        1, (p), SQUARE(p), SQUARE(p) * (p), FOURTH(p), FOURTH(p) * (p), FOURTH(p) * SQUARE(p), \
            FOURTH(p) * SQUARE(p) * (p), SQUARE(FOURTH(p))                                     \
    }
#define SQUARE(p) ((p) * (p))
#define FOURTH(p) SQUARE(SQUARE(p))
static const double powers[MOST_POINTS + 1][MOST_PAIRS][MOST_POINTS - 1] = {
    [3] = {POWERS(1.0)},
    [4] = {POWERS(1.0)},
    [5] = {POWERS(0.4375), POWERS(1.25)},
    [6] = {POWERS(0.6875), POWERS(1.4375)},
    [7] = {POWERS(0.3125), POWERS(0.875), POWERS(1.6875)},
    [8] = {POWERS(0.5), POWERS(1.0), POWERS(2.0)},
    [9] = {POWERS(0.3125), POWERS(0.6875), POWERS(1.125), POWERS(2.0)},
    [10] = {POWERS(0.4375), POWERS(0.8125), POWERS(1.1875), POWERS(2.25)},
};

// How many times larger that error is than a direct sum's, along one axis.
static const double error_growth[MOST_POINTS + 1] = {0, 1, 1, 1.3, 1.4, 1.8, 2.7, 4.1, 6, 9, 14.3};

// With this much in both axes together, the error stays under two thirds of the 2e-5 that is
// promised.
#define MOST_ERROR_GROWTH 55.0

static double axis_growth(struct tap_axis axis, int points, bool pools) {
    int64_t outputs = points - axis.taps + 1;
    if (points == 1)
        return 1;
    if (axis.taps == 1 || outputs < 2 || axis.stride != 1 || (pools && outputs % 2 == 1))
        return INFINITY;
    int64_t least = size_min(outputs, axis.taps); // lopsided tiles use the highest powers
    return error_growth[points] * (points < 8 || least > 3 ? 1 : least == 3 ? 1.2 : 1.5);
}

bool winograd_applies(const struct correlation *correlation) {
    struct variation points = correlation->variation;
    struct tap_axis down = correlation->vertical, across = correlation->horizontal;
    bool pools = correlation->output.pools;
    if (points.vertical_points == 1 && (down.taps > 1 || down.stride > 1 || pools))
        return false;
    return correlation->inputs * correlation->outputs > 1 && !is_dilated(correlation) &&
           axis_growth(down, points.vertical_points, pools) *
                   axis_growth(across, points.horizontal_points, pools) <=
               MOST_ERROR_GROWTH;
}

// The product of (y - p * p) over the pairs other than `skipped`, after its leading 1.
struct polynomial {
    float lower[MOST_PAIRS];
};

SPECIALISED struct polynomial polynomial_of(int points, int skipped) {
    double a = skipped == 0 ? 0 : powers[points][0][2], b = skipped == 1 ? 0 : powers[points][1][2];
    double c = skipped == 2 ? 0 : powers[points][2][2], d = skipped == 3 ? 0 : powers[points][3][2];
    return (struct polynomial){{(float)-(a + b + c + d), (float)(a * b + c * d + (a + b) * (c + d)),
                                (float)-(a * b * (c + d) + c * d * (a + b)),
                                (float)(a * b * c * d)}};
}

// One over the product of a finite point's distances from the others, which is Lagrange's.
static void find_scales(int points, float scales[MOST_POINTS]) {
    int finite = points - 1;
    double values[MOST_POINTS] = {0};
    for (int point = 0; point < finite / 2 * 2; point++)
        values[point] = (point % 2 ? -1 : 1) * powers[points][point / 2][1];
    for (int point = 0; point < finite; point++) {
        double product = 1;
        for (int other = 0; other < finite; other++)
            product *= other == point ? 1 : values[point] - values[other];
        scales[point] = (float)(1 / product);
    }
}

// Steps through a sequence. Hiding the address stops the compiler from keeping one for every term,
// which is more than there are registers.
struct tile_cursor {
    float *place;
    int64_t step;
};

SPECIALISED float *advance(struct tile_cursor *cursor) {
    __asm__("" : "+r"(cursor->place));
    float *place = cursor->place;
    cursor->place += cursor->step;
    return place;
}

// Weighs every second value by those coefficients.
SPECIALISED floats weigh(int points, int skipped, const floats *values) {
    int degree = (points - 1) / 2 - (skipped < 0 ? 0 : 1);
    struct polynomial polynomial = polynomial_of(points, skipped);
    floats sum = values[2 * degree];
    UNROLLED for (int term = 0; term < degree; term++) {
        sum += polynomial.lower[degree - 1 - term] * values[2 * term];
    }
    return sum;
}

SPECIALISED void transform_vector(int points, unsigned absent, struct tile_cursor source,
                                  struct tile_cursor target) {
    int has_zero = points % 2 == 0;
    floats values[MOST_POINTS];
    UNROLLED for (int point = 0; point < points; point++) {
        values[point] = (floats){0};
        if (!(absent >> point & 1))
            values[point] = load(advance(&source));
    }
    UNROLLED for (int pair = 0; pair < (points - 1) / 2; pair++) {
        floats high = weigh(points, pair, values + has_zero + 1);
        floats low = weigh(points, pair, values + has_zero);
        store(advance(&target), high + (float)powers[points][pair][1] * low);
        store(advance(&target), high - (float)powers[points][pair][1] * low);
    }
    if (has_zero)
        store(advance(&target), weigh(points, -1, values));
    store(advance(&target), weigh(points, -1, values + has_zero));
}

SPECIALISED void evaluate_vector(int points, int terms, const float *scales,
                                 struct tile_cursor source, struct tile_cursor target) {
    int pairs = (points - 1) / 2;
    floats first = load(source.place), last = first;
    floats halves[MOST_PAIRS][2]; // the even and the odd terms
    UNROLLED for (int term = 0; term < points - 1; term++) {
        if (term > 1 && term >= terms)
            break;
        last = load(advance(&source));
        UNROLLED for (int pair = 0; pair < pairs; pair++) {
            floats product = (float)powers[points][pair][term] * last;
            if (term > 1)
                product += halves[pair][term % 2];
            halves[pair][term % 2] = product;
        }
    }
    UNROLLED for (int point = 0; point < points - 1; point++) {
        floats value = first;
        if (point < 2 * pairs)
            value = halves[point / 2][0] + (point % 2 ? -1.0F : 1.0F) * halves[point / 2][1];
        if (scales)
            value *= scales[point];
        store(advance(&target), value);
    }
    store(advance(&target), last);
}

SPECIALISED void combine_vector(int points, int terms, const float *scales,
                                struct tile_cursor source, struct tile_cursor target) {
    int pairs = (points - 1) / 2;
    floats values[MOST_POINTS], halves[MOST_PAIRS][2];
    UNROLLED for (int point = 0; point < points; point++) {
        values[point] = load(advance(&source));
        if (scales && point < points - 1)
            values[point] *= scales[point];
    }
    UNROLLED for (int pair = 0; pair < pairs; pair++) {
        halves[pair][0] = values[2 * pair] + values[2 * pair + 1];
        halves[pair][1] = values[2 * pair] - values[2 * pair + 1];
    }
    UNROLLED for (int term = 0; term < (points > 1 ? points - 1 : 1); term++) {
        floats sum = -(floats){0}; // the one zero that the compiler may leave out of a sum
        if (term == 0 && points % 2 == 0)
            sum = values[points - 2];
        UNROLLED for (int pair = 0; pair < pairs; pair++) {
            sum += (float)powers[points][pair][term] * halves[pair][term % 2];
        }
        if (term == terms - 1) {
            store(advance(&target), sum + values[points - 1]);
            break;
        }
        store(advance(&target), sum);
    }
}

enum transform { TRANSFORM_INPUTS, EVALUATE, COMBINE };

// For TRANSFORM_INPUTS, `terms` has a bit for each that is absent.
SPECIALISED void run_unrolled(enum transform transform, int points, int terms, const float *scales,
                              struct traversal traversal) {
    for (int64_t repeat = 0; repeat < traversal.repeats; repeat++) {
        for (int64_t index = 0; index < traversal.length; index += LANES) {
            struct tile_cursor source = {traversal.source.values + repeat * traversal.source.pitch +
                                             index,
                                         traversal.source.step};
            struct tile_cursor target = {traversal.target.values + repeat * traversal.target.pitch +
                                             index,
                                         traversal.target.step};
            if (transform == TRANSFORM_INPUTS)
                transform_vector(points, (unsigned)terms, source, target);
            else if (transform == EVALUATE)
                evaluate_vector(points, terms, scales, source, target);
            else
                combine_vector(points, terms, scales, source, target);
        }
    }
}

SPECIALISED void run(enum transform transform, int points, int64_t terms, const float *scales,
                     struct traversal traversal) {
    if (traversal.source.pitch == traversal.length && traversal.target.pitch == traversal.length &&
        traversal.length % LANES == 0) {
        traversal.length *= traversal.repeats;
        traversal.repeats = 1;
    }
    switch (points) {
    case 1:
        run_unrolled(transform, 1, transform == TRANSFORM_INPUTS ? (int)terms : 1, scales,
                     traversal);
        break;
    case 3:
        run_unrolled(transform, 3, (int)terms, scales, traversal);
        break;
    case 4:
        run_unrolled(transform, 4, (int)terms, scales, traversal);
        break;
    case 5:
        run_unrolled(transform, 5, (int)terms, scales, traversal);
        break;
    case 6:
        run_unrolled(transform, 6, (int)terms, scales, traversal);
        break;
    case 7:
        run_unrolled(transform, 7, (int)terms, scales, traversal);
        break;
    case 8:
        run_unrolled(transform, 8, (int)terms, scales, traversal);
        break;
    case 9:
        run_unrolled(transform, 9, (int)terms, scales, traversal);
        break;
    default:
        run_unrolled(transform, 10, (int)terms, scales, traversal);
        break;
    }
}

void transform_inputs(int points, struct span present, struct traversal traversal) {
    if (span_length(present) == points)
        run(TRANSFORM_INPUTS, points, 0, NULL, traversal);
    else
        run(TRANSFORM_INPUTS, points, ~((1 << present.end) - (1 << present.first)), NULL,
            traversal);
}

void evaluate(int points, int64_t terms, const float *scales, struct traversal traversal) {
    run(EVALUATE, points, terms, scales, traversal);
}

void combine(int points, int64_t terms, const float *scales, struct traversal traversal) {
    run(COMBINE, points, terms, scales, traversal);
}

struct scales scales_of(const struct correlation *correlation) {
    struct scales scales = {0};
    find_scales(correlation->variation.vertical_points, scales.vertical);
    find_scales(correlation->variation.horizontal_points, scales.horizontal);
    return scales;
}

// Plain floats need no staging: the transform is the copy. Returns false if they are not so.
static bool transform_in_place(const struct correlation *correlation, const struct tiling *tiling,
                               const struct pixel_run *run, struct span inputs, float *strip) {
    const struct image_source *source = &correlation->input;
    struct pixel_box read = read_by(correlation, tiling, run, inputs);
    int64_t top = read.top, left = read.left, pitch = tiling->pixel_pitch;
    struct span rows = {size_max(-top, 0), size_min(tiling->strip_rows, source->height - top)};
    struct span columns = {size_max(-left, 0), size_min(run->columns, source->width - left)};
    if (!has_whole_vectors(source, inputs) || span_length(rows) <= 0 || span_length(columns) <= 0)
        return false;
    for (int64_t row = 0; row < tiling->strip_rows; row++) {
        float *start = strip + run->offset + row * tiling->row_pitch;
        clear(start, columns.first * pitch);
        clear(start + columns.end * pitch, (run->columns - columns.end) * pitch);
    }
    struct sequence target = {strip + run->offset + columns.first * pitch, tiling->row_pitch,
                              pitch};
    transform_inputs(correlation->variation.vertical_points, rows,
                     (struct traversal){rows_from(source, run->outputs.image, top + rows.first,
                                                  left + columns.first, inputs.first),
                                        target, span_length(inputs), span_length(columns)});
    return true;
}

void transform_strip(const struct correlation *correlation, const struct tiling *tiling,
                     const struct strip_block *block, struct span inputs, float *strip) {
    int points = correlation->variation.vertical_points;
    for (const struct pixel_run *run = block->runs; run < block->runs + block->count; run++) {
        if (transform_in_place(correlation, tiling, run, inputs, strip))
            continue;
        stage_run(correlation, tiling, run, inputs, strip);
        struct sequence rows = {strip + run->offset, tiling->row_pitch, 0};
        transform_inputs(points, (struct span){0, points},
                         (struct traversal){rows, rows, run->columns * tiling->pixel_pitch, 1});
    }
}

void transform_strip_row(const struct correlation *correlation, const struct tiling *tiling,
                         const struct strip_block *block, int64_t channels, float *row,
                         struct sequence matrices) {
    for (const struct pixel_run *run = block->runs; run < block->runs + block->count; run++) {
        struct sequence pixels = {row + run->offset, tiling->pixel_pitch,
                                  tiling->width * tiling->pixel_pitch};
        int points = correlation->variation.horizontal_points;
        transform_inputs(points, (struct span){0, points},
                         (struct traversal){pixels, matrices, channels, run->tiles});
        matrices.values += run->tiles * matrices.pitch;
    }
}
