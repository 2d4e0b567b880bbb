// Starting points for the search. The network is cut at its narrowest places into stretches, which
// run on a few images or lines at a time. Such a stretch keeps only what crosses its ends, so its
// memory does not grow with the batch, or with the picture's height.
#include "plan/compiler.h"

enum { MOST_CUTS = 12 };

struct seeder {
    const struct compiler *compiler;
    choice_taker *offer;
    void *context;
    struct choices choices;
    int *last_reader;        // for each block, the last that reads its output
    int cuts[MOST_CUTS + 1]; // a stretch may end before these blocks
    int cut_count;
};

static int64_t output_size(const struct plan *plan, int block) {
    return shape_size(block_node(plan, block)->shape);
}

// In each part of the network, the place that the fewest values cross; and its end.
static void find_cuts(struct seeder *seeder) {
    const struct plan *plan = seeder->compiler->plan;
    int count = plan->block_count, parts = (int)size_min(MOST_CUTS, count - 1);
    int64_t *crossing = REGION_ARRAY(seeder->compiler->scratch, int64_t, count + 1);
    for (int block = 0; block < count; block++)
        for (int input = 0; input < block_node(plan, block)->input_count; input++)
            seeder->last_reader[block_node(plan, block)->inputs[input]] = block;
    for (int block = 0; block < count; block++) {
        crossing[block] += block > 0 ? crossing[block - 1] : 0;
        if (seeder->last_reader[block] > block) {
            crossing[block] += output_size(plan, block);
            crossing[seeder->last_reader[block]] -= output_size(plan, block);
        }
    }
    for (int part = 0; part < parts; part++) {
        struct span blocks = thread_share(count - 1, part, parts);
        int64_t best = blocks.first;
        for (int64_t block = best; block < blocks.end; block++)
            best = crossing[block] <= crossing[best] ? block : best;
        seeder->cuts[seeder->cut_count++] = (int)best + 1;
    }
    seeder->cuts[seeder->cut_count++] = count;
}

// A skip connection much larger than its stretch's last output is replayed instead.
static bool is_streamed(const struct seeder *seeder, const struct plan_value *value) {
    const struct plan *plan = seeder->compiler->plan;
    for (int index = 0; index < MOST_STRETCHES; index++) {
        struct stretch stretch = seeder->choices.stretches[index];
        if (value->block >= stretch.end)
            continue;
        if (seeder->compiler->chunkings[stretch.chunking].bands > 1 && value->lines == 1)
            return false;
        bool of_output = value->slot == SLOT_OUTPUT || value->slot == SLOT_OUTPUT_GRADIENT;
        return !of_output || seeder->last_reader[value->block] < stretch.end ||
               output_size(plan, value->block) > 2 * output_size(plan, stretch.end - 1);
    }
    return false;
}

static void choose_keeping(struct seeder *seeder, const struct choices *plain) {
    const struct compiler *compiler = seeder->compiler;
    for (int index = 0; index < compiler->repeated_count; index++) {
        const struct action *action = &compiler->actions[index];
        const struct operand *result = action->instruction.operands;
        while (action->replayable && !result->writes)
            result++;
        bool streamed =
            action->replayable && is_streamed(seeder, &compiler->plan->values[result->value]);
        seeder->choices.keeping[index] = streamed ? REPLAY_EACH : plain->keeping[index];
    }
}

// Later stretches have smaller pictures and reach further into them, so they take fewer bands.
static bool offer_chunkings(struct seeder *seeder, const struct choices *plain, int first,
                            int second) {
    const struct compiler *compiler = seeder->compiler;
    int bands = compiler->first_band_chunking;
    for (int chunking = 1; chunking < compiler->chunking_count; chunking++) {
        seeder->choices.stretches[0] = (struct stretch){first, chunking};
        seeder->choices.stretches[1] = (struct stretch){
            second, chunking < bands ? chunking : (int)size_max(bands, chunking - 3)};
        if (chunking == 1 || chunking == bands)
            choose_keeping(seeder, plain);
        if (!seeder->offer(seeder->context, &seeder->choices))
            return false;
    }
    return true;
}

void stream_stretches(const struct compiler *compiler, choice_taker *offer, void *context) {
    struct seeder seeder = {compiler, offer, context, plain_choices(compiler),
                            .last_reader =
                                REGION_ARRAY(compiler->scratch, int, compiler->plan->block_count)};
    struct choices plain = plain_choices(compiler);
    find_cuts(&seeder);
    for (int last = seeder.cut_count - 1; last >= 0; last--)
        if (!offer_chunkings(&seeder, &plain, seeder.cuts[last], 0))
            return;
    for (int last = seeder.cut_count - 1; last > 0; last--)
        for (int middle = 0; middle < last; middle++)
            if (!offer_chunkings(&seeder, &plain, seeder.cuts[middle], seeder.cuts[last]))
                return;
}
