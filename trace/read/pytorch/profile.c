#include "trace/read/pytorch/profile.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_INTERNED_BYTES = 16 * MIB };

// By its category, or any, and how its name begins. The first row that fits counts.
static const struct {
    const char *category, *prefix;
    enum entry_kind kind;
    bool drops_prefix;
} spans[] = {
    {"cpu_op", "aten::", ENTRY_OPERATOR, false},
    {"python_function", "nn.Module: ", ENTRY_MODULE, true},
    {"cpu_op", "autograd::engine::evaluate_function: ", ENTRY_BACKWARD, true},
    {NULL, "ProfilerStep#", ENTRY_STEP, true},
    {NULL, "Optimizer.zero_grad", ENTRY_ZERO_GRAD, false},
    {NULL, "Optimizer.", ENTRY_OPTIMIZER, false},
    {NULL, "enumerate(DataLoader)", ENTRY_LOADER, false},
    {"user_annotation", "", ENTRY_LABEL, false},
    {"cpu_op", "", ENTRY_OPERATOR, false},
    {"Operator", "", ENTRY_OPERATOR, false},
};

// A copy that lasts, and is the same for equal bytes; or `fallback` once there are too many.
static const void *intern(struct torch_profile *profile, struct interned *set, const void *bytes,
                          size_t size, const void *fallback) {
    struct map_key key = {bytes, size};
    void *found = map_find(&set->map, key);
    if (!found && set->bytes <= MOST_INTERNED_BYTES) {
        found = input_insert(profile->input, &set->map, key, 0);
        set->bytes += size + 64; // with what the map adds
    }
    return found ? map_key_of(found) : fallback;
}

static int64_t integer_or(const struct item *object, const char *key, int64_t fallback) {
    int64_t value;
    return item_integer(item_member(object, key), &value) ? value : fallback;
}

// Microseconds since 1970 leave a double too few digits for nanoseconds, so these are read by hand.
static int64_t nanoseconds(const struct item *item) {
    if (!item || item->type != ITEM_NUMBER)
        return 0;
    const char *digit = item->text;
    int64_t ns = 0;
    for (; *digit >= '0' && *digit <= '9' && ns < INT64_C(1) << 48; digit++)
        ns = ns * 10 + (*digit - '0');
    bool is_plain = (!*digit || *digit == '.') && !strpbrk(digit, "eE");
    if (!is_plain)
        return llround(fmin(fmax(strtod(item->text, NULL), 0), 0x1p52) * 1000);
    digit += *digit == '.';
    for (int place = 0; place < 3; place++)
        ns = ns * 10 + (*digit ? *digit++ - '0' : 0);
    return ns + (*digit >= '5');
}

static void read_memory(struct torch_profile *profile, const struct item *arguments,
                        struct profile_entry *entry) {
    const struct item *address = item_member(arguments, "Addr");
    entry->bytes = integer_or(arguments, "Bytes", INT64_MIN);
    entry->total = integer_or(arguments, "Total Allocated", -1);
    entry->device_type = (int16_t)integer_or(arguments, "Device Type", 0);
    entry->device_index = (int16_t)integer_or(arguments, "Device Id", 0);
    entry->has_address = address && address->type == ITEM_NUMBER;
    if (entry->has_address && !item_integer(address, &entry->address))
        entry->address = (int64_t)strtoull(address->text, NULL, 10);
    profile->lacks_addresses |= entry->kind == ENTRY_MEMORY && !entry->has_address;
    if (entry->bytes <= -(INT64_C(1) << 62) || entry->bytes >= INT64_C(1) << 62)
        input_reject(profile->input, "event %" PRId64 " is a [memory] event without usable Bytes",
                     entry->position);
}

// Before version 1.10, labels and backward functions were written as operators.
static enum entry_kind kind_of_old_operator(const char *name) {
    if (strstr(name, "Backward") || strstr(name, "::AccumulateGrad"))
        return ENTRY_BACKWARD;
    return strstr(name, "::") ? ENTRY_OPERATOR : ENTRY_LABEL;
}

