#include "data/order.h"

#include <math.h>

#include "base/random.h"

// A Feistel network permutes the numbers below a power of four. Applying it again to a result
// that is too large keeps it a permutation of those below `count`.
static int64_t permute(uint64_t key, int64_t count, int64_t position) {
    enum { ROUNDS = 8 };
    int half = 2;
    while ((uint64_t)(count - 1) >> half >> half)
        half++;
    uint64_t mask = (UINT64_C(1) << half) - 1;
    uint64_t value = (uint64_t)position;
    do {
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t low = value & mask;
            value =
                low << half | (((value >> half) + random_mix(key, low * ROUNDS + round)) & mask);
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

// A split cuts the examples into this many even stretches and holds one of each back. A folder is
// in order of class, so each class gives its share.
static int64_t held_count(const struct order *order) {
    if (order->held_share <= 0)
        return 0;
    int64_t examples = order->dataset->examples;
    return size_min(size_max(llround(order->held_share * (double)examples), 1), examples);
}

static int64_t stretch_start(const struct order *order, int64_t stretch) {
    return (int64_t)((__int128)stretch * order->dataset->examples / size_max(held_count(order), 1));
}

static int64_t held_example(const struct order *order, int64_t stretch) {
    int64_t start = stretch_start(order, stretch);
    uint64_t length = (uint64_t)size_max(stretch_start(order, stretch + 1) - start, 1);
    uint64_t draw = random_mix(random_mix_text(order->seed, "split"), (uint64_t)stretch);
    return start + (int64_t)(draw % length);
}

static int64_t kept_example(const struct order *order, int64_t position) {
    int64_t before = 0; // how many held examples come before it
    for (int64_t most = held_count(order); before < most;) {
        int64_t middle = before + (most - before) / 2;
        if (held_example(order, middle) - middle <= position)
            before = middle + 1;
        else
            most = middle;
    }
    return position + before;
}

static int64_t full_step(const struct order *order) {
    return order->dataset->request.bags ? 1 : order->batch;
}

// 1 if a split left nothing, when there are no steps to ask about.
static int64_t period(const struct order *order) {
    return size_max(order_steps(order), 1);
}

int64_t order_examples(const struct order *order) {
    return order->held ? held_count(order) : order->dataset->examples - held_count(order);
}

int64_t order_steps(const struct order *order) {
    return divide_up(order_examples(order), full_step(order));
}

int64_t order_largest_step(const struct order *order) {
    return order->dataset->request.bags ? order->dataset->largest_example
                                        : size_min(order->batch, order_examples(order));
}

int64_t order_step_examples(const struct order *order, int64_t step) {
    int64_t first = step % period(order) * full_step(order);
    return size_min(order_examples(order) - first, full_step(order));
}

int64_t order_step_rows(const struct order *order, int64_t step) {
    if (!order->dataset->request.bags)
        return order_step_examples(order, step);
    int64_t bag = order_example(order, step, 0);
    return dataset_first_row(order->dataset, bag + 1) - dataset_first_row(order->dataset, bag);
}

int64_t order_example(const struct order *order, int64_t step, int64_t position) {
    int64_t steps = period(order);
    position += step % steps * full_step(order);
    if (order->shuffle) {
        uint64_t key =
            random_mix(random_mix_text(order->seed, "shuffle"), (uint64_t)(step / steps));
        position = permute(key, order_examples(order), position);
    }
    return order->held ? held_example(order, position) : kept_example(order, position);
}

int64_t order_row(const struct order *order, int64_t step, int64_t position) {
    if (!order->dataset->request.bags)
        return order_example(order, step, position);
    return dataset_first_row(order->dataset, order_example(order, step, 0)) + position;
}
