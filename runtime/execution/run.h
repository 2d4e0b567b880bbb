// One walk through a plan, and where in it the operands are.
#ifndef EXECUTION_RUN_H
#define EXECUTION_RUN_H

#include "execution/state.h"

enum edge { EDGE_FIRST, EDGE_LAST };

// Where one loop stands. The outermost round is the whole run.
struct round {
    const struct round *outer;
    int loop;
    struct span rows; // among those that are fed
    int64_t number;
    int band;
    bool is[2]; // its loop's first round, and its last
};

struct run {
    tly_session *session;
    struct compiled_plan *compiled;
    const struct plan *plan;
    const tly_request *request;
    struct share share;
    int64_t rows, step;
    const struct round *round; // the innermost
    bool diagnosing;           // looks for the first value that is not finite
    double loss, label_weights[MOST_FEEDS];
};

// The round of that loop; the whole run's if it is not inside it.
static inline const struct round *round_of(const struct run *run, int loop) {
    const struct round *round = run->round;
    while (round->loop != loop && round->outer)
        round = round->outer;
    return round;
}

static inline const struct processor *
processor_for(const struct run *run, const struct instruction *instruction, int device) {
    const tly_session *session = run->session;
    return &(instruction->alone ? session->lone_processors
                                : session->processors)[device == TOWERS ? 0 : device];
}

// executor.c
tly_status execute(struct run *run);
void take_resident(struct run *run); // the buffers that keep-all holds between runs

// operands.c
// What an instruction touches of an operand in this round: in each of `rows`, some lines.
struct extent {
    int64_t rows, bytes; // the bytes are one row's
    int towers;
    struct span lines;
    int64_t first_row, first_byte; // in the caller's array, and in its row
};
struct extent extent_of(const struct run *, const struct instruction *, const struct operand *);
// `row` counts within the round, so each tower's first has the tower's number.
void *address_of(const struct run *, const struct instruction *, const struct operand *,
                 int64_t row);
// What a tower's stage is called with. A band's node is put in `band_node`.
struct call call_for(const struct run *, const struct instruction *, int tower,
                     struct node *band_node);

// instructions.c
tly_status perform(struct run *run, const struct instruction *instruction);

// sharing.c
// Adds in the other processes' values, if there are any.
tly_status sum_over_processes(const struct run *run, tly_type type, void *values, int64_t count);
bool has_nothing_for(const struct run *run, const struct instruction *instruction);
// Before and after a step, so that running statistics end as if one process had met every bag.
void split_statistics(const struct run *run);
tly_status join_statistics(const struct run *run);

// watch.c
tly_status watch(struct run *run, const struct instruction *instruction);

// announce.c
void announce_plan(const struct run *run); // with the layers, and whether they extend the session
void announce_run(const struct run *run);
void announce_operation(const struct run *run, const struct instruction *instruction);
void announce_step(const struct run *run, int64_t duration_ns);

#endif
