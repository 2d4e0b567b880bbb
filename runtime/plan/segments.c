// Dynamic programming over the forward pass. It is cut into segments, each either kept or replayed
// from the values that cross its edges; the best (peak, time) pairs for the actions from i onwards
// follow from those for each later cut. Peaks here are estimates: the search measures each result.
#include <math.h>
#include <string.h>

#include "plan/compiler.h"

enum { LONGEST_SEGMENT = 256, LEVELS = 48, LEVELS_PER_OCTAVE = 8 };

struct link { // a replayable action
    int action;
    int last_reader; // the first link at or after the last forward action that reads it
    float bytes, seconds;
    bool saved;
};

struct solution {
    float peak, seconds; // seconds < 0: none
    int16_t next_cut, next_level;
    bool replayed;
};

// The fastest solution at each level of memory; the last entry is the smallest, however slow.
typedef struct solution frontier[LEVELS + 1];

static struct link *find_links(const struct compiler *compiler, int *count) {
    struct link *links = REGION_ARRAY(compiler->scratch, struct link, compiler->forward_count);
    int *link_of = REGION_ARRAY(compiler->scratch, int, compiler->forward_count);
    *count = 0;
    for (int action = 0; action < compiler->forward_count; action++) {
        const struct instruction *instruction = &compiler->actions[action].instruction;
        struct link link = {action, *count, 0, (float)compiler->prices[0][0][action].seconds,
                            compiler->read_backward[action]};
        for (int index = 0; index < compiler->actions[action].made_count; index++) {
            const struct operand *operand = &instruction->operands[index];
            int producer = compiler->producer[operand->value];
            if (operand->writes)
                link.bytes += (float)compiler->plan->values[operand->value].bytes *
                              (float)compiler->plan->subdivision_rows;
            else if (compiler->actions[producer].replayable)
                links[link_of[producer]].last_reader = *count;
        }
        link_of[action] = *count;
        if (compiler->actions[action].replayable)
            links[(*count)++] = link;
    }
    return links;
}

static void consider(frontier solutions, float total_bytes, struct solution solution) {
    float octaves = log2f(total_bytes / solution.peak);
    struct solution *fastest =
        &solutions[(int)fminf(fmaxf(octaves * LEVELS_PER_OCTAVE, 0), LEVELS - 1)];
    if (fastest->seconds < 0 || solution.seconds < fastest->seconds)
        *fastest = solution;
    if (solutions[LEVELS].seconds < 0 || solution.peak < solutions[LEVELS].peak)
        solutions[LEVELS] = solution;
}

struct segment {
    int end;
    bool replayed;
    float retained; // from the forward pass until its own backward pass
    float working;  // on top of that, during its own backward pass
    float seconds;
};

static void extend(frontier *from, int first, float total_bytes, struct segment segment) {
    for (int level = 0; level <= LEVELS; level++) {
        const struct solution *rest = &from[segment.end][level];
        if (rest->seconds >= 0)
            consider(from[first], total_bytes,
                     (struct solution){segment.retained + fmaxf(segment.working, rest->peak),
                                       segment.seconds + rest->seconds,
                                       (int16_t)(segment.end - first), (int16_t)level,
                                       segment.replayed});
    }
}

static void solve_from(const struct link *links, int count, int first, float total_bytes,
                       frontier *from) {
    const struct link *link = &links[first];
    extend(from, first, total_bytes,
           (struct segment){first + 1, false, link->saved ? link->bytes : 0, 2 * link->bytes, 0});

    struct segment segment = {.replayed = true};
    float held = 0, largest = 0;
    for (int last = first; last < count && last < first + LONGEST_SEGMENT; last++) {
        segment.retained += links[last].bytes;
        largest = fmaxf(largest, links[last].bytes);
        for (int inner = first; inner < last; inner++)
            if (links[inner].last_reader == last) { // it no longer crosses the edge
                segment.retained -= links[inner].bytes;
                segment.seconds += links[inner].seconds;
                held += links[inner].saved ? links[inner].bytes : 0;
            }
        segment.end = last + 1;
        segment.working = held + 2 * largest;
        extend(from, first, total_bytes, segment);
    }
}

void segment_forward_pass(const struct compiler *compiler, choice_taker *offer, void *context) {
    int count;
    const struct link *links = find_links(compiler, &count);
    frontier *from = REGION_ARRAY(compiler->scratch, frontier, count + 1);
    float total_bytes = 0;
    for (int first = 0; first <= count; first++) {
        total_bytes += first < count ? links[first].bytes : 0;
        for (int level = 0; level <= LEVELS; level++)
            from[first][level].seconds = first == count && level == 0 ? 0 : -1;
    }
    for (int first = count - 1; first >= 0; first--)
        solve_from(links, count, first, total_bytes, from);

    struct choices choices = plain_choices(compiler);
    for (int start = 0; start <= LEVELS; start++) {
        if (from[0][start].seconds < 0)
            continue;
        for (int first = 0, level = start; first < count;) {
            const struct solution *solution = &from[first][level];
            int end = first + solution->next_cut;
            for (; first < end; first++) {
                bool dropped = solution->replayed
                                   ? links[first].last_reader < end && first + 1 < end
                                   : !links[first].saved;
                choices.keeping[links[first].action] = dropped ? REPLAY_ONCE : KEEP;
            }
            level = solution->next_level;
        }
        if (!offer(context, &choices))
            return;
    }
}
