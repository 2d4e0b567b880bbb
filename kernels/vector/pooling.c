#include "kernels/pooling.h"

#include "kernels/vector/activations.h"

// The input positions that a window covers along one axis, and where it would start if unclipped.
struct coverage {
    int64_t origin, first, end;
};

static inline struct coverage reach_of(struct pooling_axis axis, int64_t output) {
    int64_t origin = output * axis.stride - axis.pad, end = origin + axis.size;
    return (struct coverage){origin, origin > 0 ? origin : 0, end < axis.input ? end : axis.input};
}

// The windows that cover an input position.
static inline struct span windows_over(struct pooling_axis axis, int64_t input) {
    int64_t behind = input + axis.pad - axis.size, end = (input + axis.pad) / axis.stride + 1;
    return (struct span){behind < 0 ? 0 : behind / axis.stride + 1,
                         end < axis.output ? end : axis.output};
}

struct pool_window {
    int64_t image_start; // in the input
    int64_t output_start;
    struct coverage down, across;
};

static inline struct pool_window window_at(const struct pooling *job, int64_t image, int64_t y,
                                           int64_t x) {
    return (struct pool_window){image * job->down.input * job->across.input * job->channels,
                                ((image * job->down.output + y) * job->across.output + x) *
                                    job->channels,
                                reach_of(job->down, y), reach_of(job->across, x)};
}

static inline int64_t cell_start(const struct pooling *job, struct pool_window window, int64_t y,
                                 int64_t x) {
    return window.image_start + (y * job->across.input + x) * job->channels;
}

static inline int32_t cell_number(const struct pooling *job, struct pool_window window, int64_t y,
                                  int64_t x) {
    return (int32_t)((y - window.down.origin) * job->across.size + x - window.across.origin);
}

static inline int64_t counted(const struct pooling *job, struct pooling_axis axis,
                              struct coverage reach) {
    return job->counts_padding ? size_min(axis.size, axis.input + axis.end_pad - reach.origin)
                               : reach.end - reach.first;
}

static inline float cell_count(const struct pooling *job, struct pool_window window) {
    return (float)(counted(job, job->down, window.down) * counted(job, job->across, window.across));
}

SPECIALISED floats input_at(const struct view_part *input, int64_t index, int64_t channel,
                            int64_t left) {
    floats value = load_held(input->values, index, left, input->bf16);
    if (!input->norm.scale)
        return value;
    value = (value - load_some(input->norm.mean + channel, left)) *
                load_some(input->norm.scale + channel, left) +
            load_some(input->norm.shift + channel, left);
    return clipped(value, input->activation.least, input->activation.most);
}

SPECIALISED floats largest(const struct pooling *job, struct pool_window window, int64_t channel,
                           int64_t left, integers *winner) {
    floats best = broadcast(-__builtin_inff());
    *winner = (integers){0} + cell_number(job, window, window.down.first, window.across.first);
    for (int64_t y = window.down.first; y < window.down.end; y++) {
        int64_t cell = cell_start(job, window, y, window.across.first) + channel;
        integers number = (integers){0} + cell_number(job, window, y, window.across.first);
        for (int64_t x = 0; x < window.across.end - window.across.first; x++) {
            floats value = input_at(&job->input, cell, channel, left);
            prefetch_held(job->input.values, cell, job->input.bf16);
            // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
            integers wins = (value > best) | (value != value);
            best = choose(wins, value, best);
            *winner = (wins & number) | (~wins & *winner);
            cell += job->channels;
            number += 1;
        }
    }
    return best;
}

// One vector of a window's channels. Its first `done` lanes overlap the vector before it.
struct pool_lanes {
    int64_t channel, count;
    int32_t done;
};

// The gradients do only input row `y` of the window.
typedef void window_step(const struct pooling *, struct pool_window, int64_t y, struct pool_lanes);

SPECIALISED void take_max(const struct pooling *job, struct pool_window window, int64_t y,
                          struct pool_lanes lanes) {
    (void)y;
    integers winner;
    floats best = largest(job, window, lanes.channel, lanes.count, &winner);
    int64_t at = window.output_start + lanes.channel;
    if (job->cells_before) {
        floats before = load_held(job->output, at, lanes.count, job->bf16_output);
        // NOLINTNEXTLINE(misc-redundant-expression)
        integers wins = (best > before) | (best != best);
        best = choose(wins, best, before);
        if (job->positions)
            winner = (wins & (winner + (int32_t)job->cells_before)) |
                     (~wins & (integers)load_some((float *)job->positions + at, lanes.count));
    }
    store_held(job->output, at, best, lanes.count, job->bf16_output);
    if (job->positions)
        store_some((float *)job->positions + at, (floats)winner, lanes.count);
    if (job->winners)
        store_bytes_up_to(job->winners + at, winner, lanes.count);
}

SPECIALISED void take_average(const struct pooling *job, struct pool_window window, int64_t first_y,
                              struct pool_lanes lanes) {
    (void)first_y;
    floats total = {0};
    for (int64_t y = window.down.first; y < window.down.end; y++) {
        floats row = {0}; // summed apart, which keeps a large window accurate
        for (int64_t x = window.across.first; x < window.across.end; x++)
            row += load_held(job->input.values, cell_start(job, window, y, x) + lanes.channel,
                             lanes.count, job->input.bf16);
        total += row;
    }
    store_held(job->output, window.output_start + lanes.channel, total / cell_count(job, window),
               lanes.count, job->bf16_output);
}

