// The [net] section: the input, the batch and how to train.
#include "formats/darknet.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "formats/darknet/sections.h"

enum { CONSTANT, STEP, STEPS, POLY, EXP, SIGMOID, RANDOM };
static const char *const policies[] = {"constant", "step",    "steps",  "poly",
                                       "exp",      "sigmoid", "random", NULL};

static void add_batch(struct cfg *cfg) {
    int64_t batch = cfg_integer(cfg, "batch", 1, 1);
    int64_t subdivisions = cfg_integer(cfg, "subdivisions", 1, 1);
    if (batch < subdivisions) {
        cfg_refuse(cfg, "subdivisions", "batch=%" PRId64 " is less than subdivisions=%" PRId64,
                   batch, subdivisions);
    } else if (batch % subdivisions != 0) {
        char message[160];
        snprintf(message, sizeof message,
                 "of %" PRId64 " does not divide into %" PRId64
                 " subdivisions; as in Darknet, a step takes %" PRId64 " images",
                 batch, subdivisions, batch - batch % subdivisions);
        cfg_warn(cfg, "batch", message);
        batch -= batch % subdivisions;
    }
    cfg_add(cfg, "batch", "%" PRId64 " subdivisions=%" PRId64, batch, subdivisions);
}

static void add_optimizer(struct cfg *cfg) {
    char kind[640];
    if (cfg_integer(cfg, "adam", 0, 0))
        snprintf(kind, sizeof kind, "adam beta1=%s beta2=%s eps=%s", CFG_NUMBER(cfg, "b1", 0.9),
                 CFG_NUMBER(cfg, "b2", 0.999), CFG_NUMBER(cfg, "eps", 1e-7));
    else
        snprintf(kind, sizeof kind, "momentum momentum=%s", CFG_NUMBER(cfg, "momentum", 0.9));
    cfg_add(cfg, "optimizer", "%s lr=%s weight_decay=%s decay_biases=no", kind,
            CFG_NUMBER(cfg, "learning_rate", 0.001), CFG_NUMBER(cfg, "decay", 0.0001));
}

static void add_steps_schedule(struct cfg *cfg, const char *warmup) {
    struct numbers steps = cfg_numbers(cfg, "steps"), scales = cfg_numbers(cfg, "scales");
    if (steps.count == 0 || steps.count != scales.count)
        cfg_refuse(cfg, "steps", "policy=steps needs steps and as many scales, not %d and %d",
                   steps.count, scales.count);
    cfg_add(cfg, "schedule", "steps at=%s scale=%s %s", list_of_numbers(&steps).text,
            list_of_numbers(&scales).text, warmup);
}

static void add_schedule(struct cfg *cfg) {
    struct short_text power = text_of_number(cfg_number(cfg, "power", 4));
    struct short_text gamma = text_of_number(cfg_number(cfg, "gamma", 1));
    int64_t step = cfg_integer(cfg, "step", 1, 1), last = cfg_integer(cfg, "max_batches", 0, 0);
    char warmup[256];
    snprintf(warmup, sizeof warmup, "warmup=%" PRId64 " warmup_power=%s",
             cfg_integer(cfg, "burn_in", 0, 0), power.text);

    switch (cfg_choice(cfg, "policy", CONSTANT, policies)) {
    case STEP:
        cfg_add(cfg, "schedule", "every steps=%" PRId64 " scale=%s %s", step,
                CFG_NUMBER(cfg, "scale", 1), warmup);
        break;
    case STEPS:
        add_steps_schedule(cfg, warmup);
        break;
    case POLY:
        if (last == 0)
            cfg_refuse(cfg, "policy", "policy=poly needs max_batches");
        cfg_add(cfg, "schedule", "poly steps=%" PRId64 " power=%s %s", last, power.text, warmup);
        break;
    case EXP:
        cfg_add(cfg, "schedule", "every steps=1 scale=%s %s", gamma.text, warmup);
        break;
    case SIGMOID:
        cfg_add(cfg, "schedule", "sigmoid steps=%" PRId64 " gamma=%s %s", step, gamma.text, warmup);
        break;
    case RANDOM:
        cfg_add(cfg, "schedule", "random power=%s %s", power.text, warmup);
        break;
    default:
        cfg_add(cfg, "schedule", "constant %s", warmup);
    }
}

static tly_node add_input(struct cfg *cfg) {
    int64_t height = cfg_integer(cfg, "height", 0, 1), width = cfg_integer(cfg, "width", 0, 1);
    int64_t channels = cfg_integer(cfg, "channels", 0, 1);
    int64_t inputs = cfg_integer(cfg, "inputs", 0, 1);
    if (height && width && channels)
        return cfg_add(cfg, "input", "%" PRId64 "x%" PRId64 "x%" PRId64, height, width, channels);
    if (inputs == 0)
        cfg_refuse(cfg, NULL, "it needs height, width and channels");
    return cfg_add(cfg, "input", "1x1x%" PRId64, inputs);
}

static tly_node add_net(struct cfg *cfg) {
    const char *heading = cfg->lines.items[0].key;
    if (strcmp(heading, "net") != 0 && strcmp(heading, "network") != 0)
        cfg_refuse(cfg, NULL, "a Darknet model begins with [net]");
    add_batch(cfg);
    add_optimizer(cfg);
    add_schedule(cfg);
    tly_node input = add_input(cfg);
    // Other policies' and optimizers' keys, and those of Darknet's augmentation.
    cfg_warn_unused(cfg,
                    "steps scales scale seen time_steps momentum b1 b2 eps angle aspect saturation "
                    "exposure hue min_crop max_crop min_ratio max_ratio center random flip mosaic");
    return input;
}

tly_status darknet_read_network(tly_graph *graph, const char *path) {
    struct cfg cfg = {.graph = graph, .path = path};
    cfg.status = cfg_read(&cfg);
    if (cfg.status == TLY_OK)
        cfg_add_layers(&cfg, add_net(&cfg));
    cfg_free(&cfg);
    return cfg.status;
}
