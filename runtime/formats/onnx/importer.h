// The importer translates each node, by a table of operators, into draft layers, joining what
// exporters spell out in pieces as it goes. The drafts that the outputs need then become ordinary
// model lines. All that is made on the way lives in the file's region.
#ifndef FORMATS_ONNX_IMPORTER_H
#define FORMATS_ONNX_IMPORTER_H

#include "base/array.h"
#include "base/map.h"
#include "base/text.h"
#include "formats/onnx.h"
#include "formats/onnx/model.h"
#include "graph/graph.h"

enum {
    LEAST_OPSET = 7,
    MOST_OPSET = 24,
    MOST_FOLDED_VALUES = 1 << 21, // that are held in memory, over the whole import
    MOST_SEQUENCE_ITEMS = 1024,
    MOST_DRAFTS = 4 * MOST_NODES,
};

// ---- Draft layers

// What a later node needs to know of a layer, to join it.
enum form {
    FORM_OTHER,
    FORM_LINEAR,   // a weight, and perhaps a bias
    FORM_NORM,     // a weight and a bias, or neither
    FORM_AFFINE,   // a weight, a bias, or both
    FORM_PADDING,  // by `sides` of zeros
    FORM_SUM,      // of its inputs, value by value
    FORM_PRODUCT,  // likewise
    FORM_FUNCTION, // `function` of each value
    FORM_SOFTMAX,
};

// clang-format off
enum function_kind {
    FUNCTION_SCALE, FUNCTION_RELU, FUNCTION_RELU6, FUNCTION_LEAKY_RELU, FUNCTION_CLIP,
    FUNCTION_SIGMOID, FUNCTION_HARDSIGMOID, FUNCTION_SILU, FUNCTION_HARDSWISH, FUNCTION_GELU,
    FUNCTION_TANH_GELU, FUNCTION_TANH, FUNCTION_MISH, FUNCTION_SOFTPLUS, FUNCTION_ELU, FUNCTION_EXP,
    FUNCTION_ABS, FUNCTION_POWER, FUNCTION_ERF, FUNCTION_LOG, FUNCTION_FLOOR, FUNCTION_CEIL,
    FUNCTION_ABOVE, FUNCTION_NOT, FUNCTION_COUNT
};
// clang-format on

struct function {
    enum function_kind kind;
    double first, second; // its settings, such as a factor and a shift
};

struct draft {
    const char *kind, *settings; // of its line
    const char *problem;         // why it cannot be a layer; or NULL
    const struct onnx_node *node;
    struct draft **inputs;
    int input_count;
    struct shape shape;
    const struct value *weights[MOST_PARAMETERS];

    enum form form;
    struct function function;
    int64_t sides[4]; // top, left, bottom, right
    bool frozen;
    bool learned; // it, or a layer before it, has weights that learn
    bool sized;   // its line is right only for pictures of this size

    // The drafts that only reorder this one's values are listed, so that each order is made once.
    struct draft *rearranged, *sibling;
    const struct view *order; // in such a layer: that order
    bool forks;               // the file reads its output more than once
    bool needed;
    bool blocked; // it has a problem, or reads a layer that is blocked
    const char *name;
    const struct draft *owner; // whose weights it shares; or NULL
};

// ---- Values, which never change once they are made

enum value_kind {
    VALUE_CONSTANT, // `view` of `tensor`
    VALUE_COMPUTED, // `view` of the output of `draft`, taken as [batch, channels, height, width]
    VALUE_SEQUENCE,
    VALUE_RANDOM,  // uniform noise, or with `kept`, a mask that is `gain` that often and else 0
    VALUE_UNKNOWN, // it depends on `draft`, which cannot be made
};

struct value {
    enum value_kind kind;
    int type;
    struct view view;
    struct draft *draft;
    const struct onnx_tensor *tensor;
    const char *weight_name; // of the stored tensor that it shows; NULL if it was worked out
    bool fixed;              // a constant that was no parameter
    bool only_sizes;         // unknown, but made from shapes alone
    const struct value **items;
    int item_count;
    double kept, gain;
    const struct onnx_node *maker;
    unsigned averaged; // a bit for each axis that its maker averaged over, and kept
};

// What is known of one of the file's names.
struct symbol {
    const struct value *value; // NULL until a node has made it
    int readers;               // how many nodes read it
};

// What is known of a layer's name, in lower case.
struct layer_name {
    struct draft *draft; // NULL while the name is free
    int last_number;     // that was put after it to make a new name
};