// Returns the span's name, or NULL for one that does not concern us.
static const char *classify(const struct item *event, const char *name, enum entry_kind *kind) {
    const char *type = item_string(item_member(event, "ph"));
    const char *category = item_string(item_member(event, "cat"));
    if (!category)
        category = "";
    // A GPU's timeline repeats the annotations, later.
    if (!type || strcmp(type, "X") != 0 || !strcmp(category, "gpu_user_annotation"))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        size_t length = strlen(spans[i].prefix);
        if (strncmp(name, spans[i].prefix, length) != 0 ||
            (spans[i].category && strcmp(category, spans[i].category) != 0))
            continue;
        *kind = i + 1 < COUNT_OF(spans) ? spans[i].kind : kind_of_old_operator(name);
        return name + (spans[i].drops_prefix ? length : 0);
    }
    return NULL;
}

static void read_span(struct torch_profile *profile, const struct item *event, const char *name,
                      struct profile_entry *entry) {
    const struct item *arguments = item_member(event, "args");
    entry->duration_ns = nanoseconds(item_member(event, "dur"));
    if (entry->kind == ENTRY_STEP) {
        entry->number = strtoll(name, NULL, 10);
        return;
    }
    entry->number = integer_or(arguments, "Sequence number", -1);
    entry->name = intern(profile, &profile->names, name, strlen(name) + 1, "(one name too many)");
    struct operator_shapes shapes;
    size_t size = shapes_read(&shapes, name, arguments);
    profile->has_shapes |= size > 0;
    if (size)
        entry->shapes = intern(profile, &profile->shapes, &shapes, size, NULL);
}

static bool read_event(void *context, const struct item *event) {
    struct torch_profile *profile = context;
    struct profile_entry entry = {.position = ++profile->events};
    const char *name = item_string(item_member(event, "name"));
    if (name && (!strcmp(name, "[memory]") || !strcmp(name, "[OutOfMemory]"))) {
        entry.kind = name[1] == 'm' ? ENTRY_MEMORY : ENTRY_REFUSAL;
        read_memory(profile, item_member(event, "args"), &entry);
    } else if (name && (name = classify(event, name, &entry.kind))) {
        read_span(profile, event, name, &entry);
    } else {
        return true;
    }
    entry.ns = nanoseconds(item_member(event, "ts"));
    const struct item *thread = item_member(event, "tid"); // older profiles write it as a string
    entry.thread = thread ? strtoll(thread->text, NULL, 10) : 0;
    profile->counts[entry.kind]++;
    sort_add(profile, &entry);
    return true;
}

static int64_t count_lines(const char *text, size_t size) {
    int64_t count = 0;
    for (const char *end = text + size; (text = memchr(text, '\n', (size_t)(end - text))); text++)
        count++;
    return count;
}

// The profiler copies the names of Python's files and functions into its JSON as they are.
static void reject_syntax(struct input *input, const struct parser *parser, const char *text,
                          int64_t line) {
    size_t offset;
    const char *cause = parser_error(parser, &offset);
    input->line = line + (text ? count_lines(text, offset) : 0);
    if (text &&
        (parser_has_read(parser, "python_function") || parser_has_read(parser, "Call stack")))
        input_reject(input,
                     "PyTorch wrote a Python file's or function's name that is not valid JSON "
                     "(%s); record the profile without stacks: with_stack=False",
                     cause);
    input_reject(input, "this PyTorch profile is cut or damaged: %s", cause);
}

void profile_load(struct torch_profile *profile) {
    struct input *input = profile->input;
    const char *text = input->buffer + input->start;
    bool is_bare = text[strspn(text, " \t\r\n")] == '[';
    profile->parser =
        parser_create(is_bare ? 1 : 2, is_bare ? NULL : "traceEvents", read_event, profile);
    input_check_memory(input, profile->parser);
    for (int64_t line = 1; text; input->start = input->end) {
        size_t size = input_fill(input, MIB);
        text = size ? input->buffer + input->start : NULL;
        enum parser_status status = parser_feed(profile->parser, text, size);
        input_check_memory(input, status != PARSER_NO_MEMORY);
        if (status == PARSER_INVALID)
            reject_syntax(input, profile->parser, text, line);
        line += text ? count_lines(text, size) : 0;
    }
    if (!profile->counts[ENTRY_MEMORY] && !profile->counts[ENTRY_REFUSAL])
        input_reject(input,
                     "this profile has no [memory] events; record it with profile_memory=True");
    sort_finish(profile);
}
