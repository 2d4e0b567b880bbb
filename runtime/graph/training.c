#include "graph/training.h"

#include <math.h>

#include "base/error.h"
#include "base/random.h"

#define BELOW_ONE 0.999999999

const char *const optimizer_names[] = {"sgd", "momentum", "adam", "adamw", NULL};
const char *const role_suffixes[ROLE_COUNT] = {"", ".momentum", ".adam_m", ".adam_v"};

enum { WITH_ADAM = 1 << OPTIMIZER_ADAM | 1 << OPTIMIZER_ADAMW };

#define FIELD(name) offsetof(struct optimizer, name)
const struct attribute optimizer_attributes[] = {
    {"kind", ATTRIBUTE_CHOICE, FIELD(kind), .words = optimizer_names, .bare = true},
    {"lr", ATTRIBUTE_NUMBER, FIELD(learning_rate), "0.001", .most = 1e38},
    {"weight_decay", ATTRIBUTE_NUMBER, FIELD(weight_decay), "", .most = 1e38},
    {"decay_biases", ATTRIBUTE_FLAG, FIELD(decay_biases), .fallback = "yes"},
    {"momentum", ATTRIBUTE_NUMBER, FIELD(momentum), "0.9", .most = 1,
     .only_with = 1 << OPTIMIZER_MOMENTUM},
    {"beta1", ATTRIBUTE_NUMBER, FIELD(beta1), "0.9", .most = BELOW_ONE, .only_with = WITH_ADAM},
    {"beta2", ATTRIBUTE_NUMBER, FIELD(beta2), "0.999", .most = BELOW_ONE, .only_with = WITH_ADAM},
    {"eps", ATTRIBUTE_NUMBER, FIELD(epsilon), "1e-8", .most = 1e38, .only_with = WITH_ADAM},
    {0},
};
#undef FIELD

tly_status optimizer_read(char *text, struct optimizer *optimizer) {
    optimizer->weight_decay = -1;
    TRY(attributes_read(text, "optimizer", &(struct attribute_set){optimizer_attributes, optimizer},
                        1));
    if (optimizer->weight_decay < 0)
        optimizer->weight_decay = optimizer->kind == OPTIMIZER_ADAMW ? 0.01 : 0;
    return TLY_OK;
}

bool optimizer_uses(const struct optimizer *optimizer, enum role role) {
    if (role == ROLE_MOMENTUM)
        return optimizer->kind == OPTIMIZER_MOMENTUM;
    return role == ROLE_WEIGHT || WITH_ADAM >> optimizer->kind & 1;
}

static const char *const schedule_names[] = {"constant", "steps",   "every",  "cosine",
                                             "poly",     "sigmoid", "random", NULL};
enum {
    WITH_STEPS =
        1 << SCHEDULE_EVERY | 1 << SCHEDULE_COSINE | 1 << SCHEDULE_POLY | 1 << SCHEDULE_SIGMOID,
    WITH_SCALE = 1 << SCHEDULE_STEPS | 1 << SCHEDULE_EVERY,
    WITH_POWER = 1 << SCHEDULE_POLY | 1 << SCHEDULE_RANDOM,
};

#define FIELD(name) offsetof(struct schedule, name)
const struct attribute schedule_attributes[] = {
    {"kind", ATTRIBUTE_CHOICE, FIELD(kind), "constant", .words = schedule_names, .bare = true},
    {"warmup", ATTRIBUTE_INTEGER, FIELD(warmup), "0", .most = 1e15},
    {"warmup_power", ATTRIBUTE_NUMBER, FIELD(warmup_power), "1", .most = 100},
    {"steps", ATTRIBUTE_INTEGER, FIELD(steps), "", 1, 1e15, .only_with = WITH_STEPS},
    {"at", ATTRIBUTE_NUMBERS, FIELD(at), "", -1, 1e15, .only_with = 1 << SCHEDULE_STEPS},
    {"scale", ATTRIBUTE_NUMBERS, FIELD(scale), "0.1", .most = 1e6, .only_with = WITH_SCALE},
    {"floor", ATTRIBUTE_NUMBER, FIELD(floor), "0", .most = 1, .only_with = 1 << SCHEDULE_COSINE},
    {"power", ATTRIBUTE_NUMBER, FIELD(power), "4", .most = 100, .only_with = WITH_POWER},
    {"gamma", ATTRIBUTE_NUMBER, FIELD(gamma), "1", -1e6, 1e6, .only_with = 1 << SCHEDULE_SIGMOID},
    {0},
};

tly_status schedule_check(const struct schedule *schedule) {
    const char *kind = schedule_names[schedule->kind];
    if ((schedule->kind == SCHEDULE_EVERY || schedule->kind == SCHEDULE_SIGMOID) &&
        schedule->steps == 0)
        return FAIL(TLY_INVALID, "schedule %s needs steps=", kind);
    if (schedule->kind == SCHEDULE_STEPS && schedule->at.count == 0)
        return FAIL(TLY_INVALID, "schedule steps needs at=, such as at=1000,2000");
    if (schedule->scale.count != 1 && schedule->scale.count != schedule->at.count)
        return FAIL(TLY_INVALID,
                    "schedule %s: scale= takes one number, or one for each of at=", kind);
    if (schedule->kind == SCHEDULE_COSINE && schedule->steps > 0 &&
        schedule->warmup >= schedule->steps)
        return FAIL(TLY_INVALID,
                    "schedule cosine: steps= includes the warm-up, so it must be larger");
    return TLY_OK;
}

double schedule_factor(const struct schedule *schedule, int64_t step, int64_t run_steps) {
    double now = (double)step, steps = (double)schedule->steps, warmup = (double)schedule->warmup;
    if (step < schedule->warmup)
        return pow(now / warmup, schedule->warmup_power);
    if (schedule->steps == 0 && run_steps <= schedule->warmup)
        steps = INFINITY;
    else if (schedule->steps == 0) // poly is 0 at its last step, which should come after the run's
        steps = (double)(run_steps + (schedule->kind == SCHEDULE_POLY));
    double factor = 1;
    switch (schedule->kind) {
    case SCHEDULE_STEPS:
        for (int index = 0; index < schedule->at.count; index++)
            if (schedule->at.values[index] <= now)
                factor *= schedule->scale.values[schedule->scale.count == 1 ? 0 : index];
        return factor;
    case SCHEDULE_EVERY:
        return pow(schedule->scale.values[0], floor(now / steps));
    case SCHEDULE_COSINE: // the first step after the warm-up has the full rate, as in PyTorch
        factor = (1 + cos(M_PI * fmin(fmax((now - 1 - warmup) / (steps - warmup), 0), 1))) / 2;
        return schedule->floor + (1 - schedule->floor) * factor;
    case SCHEDULE_POLY:
        return pow(fmax(1 - now / steps, 0), schedule->power);
    case SCHEDULE_SIGMOID:
        return 1 / (1 + exp(schedule->gamma * (now - steps)));
    case SCHEDULE_RANDOM:
        return pow(random_unit(random_mix(0, (uint64_t)step)), schedule->power);
    default:
        return factor;
    }
}

tly_status schedule_check_step(const struct schedule *schedule, int64_t step) {
    if (step <= schedule->steps || schedule_factor(schedule, step, 0) > 0)
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "the schedule has brought the learning rate to zero by step %lld, so nothing would "
                "be learnt. Take fewer steps, or change the schedule: a cosine or poly without "
                "steps= follows the run's length",
                (long long)step);
}
