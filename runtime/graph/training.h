// The `optimizer` and `schedule` lines.
#pragma once

#include "ops/attributes.h"

enum optimizer_kind { OPTIMIZER_SGD, OPTIMIZER_MOMENTUM, OPTIMIZER_ADAM, OPTIMIZER_ADAMW };
extern const char *const optimizer_names[];

struct optimizer {
    int kind;
    double learning_rate, weight_decay, momentum, beta1, beta2, epsilon;
    bool decay_biases; // Darknet spares biases and batch-norm scales
};
extern const struct attribute optimizer_attributes[];
// Reads the rest of an `optimizer` line, which it cuts into words in place.
tly_status optimizer_read(char *text, struct optimizer *optimizer);

// The arrays that a session may hold for one parameter.
enum role { ROLE_WEIGHT, ROLE_MOMENTUM, ROLE_ADAM_M, ROLE_ADAM_V, ROLE_COUNT };
extern const char *const role_suffixes[ROLE_COUNT]; // "", ".momentum", ...
bool optimizer_uses(const struct optimizer *optimizer, enum role role);

enum schedule_kind {
    SCHEDULE_CONSTANT,
    SCHEDULE_STEPS,   // at=a,b scale=x or x,y: scaled from each of those steps on
    SCHEDULE_EVERY,   // steps=N scale=x: scaled every N steps
    SCHEDULE_COSINE,  // steps=N floor=0; without steps=, over the whole run
    SCHEDULE_POLY,    // steps=N power=4; likewise
    SCHEDULE_SIGMOID, // steps=N gamma=1
    SCHEDULE_RANDOM,  // power=4
};

struct schedule {
    int kind;
    int64_t warmup, steps; // the first `warmup` steps rise as (step / warmup) ^ warmup_power
    double warmup_power, power, gamma, floor;
    struct numbers at, scale;
};
extern const struct attribute schedule_attributes[];
tly_status schedule_check(const struct schedule *schedule);
// What the learning rate is multiplied by at a step, counted from 1. A schedule that follows the
// run's length keeps the full rate if that is unknown, which is 0.
double schedule_factor(const struct schedule *schedule, int64_t step, int64_t run_steps);
// Refuses a step after the schedule has brought the rate down to zero.
tly_status schedule_check_step(const struct schedule *schedule, int64_t step);
