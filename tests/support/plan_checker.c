// Runs a plan on stand-ins: one 64-bit number for each line of each image. A forward step hashes
// what it reads; a backward step is linear in its gradients, as real ones are. Whatever is read
// must equal what the same steps give on the whole batch, with nothing cut, dropped or shared.
#include "tests/support/plan_checker.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "tests/support/test.h"

enum { MOST_IMAGES = 12, MOST_LINES = 48 };

struct holding {
    bool live; // of an expected value: known
    struct cell {
        int value; // or NONE
        uint64_t number;
    } cells[MOST_IMAGES][MOST_LINES]; // a value without rows is its first image's
};

struct walk {
    const struct plan *plan;
    struct holding *holdings, *expected; // for each buffer, and each value
    int *updates;                        // for each variable
    struct span step, subdivision, round;
    int at, band, bands;
    int64_t live_bytes[MOST_DEVICES], peaks[MOST_DEVICES], peak;
    const char *fault;
};

#define REQUIRE(walk, condition, ...)                                                   \
    do {                                                                                \
        if (!(condition) && !(walk)->fault)                                             \
            (walk)->fault = formatted("at %d: %s", (walk)->at, formatted(__VA_ARGS__)); \
    } while (0)
#define EACH_OPERAND(name, instruction)                          \
    for (const struct operand *(name) = (instruction)->operands; \
         (name) < (instruction)->operands + (instruction)->operand_count; (name)++)

static const char *buffer_name(const struct walk *walk, int buffer) {
    return walk->plan->values[walk->plan->buffers[buffer].value].name;
}

// ---- Memory ----

static void fill(struct holding *holding, int value) {
    for (int image = 0; image < MOST_IMAGES; image++)
        for (int line = 0; line < MOST_LINES; line++)
            holding->cells[image][line] = (struct cell){value, 0};
}