SPECIALISED floats gradient_to_give(const struct pooling *job, struct pool_window window,
                                    struct pool_lanes lanes) {
    return keep_where(lane_numbers() >= lanes.done,
                      stream_held(job->output_gradient, window.output_start + lanes.channel,
                                  lanes.count, job->bf16_output));
}

SPECIALISED void give_to(integers winner, const struct pooling *job, struct pool_window window,
                         int64_t y, struct pool_lanes lanes) {
    floats gradient = gradient_to_give(job, window, lanes);
    int64_t cell = cell_start(job, window, y, window.across.first) + lanes.channel;
    prefetch_held(job->input_gradient, cell + job->across.input * job->channels,
                  job->bf16_input_gradient);
    winner -= cell_number(job, window, y, window.across.first);
    for (int32_t x = 0; x < window.across.end - window.across.first; x++)
        put_held(job->input_gradient, cell + x * job->channels, keep_where(winner == x, gradient),
                 lanes.count, job->bf16_input_gradient, true);
}

SPECIALISED void give_to_winner(const struct pooling *job, struct pool_window window, int64_t y,
                                struct pool_lanes lanes) {
    give_to(load_bytes_up_to(job->winners + window.output_start + lanes.channel, lanes.count), job,
            window, y, lanes);
}

SPECIALISED void give_to_position(const struct pooling *job, struct pool_window window, int64_t y,
                                  struct pool_lanes lanes) {
    const float *bits = (const float *)job->positions + window.output_start + lanes.channel;
    give_to((integers)load_some(bits, lanes.count) - (int32_t)job->cells_before, job, window, y,
            lanes);
}

SPECIALISED void give_to_largest(const struct pooling *job, struct pool_window window, int64_t y,
                                 struct pool_lanes lanes) {
    integers winner;
    largest(job, window, lanes.channel, lanes.count, &winner);
    give_to(winner, job, window, y, lanes);
}

SPECIALISED void give_evenly(const struct pooling *job, struct pool_window window, int64_t y,
                             struct pool_lanes lanes) {
    floats share = gradient_to_give(job, window, lanes) / cell_count(job, window);
    for (int64_t x = window.across.first; x < window.across.end; x++)
        put_held(job->input_gradient, cell_start(job, window, y, x) + lanes.channel, share,
                 lanes.count, job->bf16_input_gradient, true);
}

SPECIALISED void each_vector(const struct pooling *job, struct pool_window window, int64_t y,
                             struct span channels, window_step *step) {
    int64_t channel = channels.first, last = channels.end - LANES;
    for (; channel <= last; channel += LANES)
        step(job, window, y, (struct pool_lanes){channel, LANES, 0});
    if (last < channels.first && channel < channels.end)
        step(job, window, y, (struct pool_lanes){channel, span_length(channels), 0});
    else if (channel < channels.end)
        step(job, window, y, (struct pool_lanes){last, LANES, (int32_t)(channel - last)});
}

SPECIALISED void each_window(const struct pooling *job, int64_t image, int64_t output_y,
                             int64_t input_y, struct span channels, window_step *step) {
    for (int64_t x = 0; x < job->across.output; x++) {
        struct pool_window window = window_at(job, image, output_y, x);
        if (window.across.end - window.across.first == 3) { // the usual width, unrolled
            window.across.end = window.across.first + 3;
            each_vector(job, window, input_y, channels, step);
        } else {
            each_vector(job, window, input_y, channels, step);
        }
    }
}

SPECIALISED void forward(struct pooling job, int thread, int threads, window_step *step) {
    job.input.activation = as_clip_if_possible(job.input.activation);
    struct work_piece row =
        first_piece(job.images * job.down.output, job.channels, thread, threads);
    while (next_piece(&row))
        each_window(&job, row.index / job.down.output, row.index % job.down.output, 0, row.channels,
                    step);
}

// A thread finishes one input row at a time, so windows may overlap and the row stays in cache.
SPECIALISED void backward(struct pooling job, int thread, int threads, window_step *step) {
    job.input.activation = as_clip_if_possible(job.input.activation);
    struct span rows = thread_share(job.images * job.down.input, thread, threads);
    int64_t row_size = job.across.input * job.channels;
    for (int64_t row = rows.first; row < rows.end; row++) {
        if (!job.add)
            memset(held_at(job.input_gradient, row * row_size, job.bf16_input_gradient), 0,
                   (size_t)(row_size * held_bytes(job.bf16_input_gradient)));
        struct span over = windows_over(job.down, row % job.down.input);
        for (int64_t y = over.first; y < over.end; y++)
            each_window(&job, row / job.down.input, y, row % job.down.input,
                        (struct span){0, job.channels}, step);
    }
}

static void max(void *job, int thread, int threads) {
    forward(*(struct pooling *)job, thread, threads, take_max);
}

static void max_gradient(void *job, int thread, int threads) {
    if (((struct pooling *)job)->winners)
        backward(*(struct pooling *)job, thread, threads, give_to_winner);
    else if (((struct pooling *)job)->positions)
        backward(*(struct pooling *)job, thread, threads, give_to_position);
    else
        backward(*(struct pooling *)job, thread, threads, give_to_largest);
}

static void average(void *job, int thread, int threads) {
    forward(*(struct pooling *)job, thread, threads, take_average);
}

static void average_gradient(void *job, int thread, int threads) {
    backward(*(struct pooling *)job, thread, threads, give_evenly);
}

const struct pooling_kernels VARIANT(pooling) = {max, max_gradient, average, average_gradient};
