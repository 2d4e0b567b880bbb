// A model, a session and a batch of seeded pictures, through the public header alone.
#pragma once

#include "tests/support/test.h"

#include <stdbool.h>
#include <string.h>

enum { MOST_ROWS = 16, PICTURE_BYTES = 12 * 12 * 3, CLASSES = 3 };

#define RESIDUAL_MODEL                                                                           \
    "optimizer momentum lr=0.05\ninput 12x12x3\nrandom_flip\nconv 8 pad=same\nbatchnorm\nrelu\n" \
    "conv 8 pad=same\nbatchnorm\nadd from=relu1,batchnorm2\nrelu\nmaxpool\ndropout "             \
    "rate=0.2\ndense 3\n"

struct trainer {
    tly_graph *graph;
    tly_session *session;
    tly_node loss;
    bool bag;
    uint8_t pictures[MOST_ROWS * PICTURE_BYTES];
    int32_t labels[MOST_ROWS];
};

static inline tly_node node_named(const struct trainer *trainer, const char *name) {
    tly_node node = -1;
    assert_ok(tly_graph_find(trainer->graph, name, &node));
    return node;
}

// `options` is such as "devices=2 budget=1MB".
static inline void trainer_open(struct trainer *trainer, const char *model, const char *options) {
    *trainer = (struct trainer){.bag = strstr(model, "\nbag ") != NULL};
    assert_ok(tly_graph_load(scratch_text("model.net", model), &trainer->graph));
    assert_ok(tly_session_open(trainer->graph, &trainer->session));
    char *rest = (char *)formatted("poison=yes %s", options);
    for (char *option; (option = strsep(&rest, " ")) && *option;) {
        const char *key = strsep(&option, "=");
        assert_ok(tly_session_set(trainer->session, key, option));
    }
    trainer->loss = node_named(trainer, "loss1");
    uint64_t seed = 5;
    for (size_t index = 0; index < sizeof trainer->pictures; index++)
        trainer->pictures[index] = (uint8_t)draw_integer(&seed, 0, 255);
    for (int row = 0; row < MOST_ROWS; row++)
        trainer->labels[row] = row % CLASSES;
}

static inline void trainer_close(struct trainer *trainer) {
    assert_ok(tly_session_close(trainer->session));
    tly_graph_free(trainer->graph);
}

static inline tly_status trainer_run(struct trainer *trainer, tly_mode mode, int64_t rows,
                                     tly_node node, float *result) {
    tly_feed feeds[] = {{0, TLY_U8, rows, trainer->pictures, NULL},
                        {trainer->loss, TLY_I32, trainer->bag ? 1 : rows, trainer->labels, NULL}};
    return tly_session_run(trainer->session, mode, feeds, 2, &(tly_fetch){node, result, NULL}, 1);
}

static inline float trainer_step(struct trainer *trainer, int64_t rows) {
    float loss = 0;
    assert_ok(trainer_run(trainer, TLY_TRAIN, rows, trainer->loss, &loss));
    return loss;
}

static inline int64_t statistic(const struct trainer *trainer, const char *key) {
    int64_t value = -1;
    assert_ok(tly_session_statistic(trainer->session, key, &value));
    return value;
}
