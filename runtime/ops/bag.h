// What bag.c and bag_attention.c share.
#ifndef OPS_BAG_H
#define OPS_BAG_H

#include "kernels/bag.h"
#include "ops/operation.h"

struct bag_settings {
    int kind; // an enum bag_kind
    int64_t hidden;
    bool gated;
};

// The kernels' view of a call.
struct bag bag_job(const struct call *call);
extern const struct stage bag_finish;

void attention_configure(struct node *node);
int attention_stages(const struct stage *stages[MOST_STAGES]);

#endif
