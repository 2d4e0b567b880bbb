// The importer translates each node, by a table of operators, into draft layers, joining what
// exporters spell out in pieces as it goes. The drafts that the outputs need then become ordinary
// model lines. All that is made on the way lives in the wire's region.
#pragma once

#include <inttypes.h>
#include <math.h>

#include "base/array.h"
#include "base/error.h"
#include "formats/onnx.h"
#include "formats/onnx/model.h"
#include "graph/graph.h"

enum {
    MOST_FOLDED_VALUES = 1 << 21, // that are held in memory, over the whole import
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
    const struct strided_view *order; // in such a layer: that order
    bool forks;                       // the file reads its output more than once
    bool needed;
    bool blocked; // it has a problem, or reads a layer that is blocked
    const char *name;
    const struct node *layer;  // that it became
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
    struct strided_view view;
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

struct importer {
    struct wire wire;
    struct wire_span file;
    struct onnx_model model;
    struct model_request request;
    struct map symbols, layer_names;
    int64_t batch;                // at which the file is read; every layer keeps its images apart
    ARRAY(struct draft *) drafts; // each after its inputs
    int64_t folded_values, steps;
    int depth;        // of graphs within graphs
    bool read_shape;  // some node has asked for the shape of a computed value
    bool read_halves; // some constant was rounded to float16

