// Every writer of a value leaves a mark for each image, and marks add up as gradients do. A reader
// must find the sum of all the writers' marks, each once: none missing, none twice, none stale.
#include "tests/support/plan_checker.h"

#include <stdlib.h>

#include "base/random.h"
#include "tests/support/test.h"

enum { MOST_IMAGES = 64 };

struct holding {
    bool live;
    struct cell {
        int value; // or NONE
        uint64_t marks;
    } cells[MOST_IMAGES]; // by image; a value without rows uses the first
};

struct images {
    int64_t first, end;
};

struct walk {
    const struct plan *plan;
    struct holding *holdings; // for each buffer
    uint64_t *writers;        // for each value, the sum of its writers' keys
    int *updates;             // for each variable
    struct images step, pass, round;
    int at;
    int64_t live_bytes[MOST_DEVICES], peaks[MOST_DEVICES], peak;
    const char *fault;
};

#define REQUIRE(walk, condition, ...)                                                   \
    do {                                                                                \
        if (!(condition) && !(walk)->fault)                                             \
            (walk)->fault = formatted("at %d: %s", (walk)->at, formatted(__VA_ARGS__)); \
    } while (0)

static const char *buffer_name(const struct walk *walk, int buffer) {
    return walk->plan->values[walk->plan->buffers[buffer].value].name;
}

// ---- Marks: a writer's key times an image's, so that sums over both factor ----

static uint64_t writer_key(const struct instruction *instruction) {
    uint64_t stage = random_mix((uintptr_t)instruction->stage, (uint64_t)instruction->block);
    return random_mix(stage, (uint64_t)instruction->index) | 1;
}

static uint64_t image_keys(struct images images) {
    uint64_t sum = 0;
    for (int64_t image = images.first; image < images.end; image++)
        sum += random_mix(0, (uint64_t)image);
    return sum;
}

// A replay is the same writer again.
static void find_writers(struct walk *walk) {
    const struct instruction *all = walk->plan->instructions;
    for (const struct instruction *one = all; one < all + walk->plan->instruction_count; one++) {
        for (int i = 0; one->kind != INSTRUCTION_MERGE && i < one->operand_count; i++) {
            int value = one->operands[i].value;
            bool first = one->operands[i].writes;
            for (const struct instruction *earlier = all; first && earlier < one; earlier++)
                for (int j = 0; j < earlier->operand_count; j++)
                    first &= earlier->operands[j].value != value ||
                             writer_key(earlier) != writer_key(one);
            walk->writers[value] += first ? writer_key(one) : 0;
        }
    }
}

// ---- Memory ----

static void empty(struct holding *holding) {
    for (int image = 0; image < MOST_IMAGES; image++)
        holding->cells[image] = (struct cell){NONE, 0};
}

static void allocate(struct walk *walk, int index) {
    const struct plan *plan = walk->plan;
    const struct buffer *buffer = &plan->buffers[index];
    const struct device_need *device = &plan->devices[buffer->device];
    REQUIRE(walk,
            buffer->offset >= 0 && buffer->offset % ALIGNMENT == 0 &&
                device->variable_bytes + buffer->offset + buffer->bytes <= device->arena_bytes,
            "%s is outside the arena, or not aligned", buffer_name(walk, index));
    for (int i = 0; i < plan->buffer_count; i++) {
        const struct buffer *other = &plan->buffers[i];
        REQUIRE(walk,
                !walk->holdings[i].live || other->device != buffer->device ||
                    size_max(buffer->offset, other->offset) >=
                        size_min(buffer->offset + buffer->bytes, other->offset + other->bytes),
                "%s overlaps %s", buffer_name(walk, index), buffer_name(walk, i));
    }
    walk->holdings[index].live = true;
    empty(&walk->holdings[index]);
    walk->live_bytes[buffer->device] += buffer->bytes;
}

static void note_peaks(struct walk *walk) {
    int64_t total = 0;
    for (int device = 0; device < MOST_DEVICES; device++) {
        total += walk->live_bytes[device];
        walk->peaks[device] = size_max(walk->peaks[device], walk->live_bytes[device]);
    }
    walk->peak = size_max(walk->peak, total);
}

// ---- Operands ----

static int tower_of(const struct walk *walk, int64_t image) {
    return (int)((image - walk->pass.first) % walk->plan->options.towers);
}

