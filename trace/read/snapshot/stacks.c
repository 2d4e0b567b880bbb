// A snapshot has no names, modules or phases. It has call stacks, innermost frame first, in which
// Python's frames are mixed with those of C++.
#include <fnmatch.h>
#include <inttypes.h>

#include "trace/query/ledger.h"
#include "trace/read/snapshot/snapshot.h"

enum { TAG_FRAME = 1, TAG_SITE }; // of a PICKLE_POINTER

enum frame_role {
    FRAME_IGNORED,
    FRAME_USER,
    FRAME_LIBRARY, // stands for the user's line only where the stack has none
    FRAME_MODULE_CALL,
    FRAME_OPERATOR,
    FRAME_BACKWARD_FUNCTION,
};

struct stack_frame {
    const char *file, *function;
    int64_t line;
    enum frame_role role;
    enum phase phase; // of all that it calls, or PHASE_UNKNOWN
};

// The first row whose patterns fit a frame describes it. The file of a C++ frame counts as empty.
static const struct {
    const char *file, *function;
    enum frame_role role;
    enum phase phase;
} rules[] = {
    {"", "at::_ops::*::call*", FRAME_OPERATOR, PHASE_UNKNOWN},
    {"", "torch::autograd::*Backward*::apply*", FRAME_BACKWARD_FUNCTION, PHASE_BACKWARD},
    {"", "torch::autograd::AccumulateGrad::apply*", FRAME_BACKWARD_FUNCTION, PHASE_BACKWARD},
    {"", "torch::autograd::Engine::*", FRAME_IGNORED, PHASE_BACKWARD},
    {"", "*", FRAME_IGNORED, PHASE_UNKNOWN},
    {"*", "_call_impl", FRAME_MODULE_CALL, PHASE_FORWARD},
    {"*/torch/utils/checkpoint.py", "recompute_fn", FRAME_LIBRARY, PHASE_BACKWARD},
    {"*/torch/utils/data/*", "*", FRAME_LIBRARY, PHASE_LOAD},
    {"*/torch/optim/*", "*", FRAME_LIBRARY, PHASE_UPDATE},
    {"*/torch/*/clip_grad.py", "*", FRAME_LIBRARY, PHASE_UPDATE},
    {"*/torch/*/grad_scaler.py", "*", FRAME_LIBRARY, PHASE_UPDATE},
    {"*/torch/nn/*", "zero_grad", FRAME_LIBRARY, PHASE_UPDATE},
    {"*/torch/nn/*", "_apply", FRAME_LIBRARY, PHASE_SETUP},
    {"*/torch/nn/*", "__init__", FRAME_LIBRARY, PHASE_SETUP},
    {"*/torch/serialization.py", "*", FRAME_LIBRARY, PHASE_SETUP},
    {"*/torch/*", "backward", FRAME_LIBRARY, PHASE_BACKWARD},
    {"*/torch/nn/*", "*", FRAME_LIBRARY, PHASE_UNKNOWN},
    {"*/torch/_*", "*", FRAME_LIBRARY, PHASE_UNKNOWN},
    {"*-packages/torch/*", "*", FRAME_LIBRARY, PHASE_UNKNOWN},
    {"*-packages/*", "forward", FRAME_USER, PHASE_UNKNOWN}, // a model from a library
    {"*-packages/*", "closure", FRAME_LIBRARY, PHASE_FORWARD},
    {"*-packages/*", "*", FRAME_LIBRARY, PHASE_UNKNOWN},
    {"*/lib/python3*", "*", FRAME_LIBRARY, PHASE_UNKNOWN},
    {"/<frozen *", "*", FRAME_LIBRARY, PHASE_UNKNOWN},
    {"*", "backward", FRAME_USER, PHASE_BACKWARD},
    {"*", "closure", FRAME_USER, PHASE_FORWARD},
    {"*", "*", FRAME_USER, PHASE_UNKNOWN},
};

// C++ frames have line numbers too, where the library has debugging symbols.
static bool is_python(const struct stack_frame *frame) {
    static const char *const native[] = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".S"};
    const char *extension = strrchr(frame->file, '.');
    for (size_t i = 0; extension && i < COUNT_OF(native); i++)
        if (!strcmp(extension, native[i]))
            return false;
    return frame->line > 0;
}

static void classify(struct stack_frame *frame) {
    char file[1024] = "", function[256];
    if (is_python(frame))
        snprintf(file, sizeof file, "/%.1000s", frame->file);
    for (char *backslash = file; (backslash = strchr(backslash, '\\'));)
        *backslash = '/';
    snprintf(function, sizeof function, "%.250s", frame->function);
    size_t row = 0;
    while (fnmatch(rules[row].file, file, 0) || fnmatch(rules[row].function, function, 0))
        if (++row == COUNT_OF(rules) - 1)
            break;
    frame->role = rules[row].role;
    frame->phase = rules[row].phase;
}

static const char *keep_name(struct snapshot *snapshot, const char *name) {
    return pickle_keep(&snapshot->pickle, name, strlen(name));
}

void reduce_frame(struct snapshot *snapshot, struct pickle_value *dict) {
    const char *name = pickle_member(*dict, "name", PICKLE_TEXT).text;
    struct stack_frame wanted = {.file = pickle_member(*dict, "filename", PICKLE_TEXT).text,
                                 .function = name ? name : "",
                                 .line = pickle_integer(*dict, "line", 0)};
    struct map_key key = {&wanted, offsetof(struct stack_frame, role)};
    bool added;
    struct stack_frame *frame =
        pickle_insert(&snapshot->pickle, &snapshot->frames, key, sizeof wanted, &added);
    if (added) {
        *frame = wanted;
        classify(frame);
    }
    *dict = (struct pickle_value){PICKLE_POINTER, false, TAG_FRAME, .pointer = frame};
}

