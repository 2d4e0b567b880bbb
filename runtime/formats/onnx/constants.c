// Constants, and the operators that make them. Their numbers are read only when they are needed.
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

struct value *constant_of(const struct onnx_tensor *tensor) {
    struct value *value = NEW(struct value, 1);
    *value = (struct value){VALUE_CONSTANT, tensor->type, view_whole(tensor->rank, tensor->shape),
                            .tensor = tensor, .weight_name = tensor->name};
    return value;
}

struct value *constant_new(int type, int rank, const int64_t *shape) {
    if (!view_shape_is_sound(rank, shape))
        refuse_node("its result has an impossible shape");
    int64_t count = size_product(rank, shape);
    if (count > MOST_FOLDED_VALUES - importer->folded_values)
        refuse_node("it works out weights or constants past the limit of %d values",
                    MOST_FOLDED_VALUES);
    importer->folded_values += count;
    struct onnx_tensor *tensor = NEW(struct onnx_tensor, 1);
    *tensor = (struct onnx_tensor){NULL, type, 1, {count}, .numbers = NEW(double, count)};
    struct value *value = constant_of(tensor);
    value->view = view_whole(rank, shape);
    return value;
}

const struct value *constant_number(int type, double number) {
    const struct value *value = constant_new(type, 0, NULL);
    value->tensor->numbers[0] = number;
    return value;
}

static void store_number(void *numbers, int64_t index, double number) {
    ((double *)numbers)[index] = number;
}

struct value *constant_copy(const struct value *value, int type) {
    if (value->kind != VALUE_CONSTANT)
        refuse_node("it needs a constant where it has none");
    if (!onnx_is_number(value->tensor->type))
        refuse_node("its constant has a type (%d) that is not read", value->tensor->type);
    importer->read_halves |= value->tensor->type == ONNX_F16 || value->type == ONNX_F16;
    struct value *copy = constant_new(type, value->view.rank, value->view.shape);
    onnx_visit_values(value->tensor, &value->view, store_number, copy->tensor->numbers);
    return copy;
}

double *constant_numbers(const struct value *value) {
    return constant_copy(value, value->type)->tensor->numbers;
}

double constant_scalar(const struct value *value) {
    if (view_count(&value->view) != 1)
        refuse_node("it needs one number where it has several");
    return constant_numbers(value)[0];
}

bool constant_is_all(const struct value *value, double number) {
    const double *numbers = constant_numbers(value);
    for (int64_t index = view_count(&value->view) - 1; index >= 0; index--)
        if (numbers[index] != number)
            return false;
    return true;
}

// ---- Operators ----

static struct value *given_tensor(void) {
    const struct onnx_attribute *attribute = given("value", GIVEN_TENSOR);
    if (!attribute)
        return NULL;
    struct onnx_tensor *tensor = NEW(struct onnx_tensor, 1);
    onnx_read_tensor(attribute->message, tensor);
    return constant_of(tensor);
}

static struct value *given_list(const char *name, enum given_kind kind, int type) {
    const struct onnx_attribute *list = given(name, kind);
    struct value *value = list ? constant_new(type, kind >= GIVEN_FLOATS, &list->count) : NULL;
    if (value)
        memcpy(value->tensor->numbers, list->numbers, (size_t)list->count * sizeof(double));
    return value;
}

// Paddle keeps its weights in these nodes. PyTorch keeps in them what is not a parameter.
static const struct value *constant(void) {
    struct value *value = given_tensor();
    if (!value && !(value = given_list("value_float", GIVEN_FLOAT, ONNX_F32)) &&
        !(value = given_list("value_floats", GIVEN_FLOATS, ONNX_F32)) &&
        !(value = given_list("value_int", GIVEN_INTEGER, ONNX_I64)) &&
        !(value = given_list("value_ints", GIVEN_INTEGERS, ONNX_I64)))
        refuse_node("its value is of a kind that is not read");
    value->weight_name = importer->node->output;
    value->fixed = strstr(value->weight_name, "Constant") && has_pytorch_names();
    return value;
}

static const struct value *constant_of_shape(void) {
    const struct value *fill = given_tensor();
    struct strided_view shape = given_shape(0);
    return value_expand(
        constant_number(fill ? fill->type : ONNX_F32, fill ? constant_scalar(fill) : 0), &shape);
}

