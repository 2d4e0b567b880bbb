// Constants, and the operators that make them. Their numbers are read only when they are needed.
#include <math.h>
#include <string.h>

#include "formats/onnx/importer.h"

int64_t integer_of(double number) {
    return isnan(number) ? 0 : (int64_t)fmax(fmin(number, 0x1p61), -0x1p61);
}

double number_as(int type, double number) {
    return type == ONNX_BOOL      ? number != 0
           : type == ONNX_F64     ? number
           : !onnx_is_float(type) ? trunc(number)
                                  : (float)number;
}

const struct value *constant_of(struct importer *importer, const struct onnx_tensor *tensor) {
    struct value *value = NEW(importer, struct value, 1);
    *value = (struct value){VALUE_CONSTANT, tensor->type, view_whole(tensor->rank, tensor->shape),
                            .tensor = tensor, .weight_name = tensor->name};
    return value;
}

struct value *constant_new(struct importer *importer, int type, int rank, const int64_t *shape,
                           double **numbers) {
    if (!view_shape_is_sound(rank, shape))
        refuse_node(importer, "its result has an impossible shape");
    int64_t count = size_product(rank, shape);
    struct onnx_tensor *tensor = NEW(importer, struct onnx_tensor, 1);
    struct value *value = NEW(importer, struct value, 1);
    if (count > MOST_FOLDED_VALUES - importer->folded_values)
        refuse_node(importer, "it works out weights or constants past the limit of %d values",
                    MOST_FOLDED_VALUES);
    importer->folded_values += count;
    *numbers = NEW(importer, double, count);
    *tensor = (struct onnx_tensor){.type = type, .rank = 1, .shape = {count}, .numbers = *numbers};
    *value = (struct value){VALUE_CONSTANT, type, view_whole(rank, shape), .tensor = tensor};
    return value;
}

const struct value *constant_number(struct importer *importer, int type, double number) {
    double *numbers;
    const struct value *value = constant_new(importer, type, 0, NULL, &numbers);
    *numbers = number;
    return value;
}

static void store_number(void *numbers, int64_t index, double number) {
    ((double *)numbers)[index] = number;
}

struct value *constant_copy(struct importer *importer, const struct value *value, int type,
                            double **numbers) {
    if (value->kind != VALUE_CONSTANT)
        refuse_node(importer, "it needs a constant where it has none");
    if (!onnx_is_number(value->tensor->type))
        refuse_node(importer, "its constant has a type (%d) that is not read", value->tensor->type);
    importer->read_halves |= value->tensor->type == ONNX_F16 || value->type == ONNX_F16;
    struct value *copy = constant_new(importer, type, value->view.rank, value->view.shape, numbers);
    onnx_visit_values(&importer->file.wire, value->tensor, &value->view, store_number, *numbers);
    return copy;
}

const double *constant_numbers(struct importer *importer, const struct value *value) {
    double *numbers;
    constant_copy(importer, value, value->type, &numbers);
    return numbers;
}

double constant_scalar(struct importer *importer, const struct value *value) {
    if (view_count(&value->view) != 1)
        refuse_node(importer, "it needs one number where it has several");
    return constant_numbers(importer, value)[0];
}

bool constant_is_all(struct importer *importer, const struct value *value, double number) {
    const double *numbers = constant_numbers(importer, value);
    for (int64_t index = view_count(&value->view) - 1; index >= 0; index--)
        if (numbers[index] != number)
            return false;
    return true;
}

// ---- Operators ----

static const struct value *given_tensor(struct importer *importer, const char *name) {
    const struct onnx_attribute *attribute = given(importer, name, GIVEN_TENSOR);
    if (!attribute)
        return NULL;
    struct onnx_tensor *tensor = NEW(importer, struct onnx_tensor, 1);
    *tensor = onnx_read_tensor(&importer->file, attribute->message);
    return constant_of(importer, tensor);
}

static const struct value *listed_constant(struct importer *importer) {
    static const char *const names[] = {[GIVEN_FLOAT] = "value_float",
                                        [GIVEN_INTEGER] = "value_int",
                                        [GIVEN_FLOATS] = "value_floats",
                                        [GIVEN_INTEGERS] = "value_ints"};
    for (enum given_kind kind = GIVEN_FLOAT; kind <= GIVEN_INTEGERS; kind++) {
        const struct onnx_attribute *list = names[kind] ? given(importer, names[kind], kind) : NULL;
        if (!list)
            continue;
        double *numbers;
        int type = kind == GIVEN_FLOAT || kind == GIVEN_FLOATS ? ONNX_F32 : ONNX_I64;
        struct value *value =
            constant_new(importer, type, kind >= GIVEN_FLOATS, &list->count, &numbers);
        memcpy(numbers, list->numbers, (size_t)list->count * sizeof *numbers);
        return value;
    }
    refuse_node(importer, "its value is of a kind that is not read");
}

// Paddle keeps its weights in these nodes. PyTorch keeps in them what is not a parameter.
static const struct value *constant(struct importer *importer) {
    const struct value *stored = given_tensor(importer, "value");
    struct value *value = value_copy(importer, stored ? stored : listed_constant(importer));
    const char *name = importer->node->output_count > 0 ? importer->node->outputs[0] : "";
    value->weight_name = name;
    value->fixed = strstr(name, "Constant") && has_pytorch_names(importer);
    return value;
}