    const struct onnx_node *node;    // the one being translated
    const struct onnx_operator *row; // of its operator
    jmp_buf *on_refusal;
};
// The one that this thread is running, for the length of importer_run. Nearly every function here
// allocates from it or may refuse its node, so it is not passed around.
extern _Thread_local struct importer *importer;
#define NEW(type, count) REGION_ARRAY(&importer->wire.region, type, count)
#define TEXT(...) region_format(&importer->wire.region, __VA_ARGS__)
#define PAIR "%" PRId64 "x%" PRId64
#define SHAPE PAIR "x%" PRId64
#define SIDES "%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64

// An operator's translator returns its first output, or with SEVERAL a sequence of them all.
struct onnx_operator {
    const char *type;
    const struct value *(*translate)(void);
    int variant;        // for a translator that serves several
    unsigned constants; // a bit for each input that must be a constant
    enum { ONE, SEVERAL, SIZES } gives;
    struct function function; // with its default settings, if it is one
};
enum { ALL_INPUTS = 0xFFFF, LATER_INPUTS = 0xFFFE };
extern const struct onnx_operator constant_operators[], control_operators[], shaping_operators[],
    function_operators[], arithmetic_operators[], reduction_operators[], window_operators[],
    weighted_operators[];

// ---- translate.c: the walk over nodes, and what the current node is given

// Gives up on the current node, and goes on with the next.
_Noreturn void refuse_node(const char *format, ...) __attribute__((format(printf, 1, 2)));
void translate_graph(const struct onnx_graph *graph);
void *entry_of(struct map *map, const char *key, size_t size); // adds zeros if it is new
struct symbol *symbol_of(const char *name);                    // adds it if it is new
const struct value *value_find(const char *name);              // or NULL
const struct value *value_named(const char *name);             // or refuses

const struct value *optional_operand(int index); // or NULL
const struct value *operand(int index);          // constant or computed
// An attribute that the translator never asks for is not understood, so it refuses its node.
struct onnx_attribute *given(const char *name, enum given_kind kind);
int64_t given_integer(const char *name, int64_t fallback);
double given_float(const char *name, double fallback);
// From an attribute, or from the input that took its place in later opsets.
double given_number(const char *name, int input, double fallback);
// The index in `words`, of which the first is the default.
int given_word(const char *name, const char *const *words);
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct integers {
    bool given;
    int count;
    int64_t values[2 * MOST_RANK];
};
// As given_number; the input is -1 if none took the attribute's place.
struct integers given_integers(const char *name, int input);
struct strided_view given_shape(int input);                // only its shape means anything
int axis_from(int64_t axis, int rank);                     // negative ones count backward
unsigned axes_from(const struct integers *axes, int rank); // a bit each

// ---- constants.c

struct value *constant_of(const struct onnx_tensor *tensor);
// The caller fills in its tensor's numbers.
struct value *constant_new(int type, int rank, const int64_t *shape);
struct value *constant_copy(const struct value *value, int type); // in memory and in order
double *constant_numbers(const struct value *value);
const struct value *constant_number(int type, double number);
double constant_scalar(const struct value *value);
bool constant_is_all(const struct value *value, double number);
double number_as(int type, double number);
int64_t integer_of(double number);

// ---- control.c

struct value *sequence_new(int64_t count);
const struct value *all_operands(void);     // as a sequence
const struct value *sequence_operand(void); // the first input

// ---- layout.c: values as views, and the layers that put them in order

struct value *value_copy(const struct value *value);
const struct value *value_reshape(const struct value *value, int rank, const int64_t *shape);
const struct value *value_transpose(const struct value *value, const int *order);
// A step of 0 repeats one value.
const struct value *value_slice(const struct value *value, int axis, int64_t first, int64_t count,
                                int64_t step);
const struct value *value_select(const struct value *value, int axis,
                                 const struct strided_view *chosen);
const struct value *value_expand(const struct value *value, const struct strided_view *shape);
const struct value *value_raise(const struct value *value, int rank);
// What both shapes broadcast to. Only the shape of the result means anything.
struct strided_view shape_broadcast(struct strided_view one, const struct strided_view *other);
bool value_covers_layer(const struct value *value);

// Which axis of a layer's output each of a value's axes is, or is part of.
enum side { SIDE_BATCH, SIDE_CHANNELS, SIDE_ROWS, SIDE_COLUMNS, SIDE_COUNT };
struct axis_map {
    enum side of[MOST_RANK];
};
struct axis_map layout_listed(int rank); // batch, channels, then rows and columns
// The layout in which the value already lies, as nearly as can be.
struct axis_map layout_natural(const struct value *value);
// The natural layout, changed so that exactly those axes, if any, are the channels.
struct axis_map layout_along(const struct value *value, unsigned axes);
// A layer whose output holds the value in that layout. It is a new one only if values must move.
struct draft *layout_arrange(const struct value *value, struct axis_map layout);
// The reverse: the value of that shape which the layer's output holds in that layout.
struct value *layout_place(struct draft *draft, const struct strided_view *shape,
                           struct axis_map layout);
// Both: adds a layer that reads the value in that layout, and keeps its shape.
struct value *value_layer(const struct value *value, struct axis_map layout, const char *line);
// Whether it lists all of its layer's values, image by image, with the channels first or last.
bool value_is_in_order(const struct value *value, bool channels_last);
// The value as one that covers a layer, for work that treats all values alike.
const struct value *value_whole(const struct value *value);
// The same view of another layer, for a value that covers its own.
struct value *value_moved(const struct value *value, struct draft *draft);

// ---- drafts.c

// The layer's own operation works out its shape. If that rejects the line, the node is refused.
struct draft *draft_line(struct draft *const *inputs, int input_count, const char *line);
#define DRAFT(input, ...) draft_line((struct draft *[]){input}, 1, TEXT(__VA_ARGS__))
struct draft *draft_blank(struct draft *const *inputs, int input_count);
// A layer that copies out a view of another. The view has the shape [batch, all the rest].
struct draft *draft_rearranged(struct draft *input, struct strided_view view, struct shape shape);
struct draft *draft_copy(const struct draft *draft);
void draft_take_weight(struct draft *draft, int index, const struct value *weight, int64_t count);
const char *text_of_float(double number); // the shortest that is the same float

// ---- Parts of translators that others use too

const struct value *value_function(const struct value *value, struct function function);
// One activation instead of `draft`, if the layers that end in it compute just that.
struct draft *draft_simplified(struct draft *draft);
const struct value *value_squeeze(const struct value *value, unsigned axes);
unsigned long_axes(const struct value *value); // a bit for each that has more than one value
// As Python slices: the ends may count backward, and lie outside the axis.
const struct value *value_between(const struct value *value, int axis, int64_t start, int64_t end,
                                  int64_t step);
const struct value *value_join(const struct value *pieces, int64_t along);
const struct value *value_scale(const struct value *value, double factor);
// clang-format off
enum arithmetic { ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, LEAST, GREATEST, MODULO, REMAINDER,
                  EQUAL, LESS, GREATER, AT_MOST, AT_LEAST, AND, OR };
// clang-format on
double number_combine(enum arithmetic how, double left, double right);
const struct value *value_combine(enum arithmetic how, const struct value *left,
                                  const struct value *right);
const struct value *scale_and_shift(const struct value *value); // along axis 1, by inputs 1 and 2
void refuse_lost_bias(void);                                    // if the current node has one
// The layer norm that a division completes, or NULL.
const struct value *spelled_layer_norm(const struct value *above, const struct value *below);

// ---- names.c

bool has_pytorch_names(void); // PyTorch wrote the file, or we did
// Whether it has its name from a PyTorch state_dict, as far as the name tells.
bool is_named_by_user(const struct value *constant);
bool names_a_bare_parameter(const struct value *weight);
void drafts_name(void);                      // those that are needed
struct draft *draft_named(const char *name); // or NULL
const char *name_for_line(const char *name);
bool looks_folded(void);

// ---- network.c

// Opens the file, runs `work` on it, and closes it. The work may end early by wire_fail.
tly_status importer_run(const char *path, struct model_request request, void (*work)(void *),
                        void *context);
void import_network(void *graph); // adds a layer to the empty graph for each draft that is needed

// ---- ends.c

struct end {
    struct draft *draft;
    const char *name;
    bool channels_last;
};
void translate_model(void); // makes the drafts of the whole file
// Leaves needed just the drafts that lead to the outputs, or to the request's `until`.
int find_ends(struct end ends[MOST_OUTPUTS]);
