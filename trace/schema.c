#include "trace/schema.h"

#include <string.h>

const char *const category_names[CATEGORY_COUNT + 2] = {"input",      "weight",   "optimizer",
                                                        "activation", "gradient", "weight_gradient",
                                                        "workspace",  "unknown",  NULL};

const char *const phase_names[PHASE_COUNT + 2] = {
    "setup", "load", "forward", "backward", "recompute", "update", "teardown", "unknown", NULL};

static const struct dtype dtypes[] = {
    {"f32", "DT_FLOAT", "float", "6", 4},     {"bf16", "DT_BFLOAT16", "c10::BFloat16", "15", 2},
    {"f16", "DT_HALF", "c10::Half", "5", 2},  {"i64", "DT_INT64", "long int", "4", 8},
    {"i64", "DT_INT64", "long", "4", 8},      {"f64", "DT_DOUBLE", "double", "7", 8},
    {"bool", "DT_BOOL", "bool", "11", 1},     {"u8", "DT_UINT8", "unsigned char", "0", 1},
    {"i32", "DT_INT32", "int", "3", 4},       {"i8", "DT_INT8", "signed char", "1", 1},
    {"i16", "DT_INT16", "short int", "2", 2}, {0}};

const struct dtype *dtype_named(const char *any_name) {
    for (const struct dtype *type = dtypes; any_name && type->name; type++)
        if (!strcmp(any_name, type->profiler) || !strcmp(any_name, type->tensorflow) ||
            !strcmp(any_name, type->name) || !strcmp(any_name, type->code))
            return type;
    return NULL;
}

// clang-format off
#define AT(member) offsetof(struct event, member)
#define KEY(key) #key, ",\"" #key "\":"
#define OWN(key, type) {KEY(key), FIELD_##type, AT(key), 0}
// NOLINTBEGIN(bugprone-macro-parentheses): a member's name cannot be bracketed
#define FIELD(part, key, type) {KEY(key), FIELD_##type, AT(part.key), 0}
#define LIST(part, key, count, type) {KEY(key), FIELD_##type, AT(part.key), AT(part.count)}
// NOLINTEND(bugprone-macro-parentheses)
#define WHERE \
    OWN(op, TEXT), {KEY(operator), FIELD_TEXT, AT(operator_name), 0}, OWN(phase, PHASE), \
    OWN(step, INTEGER)
#define FIELDS(...) \
    (const struct event_field[]){__VA_ARGS__, OWN(session, SESSION), OWN(ns, INTEGER), {0}}

#define TENSOR \
    FIELD(tensor, name, TEXT), FIELD(tensor, shape, TENSOR_SHAPE), FIELD(tensor, dtype, TEXT), \
    FIELD(tensor, bytes, REQUIRED), FIELD(tensor, category, CATEGORY), WHERE, \
    FIELD(tensor, device, TEXT), FIELD(tensor, layer, TEXT), FIELD(tensor, source, TEXT)

