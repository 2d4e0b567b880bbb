#include "kernels/pooling.h"

#include "kernels/vector/streaming.h"

// The input positions that a window covers along one axis, and where it would start if unclipped.
struct reach {
    int64_t origin, first, end;
};

static inline struct reach reach_of(struct pooling_axis axis, int64_t output) {
    int64_t origin = output * axis.stride - axis.pad, end = origin + axis.size;
    return (struct reach){origin, origin > 0 ? origin : 0, end < axis.input ? end : axis.input};
}

// The windows that cover an input position.
static inline struct span windows_over(struct pooling_axis axis, int64_t input) {
    int64_t behind = input + axis.pad - axis.size, end = (input + axis.pad) / axis.stride + 1;
    return (struct span){behind < 0 ? 0 : behind / axis.stride + 1,
                         end < axis.output ? end : axis.output};
}

struct window {
    int64_t image_start; // in the input
    int64_t output_start;
    struct reach down, across;
};

static inline struct window window_at(const struct pooling *job, int64_t image, int64_t y,
                                      int64_t x) {
    return (struct window){image * job->down.input * job->across.input * job->channels,
                           ((image * job->down.output + y) * job->across.output + x) *
                               job->channels,
                           reach_of(job->down, y), reach_of(job->across, x)};
}

static inline int64_t cell_start(const struct pooling *job, struct window window, int64_t y,
                                 int64_t x) {
    return window.image_start + (y * job->across.input + x) * job->channels;
}

static inline int32_t cell_number(const struct pooling *job, struct window window, int64_t y,
                                  int64_t x) {
    return (int32_t)((y - window.down.origin) * job->across.size + x - window.across.origin);
}

static inline float cell_count(struct window window) {
    return (float)((window.down.end - window.down.first) *
                   (window.across.end - window.across.first));
}

static ALWAYS_INLINE floats largest(const struct pooling *job, struct window window,
                                    int64_t channel, int64_t left, integers *winner) {
    floats best = broadcast(-__builtin_inff());
    *winner = (integers){0} + cell_number(job, window, window.down.first, window.across.first);
    for (int64_t y = window.down.first; y < window.down.end; y++) {
        const float *cell = job->input + cell_start(job, window, y, window.across.first) + channel;
        integers number = (integers){0} + cell_number(job, window, y, window.across.first);
        for (int64_t x = window.across.first; x < window.across.end; x++) {
            floats value = load_some(cell, left);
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

// These four do one vector of channels of one window; the gradients, only its input row `y`.
typedef void forward_step(const struct pooling *, struct window, int64_t channel, int64_t left);
typedef void backward_step(const struct pooling *, struct window, int64_t y, int64_t channel,
                           int64_t left);

static ALWAYS_INLINE void take_max(const struct pooling *job, struct window window, int64_t channel,
                                   int64_t left) {
    integers winner;
    floats best = largest(job, window, channel, left, &winner);
    store_some(job->output + window.output_start + channel, best, left);
    if (job->winners)
        store_some_bytes(job->winners + window.output_start + channel, winner, left);
}

static ALWAYS_INLINE void take_average(const struct pooling *job, struct window window,
                                       int64_t channel, int64_t left) {
    floats total = {0};
    for (int64_t y = window.down.first; y < window.down.end; y++) {
        floats row = {0}; // summed apart, which keeps a global pool accurate
        for (int64_t x = window.across.first; x < window.across.end; x++)
            row += load_some(job->input + cell_start(job, window, y, x) + channel, left);
        total += row;
    }
    store_some(job->output + window.output_start + channel, total / cell_count(window), left);
}

static ALWAYS_INLINE void give_to_winner(const struct pooling *job, struct window window, int64_t y,
                                         int64_t channel, int64_t left) {
    integers winner;
    if (job->winners)
        winner = load_some_bytes(job->winners + window.output_start + channel, left);
    else
        largest(job, window, channel, left, &winner);
    floats gradient = load_some(job->output_gradient + window.output_start + channel, left);
    float *cell = job->input_gradient + cell_start(job, window, y, window.across.first) + channel;
    integers number = (integers){0} + cell_number(job, window, y, window.across.first);
    for (int64_t x = window.across.first; x < window.across.end; x++) {
        store_or_add(cell, keep_where(winner == number, gradient), left, true);
        cell += job->channels;
        number += 1;
    }
}

static ALWAYS_INLINE void give_evenly(const struct pooling *job, struct window window, int64_t y,
                                      int64_t channel, int64_t left) {
    floats share =
        load_some(job->output_gradient + window.output_start + channel, left) / cell_count(window);
    for (int64_t x = window.across.first; x < window.across.end; x++)
        store_or_add(job->input_gradient + cell_start(job, window, y, x) + channel, share, left,
                     true);
}

static ALWAYS_INLINE void forward(struct pooling job, int thread, int threads, forward_step *step) {
    struct span rows = thread_share(job.images * job.down.output, thread, threads);
    for (int64_t row = rows.first; row < rows.end; row++) {
        int64_t image = row / job.down.output, y = row % job.down.output;
        for (int64_t x = 0; x < job.across.output; x++) {
            struct window window = window_at(&job, image, y, x);
            int64_t channel = 0;
            for (; channel + LANES <= job.channels; channel += LANES)
                step(&job, window, channel, LANES);
            if (channel < job.channels)
                step(&job, window, channel, job.channels - channel);
        }
    }
}

// A thread finishes one input row at a time, so windows may overlap and the row stays in cache.
static ALWAYS_INLINE void backward(struct pooling job, int thread, int threads,
                                   backward_step *step) {
    struct span rows = thread_share(job.images * job.down.input, thread, threads);
    int64_t row_size = job.across.input * job.channels;
    for (int64_t row = rows.first; row < rows.end; row++) {
        int64_t image = row / job.down.input, input_y = row % job.down.input;
        if (!job.add)
            memset(job.input_gradient + row * row_size, 0, (size_t)row_size * sizeof(float));
        struct span over = windows_over(job.down, input_y);
        for (int64_t y = over.first; y < over.end; y++)
            for (int64_t x = 0; x < job.across.output; x++) {
                struct window window = window_at(&job, image, y, x);
                int64_t channel = 0;
                for (; channel + LANES <= job.channels; channel += LANES)
                    step(&job, window, input_y, channel, LANES);
                if (channel < job.channels)
                    step(&job, window, input_y, channel, job.channels - channel);
            }
    }
}

static void max(void *job, int thread, int threads) {
    forward(*(struct pooling *)job, thread, threads, take_max);
}

static void max_gradient(void *job, int thread, int threads) {
    backward(*(struct pooling *)job, thread, threads, give_to_winner);
}

static void average(void *job, int thread, int threads) {
    forward(*(struct pooling *)job, thread, threads, take_average);
}

static void average_gradient(void *job, int thread, int threads) {
    backward(*(struct pooling *)job, thread, threads, give_evenly);
}

const struct pooling_kernels VARIANT(pooling) = {max, max_gradient, average, average_gradient};
