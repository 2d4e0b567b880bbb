// The [net] section: the input, the batch and how to train.
#include "formats/darknet.h"

#include <inttypes.h>

#include "formats/darknet/sections.h"

static void add_batch(struct cfg *cfg) {
    int64_t batch = cfg_integer(cfg, "batch", 1, 1);
    int64_t subdivisions = cfg_integer(cfg, "subdivisions", 1, 1);
    int64_t rounded = batch - batch % subdivisions;
    if (batch < subdivisions)
        cfg_refuse(cfg, "subdivisions", "batch=%" PRId64 " is less than subdivisions=%" PRId64,
                   batch, subdivisions);
    if (rounded != batch) {
        char message[160];
        snprintf(message, sizeof message,
                 "of %" PRId64 " does not divide into %" PRId64
                 " subdivisions; as in Darknet, a step takes %" PRId64 " images",
                 batch, subdivisions, rounded);
        cfg_warn(cfg, "batch", message);
    }
    cfg_add(cfg, "batch %" PRId64 " subdivisions={subdivisions=1}", rounded);
}

static void add_schedule(struct cfg *cfg) {
    enum { CONSTANT, STEP, STEPS, POLY };
    static const char *const policies[] = {"constant", "step",    "steps",  "poly",
                                           "exp",      "sigmoid", "random", NULL};
    static const char *const schedules[] = {
        "constant",
        "every steps={step=1} scale={scale=1.0}",
        "steps",
        "poly steps={max_batches=0} power={power=4.0}",
        "every steps=1 scale={gamma=1.0}",
        "sigmoid steps={step=1} gamma={gamma=1.0}",
        "random power={power=4.0}",
    };
    int policy = cfg_choice(cfg, "policy", CONSTANT, policies);
    struct line_text lists = {""};
    if (policy == POLY && cfg_integer(cfg, "max_batches", 0, 0) == 0)
        cfg_refuse(cfg, "policy", "policy=poly needs max_batches");
    if (policy == STEPS) {
        struct numbers steps = cfg_numbers(cfg, "steps"), scales = cfg_numbers(cfg, "scales");
        if (steps.count == 0 || steps.count != scales.count)
            cfg_refuse(cfg, "steps", "policy=steps needs steps and as many scales, not %d and %d",
                       steps.count, scales.count);
        line_append(&lists, " at=", text_of_numbers(&steps).text);
        line_append(&lists, " scale=", text_of_numbers(&scales).text);
    }
    cfg_add(cfg, "schedule %s%s warmup={burn_in=0} warmup_power={power=4.0}", schedules[policy],
            lists.text);
}

static void add_input(struct cfg *cfg) {
    if (cfg_text(cfg, "height") && cfg_text(cfg, "width") && cfg_text(cfg, "channels"))
        cfg_add(cfg, "input {height=1}x{width=1}x{channels=1}");
    else if (cfg_text(cfg, "inputs"))
        cfg_add(cfg, "input 1x1x{inputs=1}");
    else
        cfg_refuse(cfg, NULL, "it needs height, width and channels");
}

static tly_status read_network(struct cfg *cfg) {
    if (setjmp(cfg->on_failure) != 0)
        return cfg->status;
    cfg_read(cfg);
    if (text_find_word(cfg->lines.items[0].key, (const char *const[]){"net", "network", NULL}) < 0)
        cfg_refuse(cfg, NULL, "a Darknet model begins with [net]");
    add_batch(cfg);
    cfg_add(cfg,
            "optimizer %s lr={learning_rate=0.001} weight_decay={decay=0.0001} decay_biases=no",
            cfg_integer(cfg, "adam", 0, 0) ? "adam beta1={b1=0.9} beta2={b2=0.999} eps={eps=1.0e-7}"
                                           : "momentum momentum={momentum=0.9}");
    add_schedule(cfg);
    add_input(cfg);
    // The keys of other policies, optimizers and inputs, and those of Darknet's augmentation.
    cfg_warn_unused(cfg, "step steps scale scales gamma max_batches momentum b1 b2 eps width "
                         "channels inputs seen time_steps angle aspect saturation exposure hue "
                         "min_crop max_crop min_ratio max_ratio center random flip mosaic");
    cfg_add_layers(cfg);
    return TLY_OK;
}

tly_status darknet_read_network(tly_graph *graph) {
    struct cfg cfg = {.graph = graph};
    tly_status status = read_network(&cfg);
    free(cfg.lines.items);
    free(cfg.outputs.items);
    map_free(&cfg.texts);
    return status;
}