static void allocate(struct walk *walk, int index) {
    const struct plan *plan = walk->plan;
    const struct buffer *buffer = &plan->buffers[index];
    const struct device_need *device = &plan->devices[buffer->device];
    REQUIRE(walk,
            index < plan->held_count ||
                (buffer->offset >= 0 && buffer->offset % ALIGNMENT == 0 &&
                 device->variable_bytes + buffer->offset + buffer->bytes <= device->arena_bytes),
            "%s is outside the arena, or not aligned", buffer_name(walk, index));
    for (int i = plan->held_count; index >= plan->held_count && i < plan->buffer_count; i++)
        REQUIRE(walk,
                !walk->holdings[i].live || plan->buffers[i].device != buffer->device ||
                    size_max(buffer->offset, plan->buffers[i].offset) >=
                        size_min(buffer->offset + buffer->bytes,
                                 plan->buffers[i].offset + plan->buffers[i].bytes),
                "%s overlaps %s", buffer_name(walk, index), buffer_name(walk, i));
    walk->holdings[index].live = true;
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

// The cell through which an operand touches one line, once its buffer is known to be fit for it.
static struct cell *cell_of(struct walk *walk, const struct operand *operand, int64_t image,
                            int64_t line) {
    const struct plan *plan = walk->plan;
    const struct instruction *instruction = &plan->instructions[walk->at];
    const struct plan_value *value = &plan->values[operand->value];
    bool own_share = value->has_rows || (operand->writes && instruction->device == TOWERS);
    int towers = plan->buffers[operand->buffer].tower == NONE ? 1 : plan->options.towers;
    int tower = (int)((image - walk->subdivision.first) % plan->options.towers);
    int index = operand->buffer + (own_share ? tower % towers : 0);
    const struct buffer *buffer = &plan->buffers[index];

    REQUIRE(walk, walk->holdings[index].live, "the buffer of %s is not live", value->name);
    REQUIRE(walk,
            towers > 1 || instruction->device != TOWERS || value->has_rows || !operand->writes,
            "the towers all write one %s", value->name);
    REQUIRE(walk,
            !value->has_rows || !instruction->on_rows || instruction->kind != INSTRUCTION_STAGE ||
                buffer->device == (instruction->device == TOWERS ? tower : instruction->device),
            "%s is on another device", value->name);
    int64_t first_image = (buffer->loop > SUBDIVISIONS ? walk->round : walk->subdivision).first;
    int64_t row = value->has_rows ? (image - first_image) / towers : 0;
    int64_t place =
        row * value->lines + line - (buffer->lines ? buffer->lines[walk->band].first : 0);
    REQUIRE(walk, place >= 0 && (place + 1) * (value->bytes / value->lines) <= buffer->bytes,
            "%s has no room", value->name);
    return &walk->holdings[index].cells[value->has_rows ? image : 0][line];
}

// ---- Arithmetic, on the plan's buffers or on the expected values ----

static uint64_t writer_key(const struct instruction *instruction) {
    uint64_t stage = random_mix((uintptr_t)instruction->stage, (uint64_t)instruction->block);
    return random_mix(stage, (uint64_t)instruction->index);
}

// What is done at once: one line of one image, or as little as the instruction can do.
struct unit {
    const struct instruction *instruction;
    bool planned; // rather than expected
    struct span images;
    int64_t line; // or NONE for all
    bool own;
};

static int64_t lines_of(const struct plan *plan, const struct instruction *instruction) {
    bool has_lines = false;
    EACH_OPERAND(operand, instruction)
    has_lines |= plan->values[operand->value].lines > 1;
    return !instruction->on_rows || !has_lines || instruction->kind == INSTRUCTION_COPY ? 0
           : instruction->stage ? block_node(plan, instruction->block)->reach.lines
                                : plan->values[instruction->operands->value].lines;
}

static struct span touched(const struct walk *walk, const struct instruction *instruction,
                           const struct operand *operand, int64_t first, int64_t end) {
    if (first == NONE)
        return (struct span){0, walk->plan->values[operand->value].lines};
    struct lines lines = operand_lines(walk->plan, instruction, operand,
                                       (struct lines){(int32_t)first, (int32_t)end});
    return (struct span){lines.first, lines.end};
}

static struct cell *expected_cell(const struct walk *walk, int value, int64_t image, int64_t line) {
    return &walk->expected[value].cells[walk->plan->values[value].has_rows ? image : 0][line];
}

static uint64_t read_cell(struct walk *walk, struct unit unit, const struct operand *operand,
                          int64_t image, int64_t line) {
    const struct plan_value *value = &walk->plan->values[operand->value];
    uint64_t expected = expected_cell(walk, operand->value, image, line)->number;
    if (!unit.planned)
        return expected;
    const struct cell *cell = cell_of(walk, operand, image, line);
    bool is_share =
        walk->plan->buffers[operand->buffer].lines && value->category == CATEGORY_GRADIENT;
    REQUIRE(walk, cell->value == operand->value, "%s is not in its buffer", value->name);
    REQUIRE(walk, is_share || cell->number == expected,
            value->block == NONE ? "%s is read after it was updated"
                                 : "%s lacks a part, or has one twice",
            value->name);
    return cell->number;
}

static uint64_t result_of(struct walk *walk, struct unit unit) {
    uint64_t hash = random_mix(writer_key(unit.instruction), (uint64_t)unit.line), gradient = 0;
    bool has_gradient = false;
    EACH_OPERAND(operand, unit.instruction) {
        const struct plan_value *value = &walk->plan->values[operand->value];
        if (operand->writes)
            continue;
        struct span lines = touched(walk, unit.instruction, operand, unit.line, unit.line + 1);
        uint64_t sum = 0;
        for (int64_t image = unit.images.first; image < unit.images.end; image++)
            for (int64_t line = lines.first; line < lines.end; line++)
                sum += read_cell(walk, unit, operand, image, line) * (uint64_t)(2 * line + 1);
        if (value->category != CATEGORY_GRADIENT)
            hash = random_mix(hash, sum);
        else if (value->lines > 1 || unit.own) // what has no lines counts once for each line
            gradient += sum;
        has_gradient |= value->category == CATEGORY_GRADIENT;
    }
    hash = random_mix(hash, (uint64_t)unit.images.first) | 1;
    return has_gradient ? hash * gradient : hash;
}

static void add_result(struct walk *walk, struct unit unit, const struct operand *operand,
                       uint64_t result) {
    const struct plan_value *value = &walk->plan->values[operand->value];
    struct span lines = touched(walk, unit.instruction, operand, unit.line, unit.line + 1);
    int64_t end = value->has_rows ? unit.images.end : unit.images.first + 1;
    for (int64_t image = unit.images.first; image < end; image++)
        for (int64_t line = lines.first; line < lines.end; line++) {
            struct cell *cell = unit.planned ? cell_of(walk, operand, image, line)
                                             : expected_cell(walk, operand->value, image, line);
            REQUIRE(walk, cell->value == operand->value, "%s is not there to add to", value->name);
            cell->number += result * (random_mix((uint64_t)image, (uint64_t)line) | 1);
        }
}

static bool is_result(const struct operand *operand) {
    return operand->writes && operand->slot != SLOT_WORKSPACE && operand->slot != SLOT_WEIGHTS;
}

// Everything is read before anything is written, as work in place needs. `only` may be NULL.
static void compute(struct walk *walk, struct unit unit, struct span lines, struct span own,
                    const struct operand *only) {
    uint64_t results[MOST_LINES];
    for (unit.line = lines.first; unit.line < lines.end; unit.line++) {
        unit.own = unit.line == NONE || (own.first <= unit.line && unit.line < own.end);
        results[unit.line - lines.first] = result_of(walk, unit);
    }
    EACH_OPERAND(operand, unit.instruction) {
        if (!is_result(operand) || (only && operand != only))
            continue;
        struct span written = touched(walk, unit.instruction, operand,
                                      unit.instruction->lines ? lines.first : NONE, lines.end);
        for (int64_t image = unit.images.first; image < unit.images.end; image++)
            for (int64_t line = written.first; unit.planned && !operand->adds && line < written.end;
                 line++)
                *cell_of(walk, operand, image, line) = (struct cell){operand->value, 0};
        for (unit.line = lines.first; unit.line < lines.end; unit.line++)
            add_result(walk, unit, operand, results[unit.line - lines.first]);
    }
}

static void compute_all(struct walk *walk, const struct instruction *instruction,
                        const struct operand *expected) {
    int64_t count = lines_of(walk->plan, instruction);
    struct span lines = count ? (struct span){0, count} : (struct span){NONE, 0}, own = lines;
    if (!expected && instruction->lines) {
        lines =
            (struct span){instruction->lines[walk->band].first, instruction->lines[walk->band].end};
        own =
            (struct span){count * walk->band / walk->bands, count * (walk->band + 1) / walk->bands};
    }
    struct span images = instruction->on_rows && !expected ? walk->round : walk->subdivision;
    int64_t together = instruction->on_rows ? 1 : span_length(images);
    for (int64_t image = images.first; image < images.end && lines.first < lines.end;
         image += together)
        compute(walk, (struct unit){instruction, !expected, .images = {image, image + together}},
                lines, own, expected);
}

// A replay is the same writer again.
static bool is_first_of_its_kind(const struct plan *plan, const struct instruction *instruction) {
    for (const struct instruction *earlier = plan->instructions; earlier < instruction; earlier++)
        if (earlier->kind == instruction->kind && writer_key(earlier) == writer_key(instruction))
            return false;
    return instruction->kind != INSTRUCTION_MERGE;
}

static void expect(struct walk *walk, int value) {
    const struct plan *plan = walk->plan;
    if (walk->expected[value].live)
        return;
    walk->expected[value].live = true;
    if (!plan->values[value].spans_step || walk->subdivision.first == 0)
        fill(&walk->expected[value], value);
    for (const struct instruction *each = plan->instructions;
         each < plan->instructions + plan->instruction_count; each++)
        EACH_OPERAND(result, each) {
            if (result->value != value || !is_result(result) || !is_first_of_its_kind(plan, each))
                continue;
            EACH_OPERAND(operand, each)
            if (!operand->writes)
                expect(walk, operand->value);
            compute_all(walk, each, result);
        }
}

// ---- Instructions ----

static void check_workspace(struct walk *walk, const struct operand *operand) {
    const struct plan *plan = walk->plan;
    const struct instruction *instruction = &plan->instructions[walk->at];
    int towers = instruction->device == TOWERS ? plan->options.towers : 1;
    for (int tower = 0; tower < towers; tower++) {
        int64_t rows =
            instruction->on_rows ? tower_rows(span_length(walk->round), tower, towers) : 0;
        int index = operand->buffer + tower;
        struct call call =
            block_call(&plan->blocks[instruction->block], &plan->options.processor, rows);
        struct node cut;
        const struct lines *lines = instruction->lines ? &instruction->lines[walk->band] : NULL;
        if (lines && lines->first == lines->end)
            return;
        if (lines)
            cut_call(&call, *lines, &cut);
        REQUIRE(walk, walk->holdings[index].live, "%s is not live", buffer_name(walk, index));
        REQUIRE(walk,
                rows == 0 || instruction->stage->workspace(&call) <= plan->buffers[index].bytes,
                "%s has no room for %d rows", buffer_name(walk, index), (int)rows);
    }
}

// Whether a value is one of those that an inlined layer's output can be worked out from.
static bool is_made_from(const struct plan *plan, int block, const struct plan_value *value) {
    const struct node *node = block_node(plan, block);
    bool found = value->block == block;
    for (int input = 0; !found && node->operation->inlining && input < node->input_count; input++)
        found = is_made_from(plan, node->inputs[input], value);
    return found;
}

// An operand must be the value that the graph says, and share memory only where its stage allows.
static void check_meaning(struct walk *walk, const struct operand *operand) {
    const struct instruction *instruction = &walk->plan->instructions[walk->at];
    const struct node *node = block_node(walk->plan, instruction->block);
    const struct plan_value *value = &walk->plan->values[operand->value];
    const struct fusion *fusion = &walk->plan->blocks[instruction->block].fusion;
    bool of_input = operand->slot == SLOT_INPUT || operand->slot == SLOT_INPUT_GRADIENT;
    enum slot slot = operand->slot == SLOT_INPUT            ? SLOT_OUTPUT
                     : operand->slot == SLOT_INPUT_GRADIENT ? SLOT_OUTPUT_GRADIENT
                                                            : operand->slot;
    bool right = value->slot == slot || (slot == SLOT_OUTPUT && value->slot == SLOT_FED);
    if (right && (slot == SLOT_WEIGHT_GRADIENT || slot == SLOT_WEIGHTS)) {
        const struct variable *variable =
            &walk->plan->variables[slot == SLOT_WEIGHTS ? operand->value : value->variable];
        right = variable->node == node->owner &&
                (variable->role != ROLE_WEIGHT || variable->parameter == operand->index);
    } else if (slot == SLOT_SUMS && fusion->sums) {
        right &= instruction->stage->may_write & SUMS &&
                 block_node(walk->plan, value->block)->inputs[0] == instruction->block;
    } else if (operand->slot == SLOT_INPUT && operand->index == OUTPUT_NORM_ARRAY &&
               fusion->normalises) {
        right = value->slot == SLOT_STATISTICS &&
                walk->plan->blocks[value->block].handle == fusion->norm;
    } else if (operand->slot == SLOT_INPUT && operand->index >= node->input_count) {
        right = fusion->part_count > 0 && is_made_from(walk->plan, node->inputs[0], value);
    } else if (operand->slot == SLOT_INPUT_GRADIENT && fusion->concat) {
        right &= fusion->concat == block_node(walk->plan, node->inputs[0]) &&
                 value->block == fusion->concat->inputs[operand->index];
    } else {
        right &= value->block == (of_input ? node->inputs[operand->index] : instruction->block);
    }
    REQUIRE(walk, right, "%s is given %s in error", node->name, value->name);

    unsigned mask = slot_bits(operand->slot, operand->index);
    EACH_OPERAND(other, instruction)
    if (other != operand && other->writes && other->buffer == operand->buffer)
        REQUIRE(walk, !operand->writes && instruction->stage->overwrites & mask,
                "%s may not overwrite %s", node->name, value->name);
}

static void merge(struct walk *walk, const struct operand *operand) {
    for (int tower = 0; tower < walk->plan->options.towers; tower++) {
        const struct holding *share = &walk->holdings[operand->buffer + tower];
        REQUIRE(walk, share->live && share->cells[0][0].value == operand->value,
                "a tower's %s is gone", walk->plan->values[operand->value].name);
        walk->holdings[operand->buffer].cells[0][0].number += tower ? share->cells[0][0].number : 0;
    }
}

static void perform(struct walk *walk, const struct instruction *instruction) {
    if (instruction->kind == INSTRUCTION_MERGE) {
        merge(walk, instruction->operands);
        return;
    }
    REQUIRE(walk, instruction->on_rows || instruction->loop <= SUBDIVISIONS,
            "work on the whole batch is inside a loop");
    EACH_OPERAND(operand, instruction) {
        check_meaning(walk, operand);
        if (operand->slot == SLOT_WORKSPACE)
            check_workspace(walk, operand);
    }
    if (!walk->fault)
        compute_all(walk, instruction, NULL);
    if (instruction->kind == INSTRUCTION_UPDATE || instruction->kind == INSTRUCTION_SLICED_UPDATE) {
        walk->updates[instruction->index]++;
        walk->holdings[instruction->index].cells[0][0].number++;
    }
}

// Whether the loops inside a buffer's own are all at their first round, or all at their last.
static bool at_edge(const struct walk *walk, const struct buffer *buffer, bool last) {
    bool round = last ? walk->round.end == walk->subdivision.end && walk->band == walk->bands - 1
                      : walk->round.first == walk->subdivision.first && walk->band == 0;
    bool subdivision =
        last ? walk->subdivision.end == walk->step.end
             : walk->subdivision.first == 0 || walk->plan->instructions[walk->at].loop == NONE;
    return buffer->loop > SUBDIVISIONS || (round && (buffer->loop == SUBDIVISIONS || subdivision));
}

static void visit(struct walk *walk, int at) {
    const struct plan *plan = walk->plan;
    walk->at = at;
    for (int i = 0; i < plan->buffer_count; i++) {
        const struct buffer *buffer = &plan->buffers[i];
        if (buffer->first != at || !at_edge(walk, buffer, false))
            continue;
        if (!walk->holdings[i].live)
            allocate(walk, i);
        fill(&walk->holdings[i], buffer->zeroed || i < plan->held_count ? buffer->value : NONE);
    }
    note_peaks(walk);
    perform(walk, &plan->instructions[at]);
    for (int i = 0; i < plan->buffer_count; i++) {
        const struct buffer *buffer = &plan->buffers[i];
        if (walk->holdings[i].live && buffer->last == at && !buffer->whole_run &&
            at_edge(walk, buffer, true)) {
            walk->holdings[i].live = false;
            walk->live_bytes[buffer->device] -= buffer->bytes;
        }
    }
}

static void walk_through(struct walk *walk, int first, int end) {
    for (int at = first; at < end && !walk->fault;) {
        int number = walk->plan->instructions[at].loop;
        struct loop loop = number > SUBDIVISIONS ? walk->plan->loops[number]
                                                 : (struct loop){at, at, NONE, MOST_IMAGES, 1};
        walk->bands = loop.bands;
        for (int64_t image = walk->subdivision.first; image < walk->subdivision.end;
             image += loop.rows) {
            walk->round = (struct span){image, size_min(image + loop.rows, walk->subdivision.end)};
            for (walk->band = 0; walk->band < loop.bands; walk->band++)
                for (int each = loop.first; each <= loop.last; each++)
                    visit(walk, each);
        }
        at = loop.last + 1;
    }
}

static void check_totals(struct walk *walk) {
    const struct plan *plan = walk->plan;
    for (int i = 0; i < plan->buffer_count; i++) {
        const struct plan_value *value = &plan->values[plan->buffers[i].value];
        REQUIRE(walk, !walk->holdings[i].live || plan->buffers[i].whole_run, "%s is never freed",
                value->name);
        REQUIRE(walk, value->variable == NONE || walk->updates[value->variable] == 1,
                "%s is applied %d times", value->name, walk->updates[value->variable]);
    }
    int64_t arenas = 0, categories = 0;
    for (int category = 0; category < CATEGORY_COUNT; category++)
        categories += plan->peak_by_category[category];
    bool full = walk->step.end == plan->request.rows;
    for (int device = 0; device < plan->device_count; device++) {
        arenas += plan->devices[device].arena_bytes;
        REQUIRE(walk, !full || plan->devices[device].peak_bytes == walk->peaks[device],
                "a device's peak is wrong");
    }
    REQUIRE(walk, categories == plan->peak_bytes && arenas == plan->arena_bytes,
            "the totals do not add up");
    REQUIRE(walk, !full || walk->peak == plan->peak_bytes, "the peak is %lld, not %lld",
            (long long)walk->peak, (long long)plan->peak_bytes);
}

const char *plan_fault(const struct plan *plan, int64_t rows) {
    assert_in_range(rows, 1, MOST_IMAGES);
    for (int value = 0; value < plan->value_count; value++)
        assert_in_range(plan->values[value].lines, 1, MOST_LINES);
    struct walk walk = {
        .plan = plan,
        .holdings = calloc((size_t)plan->buffer_count + 1, sizeof *walk.holdings),
        .expected = calloc((size_t)plan->value_count + 1, sizeof *walk.expected),
        .updates = calloc((size_t)plan->held_count + 1, sizeof *walk.updates),
        .step = {0, rows},
    };
    if (!walk.holdings || !walk.expected || !walk.updates)
        abort();
    int repeated = plan->loops[SUBDIVISIONS].last + 1;
    for (int64_t image = 0; image < rows; image += plan->subdivision_rows) {
        walk.subdivision = (struct span){image, size_min(image + plan->subdivision_rows, rows)};
        for (int value = 0; value < plan->value_count; value++)
            walk.expected[value].live = false;
        for (int value = 0; value < plan->value_count; value++)
            expect(&walk, value);
        walk_through(&walk, 0, repeated);
    }
    walk_through(&walk, repeated, plan->instruction_count);
    check_totals(&walk);
    free(walk.updates);
    free(walk.expected);
    free(walk.holdings);
    return walk.fault;
}