static const struct stack_frame *frame_at(struct pickle_value stack, uint32_t index) {
    static const struct stack_frame none = {"", "", 0, FRAME_IGNORED, PHASE_UNKNOWN};
    const struct pickle_value *member = &stack.members[index];
    return member->type == PICKLE_POINTER && member->count == TAG_FRAME ? member->pointer : &none;
}

// "at::_ops::div_Tensor::call(...)" gives "div_Tensor".
static const char *scope_of(struct snapshot *snapshot, const char *prefix,
                            const struct stack_frame *frame) {
    const char *name = frame->function;
    const char *end = strstr(name, frame->role == FRAME_OPERATOR ? "::call" : "::apply");
    const char *start = end;
    while (start > name && start[-1] != ':')
        start--;
    struct sentence words = {""};
    sentence_add(&words, "%s%.*s", prefix, (int)(end - start), start);
    return keep_name(snapshot, words.text);
}

static void add_caller(struct sentence *path, const struct stack_frame *caller) {
    const char *file = caller->file;
    for (const char *at = file; *at; at++)
        if (*at == '/' || *at == '\\')
            file = at + 1;
    sentence_add(path, "%s%.*s:%" PRId64, *path->text ? "." : "", (int)strcspn(file, "."), file,
                 caller->line);
}

// A module is known by the line that calls it. As in PyTorch's own paths, the outermost one is left
// out of its children's.
static const char *module_path(struct snapshot *snapshot, struct pickle_value stack) {
    struct sentence path = {""};
    const struct stack_frame *caller = NULL;
    int depth = 0;
    for (uint32_t i = stack.count; i-- > 0;) {
        const struct stack_frame *frame = frame_at(stack, i);
        if (frame->role == FRAME_MODULE_CALL && depth++ == 1)
            *path.text = '\0';
        if (frame->role == FRAME_MODULE_CALL && caller)
            add_caller(&path, caller);
        else if (frame->role == FRAME_USER ||
                 (frame->role == FRAME_LIBRARY && !strcmp(frame->function, "forward")))
            caller = frame;
    }
    return depth ? keep_name(snapshot, *path.text ? path.text : "(model)") : NULL;
}

static void describe(struct snapshot *snapshot, struct pickle_value stack, struct call_site *site) {
    const struct stack_frame *line = NULL, *operator_frame = NULL, *backward = NULL;
    site->phase = PHASE_UNKNOWN;
    for (uint32_t i = 0; i < stack.count; i++) {
        const struct stack_frame *frame = frame_at(stack, i);
        if (frame->role == FRAME_OPERATOR && !line)
            operator_frame = frame;
        if (frame->role == FRAME_BACKWARD_FUNCTION && !line)
            backward = frame;
        if (frame->role == FRAME_USER ? !line || line->role != FRAME_USER
                                      : frame->role == FRAME_LIBRARY && !line)
            line = frame;
        // The innermost phase counts. But setup inside a module's call is part of that call, and
        // a forward call inside the backward pass is recomputation.
        if (site->phase == PHASE_UNKNOWN ||
            (site->phase == PHASE_SETUP && frame->role == FRAME_MODULE_CALL))
            site->phase = frame->phase;
        else if (site->phase == PHASE_FORWARD && frame->phase == PHASE_BACKWARD)
            site->phase = PHASE_RECOMPUTE;
    }
    struct sentence source = {""}, name = {""};
    if (line) {
        sentence_add(&source, "%.900s:%" PRId64, line->file, line->line);
        site->source = keep_name(snapshot, source.text);
    }
    site->module = module_path(snapshot, stack);
    site->function = backward ? scope_of(snapshot, "", backward) : line ? line->function : NULL;
    if (site->phase == PHASE_UPDATE && line && *line->function == '<')
        site->function = "optimizer"; // says more than "<module>"
    site->operator_name = operator_frame ? scope_of(snapshot, "aten::", operator_frame) : NULL;
    sentence_add(&name, "%s", site->function ? site->function : "(no Python frame)");
    if (site->operator_name)
        sentence_add(&name, ".%s", site->operator_name);
    site->tensor_name = keep_name(snapshot, name.text);
}

// Every event has a list of its own, so sites are shared by a hash of their frames. Two that
// collided would only share a description.
void reduce_stack(struct snapshot *snapshot, struct pickle_value *list) {
    if (!list->count || list->members->type != PICKLE_POINTER || list->members->count != TAG_FRAME)
        return;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < list->count; i++)
        hash = ((hash << 5 | hash >> 59) ^ (uintptr_t)frame_at(*list, i)) * 0x9E3779B97F4A7C15U;
    bool added;
    struct call_site *site = pickle_insert(&snapshot->pickle, &snapshot->sites,
                                           INTEGER_KEY((int64_t)hash), sizeof *site, &added);
    if (added)
        describe(snapshot, *list, site);
    *list = (struct pickle_value){PICKLE_POINTER, false, TAG_SITE, .pointer = site};
}

const struct call_site *site_of(struct pickle_value dict) {
    struct pickle_value frames = pickle_member(dict, "frames", PICKLE_POINTER);
    return frames.count == TAG_SITE ? frames.pointer : NULL;
}