// The cell through which an operand touches one image, once its buffer is known to be fit for it.
static struct cell *cell_of(struct walk *walk, const struct operand *operand, int64_t image) {
    const struct plan *plan = walk->plan;
    const struct instruction *instruction = &plan->instructions[walk->at];
    const struct value *value = &plan->values[operand->value];
    bool own_share = value->has_rows || (operand->writes && instruction->device == TOWERS);
    bool on_towers = plan->buffers[operand->buffer].tower != NONE;
    int index = operand->buffer + (own_share && on_towers ? tower_of(walk, image) : 0);
    const struct buffer *buffer = &plan->buffers[index];
    struct cell *cells = walk->holdings[index].cells;

    REQUIRE(walk, walk->holdings[index].live, "the buffer of %s is not live", value->name);
    REQUIRE(walk, on_towers || instruction->device != TOWERS || value->has_rows || !operand->writes,
            "the towers all write one %s", value->name);
    int device = instruction->device == TOWERS ? tower_of(walk, image) : instruction->device;
    REQUIRE(walk,
            !value->has_rows || !instruction->on_rows || instruction->kind != INSTRUCTION_STAGE ||
                buffer->device == device,
            "%s is on another device", value->name);
    int64_t held = 1;
    for (int other = 0; value->has_rows && other < MOST_IMAGES; other++)
        held += other != image && cells[other].value != NONE;
    REQUIRE(walk, held * value->bytes <= buffer->bytes, "%s has no room", value->name);
    return &cells[value->has_rows ? image : 0];
}

static void check_read(struct walk *walk, const struct operand *operand, struct images images) {
    const struct value *value = &walk->plan->values[operand->value];
    for (int64_t image = images.first; image < images.end; image++) {
        const struct cell *cell = cell_of(walk, operand, image);
        struct images scope = value->has_rows       ? (struct images){image, image + 1}
                              : value->spans_passes ? walk->step
                                                    : walk->pass;
        REQUIRE(walk, cell->value == operand->value, "%s is not in its buffer", value->name);
        REQUIRE(walk, cell->marks == walk->writers[operand->value] * image_keys(scope),
                "%s lacks a part, or has one twice", value->name);
    }
}

// A sum's first writer clears it, on every tower, when it meets the first image.
static void clear_sum(struct walk *walk, const struct operand *operand, struct images images) {
    const struct plan *plan = walk->plan;
    struct images scope = plan->values[operand->value].spans_passes ? walk->step : walk->pass;
    int towers = plan->buffers[operand->buffer].tower == NONE ? 1 : plan->options.towers;
    for (int tower = 0; images.first == scope.first && tower < towers; tower++)
        walk->holdings[operand->buffer + tower].cells[0] = (struct cell){operand->value, 0};
}

static void check_write(struct walk *walk, const struct operand *operand, struct images images) {
    const struct instruction *instruction = &walk->plan->instructions[walk->at];
    const struct value *value = &walk->plan->values[operand->value];
    if (value->accumulates && !operand->reads)
        clear_sum(walk, operand, images);
    for (int64_t image = images.first; image < images.end; image++) {
        struct cell *cell = cell_of(walk, operand, image);
        if (operand->reads || value->accumulates)
            REQUIRE(walk, cell->value == operand->value, "%s is not there to add to", value->name);
        else if (value->has_rows || image == images.first)
            *cell = (struct cell){operand->value, 0};
        cell->marks += writer_key(instruction) * image_keys((struct images){image, image + 1});
    }
}

static void check_workspace(struct walk *walk, const struct operand *operand,
                            struct images images) {
    const struct plan *plan = walk->plan;
    const struct instruction *instruction = &plan->instructions[walk->at];
    int towers = instruction->device == TOWERS ? plan->options.towers : 1;
    for (int tower = 0; tower < towers; tower++) {
        int64_t rows =
            instruction->on_rows ? tower_rows(images.end - images.first, tower, towers) : 0;
        int index = operand->buffer + tower;
        struct call call =
            block_call(&plan->blocks[instruction->block], &plan->options.processor, rows);
        REQUIRE(walk, walk->holdings[index].live, "%s is not live", buffer_name(walk, index));
        REQUIRE(walk,
                rows == 0 || instruction->stage->workspace(&call) <= plan->buffers[index].bytes,
                "%s has no room for %d rows", buffer_name(walk, index), (int)rows);
    }
}

