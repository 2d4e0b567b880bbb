#include "trace/event.h"

const char *const category_names[CATEGORY_COUNT + 2] = {"input",      "weight",   "optimizer",
                                                        "activation", "gradient", "weight_gradient",
                                                        "workspace",  "unknown",  NULL};

const char *const phase_names[PHASE_COUNT + 2] = {
    "setup", "load", "forward", "backward", "recompute", "update", "teardown", "unknown", NULL};