struct importer {
    struct onnx_file file;
    struct map symbols, layer_names;
    int64_t batch;                // at which the file is read; every layer keeps its images apart
    ARRAY(struct draft *) drafts; // each after its inputs
    int64_t folded_values, steps;
    int depth;        // of graphs within graphs
    bool read_shape;  // some node has asked for the shape of a computed value
    bool read_halves; // some constant was rounded to float16

    const struct onnx_node *node; // the one being translated
    int variant;                  // from its operator's row, for translators that serve several
    jmp_buf *on_refusal;
};
#define NEW(importer, type, count) REGION_ARRAY(&(importer)->file.region, type, count)
#define TEXT(importer, ...) region_format(&(importer)->file.region, __VA_ARGS__)

// An operator's translator returns its first output, or with SEVERAL a sequence of them all.
struct onnx_operator {
    const char *type;
    const struct value *(*translate)(struct importer *importer);
    int variant;
    unsigned constants; // a bit for each input that must be a constant
    enum { ONE, SEVERAL, SIZES } gives;
};
enum { ALL_INPUTS = 0xFFFF, LATER_INPUTS = 0xFFFE };
extern const struct onnx_operator constant_operators[], control_operators[], shaping_operators[],
    function_operators[], arithmetic_operators[], reduction_operators[], window_operators[],
    weighted_operators[];

// ---- translate.c: the walk over nodes, and what the current node is given