// An operand must be the value that the graph says, and share memory only where its stage allows.
static void check_meaning(struct walk *walk, const struct operand *operand) {
    const struct instruction *instruction = &walk->plan->instructions[walk->at];
    const struct node *node = block_node(walk->plan, instruction->block);
    const struct value *value = &walk->plan->values[operand->value];
    bool of_input = operand->slot == SLOT_INPUT || operand->slot == SLOT_INPUT_GRADIENT;
    enum slot slot = operand->slot == SLOT_INPUT            ? SLOT_OUTPUT
                     : operand->slot == SLOT_INPUT_GRADIENT ? SLOT_OUTPUT_GRADIENT
                                                            : operand->slot;
    bool right = value->slot == slot || (slot == SLOT_OUTPUT && value->slot == SLOT_FED);
    if (slot == SLOT_WEIGHT_GRADIENT)
        right &= walk->plan->variables[value->variable].node == node->owner &&
                 walk->plan->variables[value->variable].parameter == operand->index;
    else
        right &= value->block == (of_input ? node->inputs[operand->index] : instruction->block);
    REQUIRE(walk, right, "%s is given %s in error", node->name, value->name);

    unsigned mask = slot_bits(operand->slot, operand->index);
    for (int i = 0; i < instruction->operand_count; i++) {
        const struct operand *other = &instruction->operands[i];
        if (other != operand && other->writes && other->buffer == operand->buffer)
            REQUIRE(walk, !operand->writes && instruction->stage->overwrites & mask,
                    "%s may not overwrite %s", node->name, value->name);
    }
}

// ---- Instructions ----

// A stage may read any of its node's weights, unless it only computes the gradient of others.
static void check_weights_are_unchanged(struct walk *walk, const struct instruction *instruction) {
    const struct stage *stage = instruction->stage;
    const struct node *node = block_node(walk->plan, instruction->block);
    for (int i = 0; !(stage->flags & COMMIT) && i < walk->plan->variable_count; i++) {
        const struct variable *variable = &walk->plan->variables[i];
        bool spared = stage->writes == WEIGHT_GRADIENT && stage->parameters &&
                      !(stage->parameters >> variable->parameter & 1);
        REQUIRE(walk, !walk->updates[i] || variable->node != node->owner || spared,
                "%s runs after its weights were updated", node->name);
    }
}

static void merge(struct walk *walk, const struct operand *operand) {
    for (int tower = 0; tower < walk->plan->options.towers; tower++) {
        const struct holding *share = &walk->holdings[operand->buffer + tower];
        REQUIRE(walk, share->live && share->cells[0].value == operand->value,
                "a tower's %s is gone", walk->plan->values[operand->value].name);
        walk->holdings[operand->buffer].cells[0].marks += tower ? share->cells[0].marks : 0;
    }
}

static void perform(struct walk *walk, const struct instruction *instruction) {
    struct images images = instruction->on_rows ? walk->round : walk->pass;
    const struct operand *operand, *end = instruction->operands + instruction->operand_count;
    if (instruction->kind == INSTRUCTION_MERGE) {
        merge(walk, instruction->operands);
        return;
    }
    REQUIRE(walk, instruction->on_rows || instruction->loop_first == NONE,
            "work on the whole batch is inside a loop");
    if (instruction->stage)
        check_weights_are_unchanged(walk, instruction);
    for (operand = instruction->operands; operand < end; operand++) {
        check_meaning(walk, operand);
        if (!operand->writes)
            check_read(walk, operand, images);
    }
    for (operand = instruction->operands; operand < end; operand++) {
        if (operand->slot == SLOT_WORKSPACE)
            check_workspace(walk, operand, images);
        else if (operand->writes)
            check_write(walk, operand, images);
    }
    if (instruction->kind == INSTRUCTION_UPDATE || instruction->kind == INSTRUCTION_SLICED_UPDATE)
        walk->updates[instruction->index]++;
}

