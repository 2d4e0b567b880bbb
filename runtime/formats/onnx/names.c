// Gives layers the names that their weights had in the user's framework.
#include "base/text.h"
#include "formats/onnx/importer.h"

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

// Not one that an exporter made up for a tensor that it had changed.
static bool is_own_name(const char *name) {
    return name && name[strspn(name, "0123456789")] && *name != '/' &&
           !starts_with(name, "onnx::") && !starts_with(name, "val_") &&
           !starts_with(name, "const_fold_opt");
}

static bool has_usual_ending(const char *name) {
    return text_ends_with(name, ".weight") || text_ends_with(name, ".bias");
}

bool has_pytorch_names(void) {
    const char *producer = importer->model.producer;
    return strcmp(producer, "pytorch") == 0 || strcmp(producer, ONNX_PRODUCER) == 0;
}

bool is_named_by_user(const struct value *constant) {
    return has_pytorch_names() && is_own_name(constant->weight_name) && !constant->fixed;
}

// Such as ConvNeXt's `layer_scale`, which is a parameter of no layer of its own.
bool names_a_bare_parameter(const struct value *weight) {
    const char *name = weight->weight_name;
    return is_named_by_user(weight) && weight->tensor->rank <= 4 &&
           (weight->tensor->rank != 1 ||
            !(text_ends_with(name, "weight") || text_ends_with(name, "bias")));
}

// PyTorch's older exporter calls a node of layer1.0.conv1 "/layer1/layer1.0/conv1/Conv".
static const char *module_in_path(const char *path) {
    char *module = NEW(char, (int64_t)strlen(path) + 1), *next = module;
    if (*path++ != '/')
        return NULL;
    for (const char *end; (end = strchr(path, '/')); path = end + 1)
        if (strncmp(end + 1, path, (size_t)(end - path)) != 0 || end[1 + end - path] != '.')
            next += sprintf(next, "%s%.*s", next > module ? "." : "", (int)(end - path), path);
    return module;
}

static const char *without_ending(const char *name) {
    static const char *const endings[] = {
        ".weight", ".bias",     "_weight",           "_bias",        "_gamma", ".w_0",
        "_w_0",    "/kernel:0", "/ReadVariableOp:0", ".running_mean"};
    for (size_t index = 0; index < COUNT_OF(endings); index++)
        if (text_ends_with(name, endings[index]) && strlen(name) > strlen(endings[index]))
            return TEXT("%.*s", (int)(strlen(name) - strlen(endings[index])), name);
    return name;
}

static const char *name_by_weights(const struct draft *draft) {
    const char *module = draft->node->module;
    for (int index = 0; index < (importer->model.from_torch ? 3 : 2); index++) {
        const struct value *weight = draft->weights[index];
        const char *name = weight ? weight->weight_name : NULL;
        if (!is_own_name(name))
            continue;
        bool bare = draft->form == FORM_AFFINE && names_a_bare_parameter(weight);
        // The newer exporter keeps one of several equal tensors, under the name of the first.
        if (!module || starts_with(name, TEXT("%s.", module)))
            return bare ? name : without_ending(name);
        if (bare && strchr(name, '.'))
            return TEXT("%s%s", module, strrchr(name, '.'));
        if (!has_usual_ending(name) && bare)
            return name;
    }
    return module ? module : module_in_path(draft->node->name);
}

// What a model line can hold. A long name keeps its end, where names differ.
static const char *fit_for_line(const char *name, size_t most) {
    size_t length = strlen(name);
    name += length > most ? length - most : 0;
    char *fit = (char *)TEXT("%s", name);
    for (char *next = fit; *next; next += utf8_character_length(next))
        if (!utf8_character_length(next) || (unsigned char)*next <= ' ' || strchr(",=#\x7F", *next))
            *next = '_';
    return fit;
}

const char *name_for_line(const char *name) {
    return fit_for_line(*name ? name : "_", NAME_SIZE - 1);
}

struct layer_name {
    struct draft *draft; // NULL while the name is free
    int last_number;     // that was put after it to make a new name
};

// Letter case does not tell layers apart.
static struct layer_name *layer_name(const char *name) {
    return entry_of(&importer->layer_names, text_lower(name).text, sizeof(struct layer_name));
}

struct draft *draft_named(const char *name) {
    return layer_name(name)->draft;
}

static bool same_weights(const struct draft *one, const struct draft *other) {
    bool same = one->kind && strcmp(one->kind, other->kind) == 0 &&
                one->shape.channels == other->shape.channels;
    for (int index = 0; same && index < MOST_PARAMETERS; index++) {
        const struct value *left = one->weights[index], *right = other->weights[index];
        same = left && right
                   ? left->tensor == right->tensor && view_same_order(&left->view, &right->view)
                   : left == right;
    }
    // A dense layer's weights are held in the order of its input's pixels.
    return same && (strcmp(one->kind, "dense") != 0 ||
                    one->inputs[0]->shape.channels == other->inputs[0]->shape.channels);
}

// The first free name of fc, fc_2, fc_3 if `joint` is "_", or of relu1, relu2 if it is "".
static void take_name(struct draft *draft, const char *stem, const char *joint) {
    int *number = &layer_name(TEXT("%s%s", stem, joint))->last_number;
    for (draft->name = *joint ? stem : NULL; !draft->name || draft_named(draft->name);)
        draft->name = TEXT("%s%s%d", stem, joint, ++*number + (*joint != 0));
    layer_name(draft->name)->draft = draft;
}

void drafts_name(void) {
    if (!importer->drafts.items[0]->name)
        take_name(importer->drafts.items[0], "input", "_");
    for (int round = 0; round < 2; round++) {
        for (size_t index = 1; index < importer->drafts.count; index++) {
            struct draft *draft = importer->drafts.items[index];
            if (!draft->needed || !draft->kind || draft->name)
                continue;
            const char *stem = round == 0 && (draft->weights[0] || draft->weights[1])
                                   ? name_by_weights(draft)
                                   : NULL;
            if (stem && *stem) {
                stem = fit_for_line(stem, NAME_SIZE - 8);
                const struct draft *twin = draft_named(stem);
                draft->owner = twin && same_weights(twin, draft) ? twin : NULL;
                take_name(draft, stem, "_");
            } else if (round == 1) {
                take_name(draft, draft->kind, "");
            }
        }
    }
}

// Each exporter leaves its mark on a convolution that it has folded a batch norm into.
bool looks_folded(void) {
    for (size_t index = 0; index < importer->drafts.count; index++) {
        const struct draft *draft = importer->drafts.items[index];
        const char *name =
            draft->needed && draft->weights[0] ? draft->weights[0]->weight_name : NULL;
        if (!name || strcmp(draft->node->type, "Conv") != 0)
            continue;
        bool by_pytorch = strcmp(importer->model.producer, "pytorch") == 0;
        if (strstr(name, "fused_bn") || (by_pytorch && draft->weights[1] && !is_own_name(name)) ||
            (by_pytorch && starts_with(draft->node->output, "getitem")))
            return true;
    }
    return false;
}
