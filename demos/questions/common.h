// What the programs here share. They stop at the first failure, as a library must not.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <tensortally.h>

static inline void check(tly_status status) {
    if (status != TLY_OK) {
        fprintf(stderr, "%s\n", tly_error());
        exit((int)status);
    }
}

static inline tly_node add(tly_graph *graph, const char *kind, const char *attributes) {
    tly_node node;
    check(tly_graph_add(graph, kind, attributes, &node));
    return node;
}

static inline long long statistic(const tly_session *session, const char *key) {
    int64_t value;
    check(tly_session_statistic(session, key, &value));
    return value;
}

// Uniform in [0, count), from a linear congruential generator.
static inline int draw(uint64_t *state, int count) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int)((*state >> 33) % (uint64_t)count);
}

// Feeds for a 28x28 classifier: up to MOST_ROWS pictures of noise, and labels of ten classes.
enum { MOST_ROWS = 64, SIDE = 28 };
static inline void feed_noise(tly_node input, tly_node loss, int64_t rows, tly_feed feeds[2]) {
    static uint8_t pictures[MOST_ROWS * SIDE * SIDE];
    static int32_t labels[MOST_ROWS];
    uint64_t state = 1;
    for (size_t index = 0; index < sizeof pictures; index++)
        pictures[index] = (uint8_t)draw(&state, 256);
    for (int row = 0; row < MOST_ROWS; row++)
        labels[row] = draw(&state, 10);
    feeds[0] = (tly_feed){input, TLY_U8, rows, pictures, NULL};
    feeds[1] = (tly_feed){loss, TLY_I32, rows, labels, NULL};
}

// A small CNN. Returns its logits; its input is node 0.
static inline tly_node build_classifier(tly_graph **graph) {
    check(tly_graph_create(graph));
    add(*graph, "input", "28x28x1");
    add(*graph, "conv", "32 size=5 pad=same");
    add(*graph, "relu", NULL);
    add(*graph, "maxpool", NULL);
    return add(*graph, "dense", "10");
}