static void visit(struct walk *walk, int at) {
    const struct plan *plan = walk->plan;
    walk->at = at;
    for (int i = 0; i < plan->buffer_count; i++)
        if (!walk->holdings[i].live && (plan->buffers[i].first == at || plan->buffers[i].whole_run))
            allocate(walk, i);
    note_peaks(walk);
    perform(walk, &plan->instructions[at]);
    for (int i = 0; i < plan->buffer_count; i++) {
        const struct buffer *buffer = &plan->buffers[i];
        bool again = !buffer->looped && walk->round.end < walk->pass.end;
        if (walk->holdings[i].live && buffer->last == at && !buffer->whole_run && !again) {
            walk->holdings[i].live = false;
            walk->live_bytes[buffer->device] -= buffer->bytes;
        }
    }
}

static void walk_pass(struct walk *walk, int first, int end) {
    for (int at = first; at < end && !walk->fault;) {
        const struct instruction *instruction = &walk->plan->instructions[at];
        bool loops = instruction->loop_first == at;
        int last = loops ? instruction->loop_last : at;
        int64_t rows = loops ? walk->plan->chunk_rows : MOST_IMAGES;
        for (int64_t image = walk->pass.first; image < walk->pass.end; image += rows) {
            walk->round = (struct images){image, size_min(image + rows, walk->pass.end)};
            for (int each = at; each <= last; each++)
                visit(walk, each);
        }
        at = last + 1;
    }
}

// The next pass reuses the rows of a buffer that is never freed.
static void end_pass(struct walk *walk) {
    for (int i = 0; i < walk->plan->buffer_count; i++)
        if (walk->plan->values[walk->plan->buffers[i].value].has_rows)
            empty(&walk->holdings[i]);
}

static void check_totals(struct walk *walk) {
    const struct plan *plan = walk->plan;
    for (int i = 0; i < plan->buffer_count; i++)
        REQUIRE(walk, !walk->holdings[i].live || plan->buffers[i].whole_run, "%s is never freed",
                buffer_name(walk, i));
    for (const struct value *value = plan->values; value < plan->values + plan->value_count;
         value++)
        if (value->variable != NONE && walk->writers[value - plan->values])
            REQUIRE(walk, walk->updates[value->variable] == 1, "%s is applied %d times",
                    value->name, walk->updates[value->variable]);

    int64_t variables = 0, arenas = 0, categories = 0;
    for (int i = 0; i < plan->variable_count; i++)
        variables += plan->variables[i].bytes;
    for (int category = 0; category < CATEGORY_COUNT; category++)
        categories += plan->peak_by_category[category];
    // The session may hold variables that this plan does not list.
    int64_t held =
        plan->peak_by_category[CATEGORY_WEIGHT] + plan->peak_by_category[CATEGORY_OPTIMIZER];
    int64_t held_by_devices = 0;
    for (int device = 0; device < plan->device_count; device++) {
        arenas += plan->devices[device].arena_bytes;
        held_by_devices += plan->devices[device].peak_bytes - walk->peaks[device];
    }
    REQUIRE(walk,
            held >= variables && categories == plan->peak_bytes && arenas == plan->arena_bytes,
            "the totals do not add up");
    if (walk->step.end == plan->request.rows)
        REQUIRE(walk, held + walk->peak == plan->peak_bytes && held_by_devices == held,
                "the peak is %lld, not %lld, or a device's is wrong",
                (long long)(held + walk->peak), (long long)plan->peak_bytes);
}

const char *plan_fault(const struct plan *plan, int64_t rows) {
    assert_in_range(rows, 1, MOST_IMAGES);
    struct walk walk = {
        .plan = plan,
        .holdings = calloc((size_t)plan->buffer_count + 1, sizeof *walk.holdings),
        .writers = calloc((size_t)plan->value_count + 1, sizeof *walk.writers),
        .updates = calloc((size_t)plan->variable_count + 1, sizeof *walk.updates),
        .step = {0, rows},
    };
    if (!walk.holdings || !walk.writers || !walk.updates)
        abort();
    find_writers(&walk);
    for (int64_t image = 0; image < rows; image += plan->pass_rows) {
        walk.pass = (struct images){image, size_min(image + plan->pass_rows, rows)};
        walk_pass(&walk, 0, plan->pass_end);
        end_pass(&walk);
    }
    walk_pass(&walk, plan->pass_end, plan->instruction_count);
    check_totals(&walk);
    free(walk.updates);
    free(walk.writers);
    free(walk.holdings);
    return walk.fault;
}