const struct event_schema event_schemas[EVENT_KIND_COUNT] = {
    [EVENT_LAYER] = {"layer", FIELDS(
        FIELD(layer, name, TEXT), FIELD(layer, kind, TEXT), LIST(layer, inputs, input_count, NAMES),
        FIELD(layer, shape, LAYER_SHAPE), FIELD(layer, parameters, INTEGER),
        FIELD(layer, device, TEXT))},
    [EVENT_PLAN] = {"plan", FIELDS(
        FIELD(plan, model, TEXT), FIELD(plan, mode, TEXT), FIELD(plan, policy, TEXT),
        FIELD(plan, dry_run, FLAG), FIELD(plan, batch, INTEGER),
        FIELD(plan, graph_version, INTEGER), FIELD(plan, tensor_peak_bytes, INTEGER),
        FIELD(plan, arena_bytes, INTEGER), FIELD(plan, flops, INTEGER),
        FIELD(plan, recomputed_flops, INTEGER), FIELD(plan, budget_bytes, NONZERO),
        FIELD(plan, overhead_bytes, NONZERO), FIELD(plan, duration_ns, INTEGER),
        OWN(step, INTEGER))},
    [EVENT_EXTEND] = {"extend", FIELDS(
        FIELD(plan, graph_version, INTEGER), FIELD(plan, nodes_added, INTEGER),
        FIELD(plan, duration_ns, INTEGER), OWN(step, INTEGER))},
    [EVENT_POOL] = {"pool", FIELDS(
        FIELD(usage, device, TEXT), FIELD(usage, in_use_bytes, INTEGER),
        FIELD(usage, reserved_bytes, INTEGER), FIELD(usage, resident_bytes, NONZERO),
        FIELD(usage, peak_resident_bytes, NONZERO), OWN(step, INTEGER))},
    [EVENT_RUN] = {"run", FIELDS(
        FIELD(plan, mode, TEXT), FIELD(plan, batch, NONZERO), OWN(step, INTEGER))},
    [EVENT_ALLOC] = {"alloc", FIELDS(
        FIELD(tensor, id, REQUIRED), TENSOR, FIELD(tensor, offset, OFFSET),
        FIELD(tensor, kept_for, TEXT), FIELD(tensor, why, TEXT), FIELD(tensor, variable, TEXT))},
    [EVENT_OP] = {"op", FIELDS(
        WHERE, FIELD(operation, action, TEXT), FIELD(operation, device, TEXT),
        LIST(operation, layers, layer_count, NAMES), LIST(operation, reads, read_count, ACCESSES),
        LIST(operation, writes, write_count, ACCESSES), FIELD(operation, first_row, NONZERO),
        FIELD(operation, rows, NONZERO), FIELD(operation, band, NONZERO),
        FIELD(operation, bands, NONZERO), FIELD(operation, recomputed_flops, NONZERO),
        FIELD(operation, duration_ns, NONZERO))},
    [EVENT_FREE] = {"free", FIELDS(
        FIELD(tensor, id, REQUIRED), FIELD(tensor, name, TEXT), WHERE,
        FIELD(tensor, device, TEXT))},
    [EVENT_STEP] = {"step", FIELDS(
        OWN(step, INTEGER), FIELD(usage, mode, TEXT), FIELD(usage, loss, NUMBER),
        FIELD(usage, in_use_bytes, INTEGER), FIELD(usage, reserved_bytes, INTEGER),
        FIELD(usage, resident_bytes, NONZERO), FIELD(usage, peak_resident_bytes, NONZERO),
        FIELD(usage, duration_ns, INTEGER))},
    [EVENT_EVAL] = {"eval", FIELDS(
        OWN(step, INTEGER), FIELD(score, name, TEXT), FIELD(score, value, NUMBER))},
    [EVENT_REFUSED] = {"refused", FIELDS(
        TENSOR, FIELD(tensor, limit_bytes, INTEGER), FIELD(tensor, reserved_bytes, NONZERO),
        FIELD(tensor, device_free_bytes, NONZERO), FIELD(tensor, why, TEXT))},
    [EVENT_UNPAIRED_ALLOC] = {"unpaired_alloc", FIELDS(TENSOR)},
    [EVENT_UNPAIRED_FREE] = {"unpaired_free", FIELDS(
        FIELD(tensor, id, NONZERO), WHERE, FIELD(tensor, device, TEXT))},
    [EVENT_DAMAGED] = {"damaged", FIELDS(OWN(step, INTEGER))},
    [EVENT_NOTE] = {"note", FIELDS(
        FIELD(note, text, TEXT), FIELD(note, leak, FLAG), OWN(step, INTEGER))},
    [EVENT_STOP] = {"stop", FIELDS(OWN(step, INTEGER))},
    [EVENT_START] = {"start", FIELDS(
        FIELD(usage, resident_bytes, NONZERO), FIELD(usage, peak_resident_bytes, NONZERO),
        OWN(step, INTEGER))},
    [EVENT_MODULE] = {"module", FIELDS(
        FIELD(module, name, TEXT), FIELD(module, kind, TEXT), FIELD(module, source, TEXT),
        FIELD(module, root, FLAG), FIELD(module, compiled, FLAG), FIELD(module, stateful, FLAG),
        OWN(step, INTEGER))},
    [EVENT_OPTIMIZER] = {"optimizer", FIELDS(
        FIELD(module, kind, TEXT), FIELD(module, source, TEXT), FIELD(module, foreach, FLAG),
        FIELD(module, fused, FLAG), OWN(step, INTEGER))},
};
// clang-format on