static const struct value *constant_of_shape(struct importer *importer) {
    struct integers shape = given_integers(importer, "sides", 0);
    const struct value *fill = given_tensor(importer, "value");
    const struct value *value = constant_number(importer, fill ? fill->type : ONNX_F32,
                                                fill ? constant_scalar(importer, fill) : 0);
    return value_expand(importer, value, shape.count, shape.values);
}

static const struct value *range(struct importer *importer) {
    double first = constant_scalar(importer, operand(importer, 0)), *numbers;
    double limit = constant_scalar(importer, operand(importer, 1));
    double step = constant_scalar(importer, operand(importer, 2));
    int64_t count = size_max(integer_of(ceil((limit - first) / step)), 0);
    struct value *value = constant_new(importer, operand(importer, 0)->type, 1, &count, &numbers);
    for (int64_t index = 0; index < count; index++)
        numbers[index] = number_as(value->type, first + (double)index * step);
    return value;
}

static const struct value *shape_of(struct importer *importer) {
    bool only_size = importer->variant;
    const struct view *view = &operand(importer, 0)->view;
    importer->read_shape |= operand(importer, 0)->kind == VALUE_COMPUTED;
    int64_t ends[] = {given_integer(importer, "start", 0),
                      given_integer(importer, "end", view->rank)};
    for (int end = 0; end < 2; end++)
        ends[end] = size_min(size_max(ends[end] + (ends[end] < 0 ? view->rank : 0), 0), view->rank);
    int64_t count = only_size ? 1 : size_max(ends[1] - ends[0], 0);
    double *numbers;
    struct value *value = constant_new(importer, ONNX_I64, !only_size, &count, &numbers);
    for (int64_t index = 0; index < count; index++)
        numbers[index] = (double)(only_size ? view_count(view) : view->shape[ends[0] + index]);
    return value;
}

// All floats are computed as float32, so a cast between them changes nothing, unless it would round
// as coarsely as bfloat16 does.
static const struct value *cast(struct importer *importer) {
    bool like = importer->variant;
    const struct value *input = optional_operand(importer, 0);
    const struct value *model = optional_operand(importer, 1);
    int type = like && model ? model->type : (int)(given_integer(importer, "to", 0) & 0xFFFF);
    given_integer(importer, "saturate", 1); // it concerns 8-bit floats
    given(importer, "round_mode", GIVEN_TEXT);
    input = input && input->kind == VALUE_RANDOM ? input : operand(importer, 0);
    if (type == ONNX_BF16)
        refuse_node(importer, "a cast to bfloat16 is not supported");
    if (onnx_is_float(type) && (input->kind != VALUE_CONSTANT || onnx_is_float(input->type))) {
        struct value *same = value_copy(importer, input);
        same->type = type;
        return same;
    }
    bool wide = onnx_is_float(type) || type == ONNX_I32 || type == ONNX_I64 || type == ONNX_BOOL;
    if (input->kind != VALUE_CONSTANT || !wide)
        refuse_node(importer, "a cast to integers is supported on shapes only");
    double *numbers;
    struct value *value = constant_copy(importer, input, type, &numbers);
    for (int64_t index = view_count(&value->view) - 1; index >= 0; index--)
        numbers[index] = number_as(type, numbers[index]);
    return value;
}

// PyTorch stores equal tensors once, and gives the others their own names by this operator.
static const struct value *identity(struct importer *importer) {
    const struct value *input = optional_operand(importer, 0);
    struct value *value = value_copy(importer, input ? input : operand(importer, 0));
    if (value->weight_name && importer->node->output_count > 0)
        value->weight_name = importer->node->outputs[0];
    return value;
}

// The start of a mask for stochastic depth; see arithmetic.c.
static const struct value *noise(struct importer *importer) {
    bool is_mask = importer->variant;
    const struct value *like = operand(importer, 0);
    given_integer(importer, "dtype", 0);
    if (given_float(importer, "low", 0) != 0 || given_float(importer, "high", 1) != 1)
        refuse_node(importer, "only noise from 0 to 1 is supported");
    struct value *value = NEW(importer, struct value, 1);
    *value = (struct value){VALUE_RANDOM, ONNX_F32, view_whole(like->view.rank, like->view.shape),
                            .gain = 1};
    if (is_mask) {
        value->kept = view_count(&like->view) > 0 ? constant_numbers(importer, like)[0] : 0;
        if (!(value->kept > 0) || !constant_is_all(importer, like, value->kept))
            refuse_node(importer, "only one probability for all values is supported");
    }
    return value;
}

const struct onnx_operator constant_operators[] = {
    {"Constant", .translate = constant},
    {"ConstantOfShape", constant_of_shape, .constants = ALL_INPUTS},
    {"Range", range, .constants = ALL_INPUTS},
    {"Shape", shape_of, false, .gives = SIZES},
    {"Size", shape_of, true, .gives = SIZES},
    {"Cast", cast, .variant = false},
    {"CastLike", cast, .variant = true},
    {"Identity", .translate = identity},
    {"RandomUniformLike", noise, .variant = false},
    {"Bernoulli", noise, true, .constants = ALL_INPUTS},
    {0},
};