// Gives up on the current node, and goes on with the next.
_Noreturn void refuse_node(struct importer *importer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void translate_graph(struct importer *importer, const struct onnx_graph *graph);
struct symbol *symbol_of(struct importer *importer, const char *name); // adds it if it is new
const struct value *value_find(const struct importer *importer, const char *name); // or NULL
const struct value *value_named(struct importer *importer, const char *name);      // or refuses

const struct value *optional_operand(struct importer *importer, int index); // or NULL
const struct value *operand(struct importer *importer, int index);          // constant or computed
// An attribute that the translator never asks for is not understood, so it refuses its node.
struct onnx_attribute *given(struct importer *importer, const char *name, enum given_kind kind);
int64_t given_integer(struct importer *importer, const char *name, int64_t fallback);
double given_float(struct importer *importer, const char *name, double fallback);
// The index in `words`, of which the first is the default.
int given_word(struct importer *importer, const char *name, const char *const *words);

struct integers {
    bool given;
    int count;
    int64_t values[2 * MOST_RANK];
};
// From an attribute, or from the input that took its place in later opsets; -1 if none did.
struct integers given_integers(struct importer *importer, const char *name, int input);
int axis_from(struct importer *importer, int64_t axis, int rank); // negative ones count backward
unsigned axes_from(struct importer *importer, const struct integers *axes, int rank); // a bit each

// ---- constants.c

const struct value *constant_of(struct importer *importer, const struct onnx_tensor *tensor);
// The caller fills in its numbers.
struct value *constant_new(struct importer *importer, int type, int rank, const int64_t *shape,
                           double **numbers);
struct value *constant_copy(struct importer *importer, const struct value *value, int type,
                            double **numbers); // in memory and in order, for the caller to change
const double *constant_numbers(struct importer *importer, const struct value *value);
const struct value *constant_number(struct importer *importer, int type, double number);
double constant_scalar(struct importer *importer, const struct value *value);
bool constant_is_all(struct importer *importer, const struct value *value, double number);
double number_as(int type, double number);
int64_t integer_of(double number);

// ---- control.c

struct value *sequence_new(struct importer *importer, int64_t count);
const struct value *sequence_operand(struct importer *importer); // the first input

// ---- layout.c: values as views, and the layers that put them in order

struct value *value_copy(struct importer *importer, const struct value *value);
const struct value *value_reshape(struct importer *importer, const struct value *value, int rank,
                                  const int64_t *shape);
const struct value *value_transpose(struct importer *importer, const struct value *value,
                                    const int *order);
const struct value *value_slice(struct importer *importer, const struct value *value, int axis,
                                int64_t first, int64_t count, int64_t step);
const struct value *value_expand(struct importer *importer, const struct value *value, int rank,
                                 const int64_t *shape);
const struct value *value_raise(struct importer *importer, const struct value *value, int rank);
// Raises `shape` to what it and the other broadcast to, and returns that rank.
int shape_broadcast(struct importer *importer, int rank, int64_t *shape, const struct view *other);
bool value_covers_layer(const struct importer *importer, const struct value *value);

// Which axis of a layer's output each of a value's axes is, or is part of.
enum side { SIDE_BATCH, SIDE_CHANNELS, SIDE_ROWS, SIDE_COLUMNS, SIDE_COUNT };
struct layout {
    enum side of[MOST_RANK];
};
struct layout layout_listed(int rank); // batch, channels, then rows and columns
// The layout in which the value already lies, as nearly as can be.
struct layout layout_natural(const struct importer *importer, const struct value *value);
// The natural layout, changed so that exactly those axes are the channels.
struct layout layout_along(struct importer *importer, const struct value *value, unsigned axes);
// A layer whose output holds the value in that layout. It is a new one only if values must move.
struct draft *layout_arrange(struct importer *importer, const struct value *value,
                             struct layout layout);
// The reverse: the value of that shape which the layer's output holds in that layout.
struct value *layout_place(struct importer *importer, struct draft *draft, int rank,
                           const int64_t *shape, struct layout layout);
// Whether it lists all of its layer's values, image by image, with the channels first or last.
bool value_is_in_order(const struct importer *importer, const struct value *value,
                       bool channels_last);
// The value as one that covers a layer, for work that treats all values alike.
const struct value *value_whole(struct importer *importer, const struct value *value);
// The same view of another layer, for a value that covers its own.
struct value *value_moved(struct importer *importer, const struct value *value,
                          struct draft *draft);

// ---- drafts.c

// The layer's own operation works out its shape. If that rejects the line, the node is refused.
struct draft *draft_line(struct importer *importer, struct draft *const *inputs, int input_count,
                         const char *kind, const char *settings);
#define DRAFT(importer, input, kind, ...) \
    draft_line(importer, (struct draft *[]){input}, 1, kind, TEXT(importer, __VA_ARGS__))
struct draft *draft_blank(struct importer *importer, struct draft *const *inputs, int input_count);
// A layer that copies out a view of another. The view has the shape [batch, all the rest].
struct draft *draft_rearranged(struct importer *importer, struct draft *input, struct view view,
                               struct shape shape);
struct draft *draft_copy(struct importer *importer, const struct draft *draft);
struct draft *draft_sized(struct draft *draft); // marks it as right for one size only
void draft_take_weight(struct importer *importer, struct draft *draft, int index,
                       const struct value *weight, int64_t count);
struct short_text text_of_float(double number); // the shortest that is the same float

// ---- Parts of translators that others use too

const struct value *value_function(struct importer *importer, const struct value *value,
                                   struct function function);
// One activation instead of `draft`, if the layers that end in it compute just that.
struct draft *draft_simplified(struct importer *importer, struct draft *draft);
const struct value *value_squeeze(struct importer *importer, const struct value *value,
                                  unsigned axes);
const struct value *value_join(struct importer *importer, const struct value *pieces,
                               int64_t along);
const struct value *value_scale(struct importer *importer, const struct value *value,
                                double factor);
// clang-format off
enum arithmetic { ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, LEAST, GREATEST, MODULO, REMAINDER,
                  EQUAL, LESS, GREATER, AT_MOST, AT_LEAST, AND, OR };
// clang-format on
double number_combine(enum arithmetic how, double left, double right);
const struct value *value_combine(struct importer *importer, enum arithmetic how,
                                  const struct value *left, const struct value *right);
void refuse_lost_bias(struct importer *importer); // if the current node has one
// The layer norm that a division completes, or NULL.
const struct value *spelled_layer_norm(struct importer *importer, const struct value *above,
                                       const struct value *below);

// ---- names.c

bool has_pytorch_names(const struct importer *importer); // PyTorch wrote the file, or we did
// Whether it has its name from a PyTorch state_dict, as far as the name tells.
bool is_named_by_user(const struct importer *importer, const struct value *constant);
bool names_a_bare_parameter(const struct importer *importer, const struct value *weight);
void drafts_name(struct importer *importer);                            // those that are needed
struct draft *draft_named(struct importer *importer, const char *name); // or NULL
const char *name_for_line(struct importer *importer, const char *name);
bool looks_folded(const struct importer *importer);

// ---- network.c

// Opens the file, runs `work` on it, and closes it. The work may end early by wire_fail.
typedef void importer_work(struct importer *importer, void *context);
tly_status importer_run(const char *path, importer_work *work, void *context);
// Adds a layer to an empty graph for each draft that is needed, in their order.
void import_network(struct importer *importer, tly_graph *graph, struct model_request request);

// ---- ends.c

struct end {
    struct draft *draft;
    const char *name;
    bool channels_last;
};
// Makes the drafts of the whole file. `size` is for an input whose height and width are free.
void translate_model(struct importer *importer, struct pair size);
// Leaves needed just the drafts that lead to the outputs or to `until`.
int find_ends(struct importer *importer, const char *until, struct end ends[MOST_OUTPUTS]);

#endif