static const struct value *range(void) {
    double first = constant_scalar(operand(0));
    double limit = constant_scalar(operand(1));
    double step = constant_scalar(operand(2));
    int64_t count = size_max(integer_of(ceil((limit - first) / step)), 0);
    struct value *value = constant_new(operand(0)->type, 1, &count);
    for (int64_t index = 0; index < count; index++)
        value->tensor->numbers[index] = number_as(value->type, first + (double)index * step);
    return value;
}

static const struct value *shape_of(void) {
    const struct strided_view *view = &operand(0)->view;
    importer->read_shape |= operand(0)->kind == VALUE_COMPUTED;
    if (strcmp(importer->node->type, "Size") == 0)
        return constant_number(ONNX_I64, (double)view_count(view));
    const struct value *sides = constant_new(ONNX_I64, 1, &(int64_t){view->rank});
    for (int axis = 0; axis < view->rank; axis++)
        sides->tensor->numbers[axis] = (double)view->shape[axis];
    return value_between(sides, 0, given_integer("start", 0), given_integer("end", view->rank), 1);
}

// All floats are computed as float32, so a cast between them changes nothing, unless it would round
// as coarsely as bfloat16 does.
static const struct value *cast(void) {
    bool like = importer->row->variant;
    const struct value *input = optional_operand(0);
    const struct value *model = optional_operand(1);
    int type = like && model ? model->type : (int)(given_integer("to", 0) & 0xFFFF);
    given_integer("saturate", 1); // it concerns 8-bit floats
    given("round_mode", GIVEN_TEXT);
    input = input && input->kind == VALUE_RANDOM ? input : operand(0);
    if (type == ONNX_BF16)
        refuse_node("a cast to bfloat16 is not supported");
    if (onnx_is_float(type) && (input->kind != VALUE_CONSTANT || onnx_is_float(input->type))) {
        struct value *same = value_copy(input);
        same->type = type;
        return same;
    }
    bool wide = onnx_is_float(type) || type == ONNX_I32 || type == ONNX_I64 || type == ONNX_BOOL;
    if (input->kind != VALUE_CONSTANT || !wide)
        refuse_node("a cast to integers is supported on shapes only");
    struct value *value = constant_copy(input, type);
    for (int64_t index = 0; index < view_count(&value->view); index++)
        value->tensor->numbers[index] = number_as(type, value->tensor->numbers[index]);
    return value;
}

// PyTorch stores equal tensors once, and gives the others their own names by this operator.
static const struct value *identity(void) {
    const struct value *input = optional_operand(0);
    struct value *value = value_copy(input ? input : operand(0));
    if (value->weight_name)
        value->weight_name = importer->node->output;
    return value;
}

// The start of a mask for stochastic depth; see arithmetic.c.
static const struct value *noise(void) {
    bool is_mask = importer->row->variant;
    const struct value *like = operand(0);
    given_integer("dtype", 0);
    if (given_float("low", 0) != 0 || given_float("high", 1) != 1)
        refuse_node("only noise from 0 to 1 is supported");
    struct value *value = NEW(struct value, 1);
    *value = (struct value){VALUE_RANDOM, ONNX_F32, view_whole(like->view.rank, like->view.shape),
                            .gain = 1};
    if (is_mask) {
        value->kept = view_count(&like->view) > 0 ? constant_numbers(like)[0] : 0;
        if (!(value->kept > 0) || !constant_is_all(like, value->kept))
            refuse_node("only one probability for all values is supported");
    }
    return value;
}

const struct onnx_operator constant_operators[] = {
    {"Constant", .translate = constant},
    {"ConstantOfShape", constant_of_shape, .constants = ALL_INPUTS},
    {"Range", range, .constants = ALL_INPUTS},
    {"Shape", shape_of, .gives = SIZES},
    {"Size", shape_of, .gives = SIZES},
    {"Cast", cast, .variant = false},
    {"CastLike", cast, .variant = true},
    {"Identity", .translate = identity},
    {"RandomUniformLike", noise, .variant = false},
    {"Bernoulli", noise, true, .constants = ALL_INPUTS},
    {0},
};
