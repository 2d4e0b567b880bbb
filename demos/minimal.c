// The whole idea of tensortally in one file: train a convolutional network, and account for every
// byte. docs/lesson.md explains the gradients and what they cost.
//
//   make all build/minimal
//   build/minimal demos/models/fashion.net /usr/share/datasets/fashion-mnist 100 run.jsonl
//   build/tensortally trace why run.jsonl conv1
//
// A training step is a list of operations, written down before any of them runs. A tensor is
// allocated for the operation that writes it, and freed after the last one that reads it. Nothing
// here decides to keep an activation: it stays because the backward pass, far down the list, reads
// it. Losses and kept activations are those of `tensortally train --no-shuffle --policy last-use`.
//
// Start reading at part 3: make_plan writes the list, and execute runs one operation of it. Then
// read the three linear_ functions of part 2, which show why an input must wait. main, at the end,
// puts it together. Parts 1 and 4 are bookkeeping, and can be skipped.
#include <cblas.h>
#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zlib.h>

enum { MOST_LAYERS = 100, MOST_OPERANDS = 4, LARGEST = 10000 };
enum kind { INPUT, CONV, DENSE, MAXPOOL, RELU, LEAKY_RELU, LOSS, KIND_COUNT };

// Activations are [images][height][width][channels]. Weights are [height][width][channels][units].
struct tensor {
    const struct layer *layer;
    const char *category;
    int shape[4], count, per_image;
    char name[48];
    const struct operation *last_use; // NULL for what lives through the whole run
    float *data;                      // NULL while it is not in memory
    long id;
};

struct parameter {
    struct tensor *value, *gradient;
    struct tensor *mean, *square; // Adam's running averages of the gradient and of its square
};

// A layer turns x into y. Its backward step is given dy, the slope of the loss with respect to y,
// and finds dx, which is the dy of the layer before. What a layer does not have is NULL.
struct layer {
    enum kind kind;
    char name[24];
    int height, width, channels, pixels;                 // of y
    int window_height, window_width, cells, stride, pad; // of the window that slides over x
    struct tensor *x, *y, *dx, *dy, *patches, *labels;
    struct parameter weight, bias;
};

typedef void kernel(const struct layer *layer);
struct operation {
    const struct layer *layer;
    const char *phase, *action, *why;
    kernel *run;
    struct tensor *reads[MOST_OPERANDS], *writes[MOST_OPERANDS];
};

static struct layer layers[MOST_LAYERS];
static struct tensor tensors[MOST_LAYERS * 11];
static struct operation plan[MOST_LAYERS * 4];
static int layer_count, tensor_count, operation_count;

static int step, batch = 32, rows; // an epoch's last batch may have fewer rows
static bool adam = true;
static float learning_rate = 0.001F, loss;
static gzFile image_file, label_file;
static FILE *trace;

static const char *model_path;
static int line_number; // of the model, while it is being read

__attribute__((format(printf, 1, 2))) static _Noreturn void fail(const char *format, ...) {
    fputs("minimal: ", stderr);
    if (line_number > 0)
        fprintf(stderr, "%s:%d: ", model_path, line_number);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

// ---- 1. Tensors and their allocator ----

// Describing a tensor takes no memory for its values.
static struct tensor *describe(const struct layer *layer, const char *part, const char *suffix,
                               const char *category, const int shape[4]) {
    double count = (double)shape[0] * shape[1] * shape[2] * shape[3];
    if (count > INT_MAX)
        fail("%s%s has more than %d values", layer->name, part, INT_MAX);
    struct tensor *tensor = &tensors[tensor_count++];
    *tensor = (struct tensor){layer, category, .count = (int)count, (int)count / shape[0]};
    memcpy(tensor->shape, shape, sizeof tensor->shape);
    snprintf(tensor->name, sizeof tensor->name, "%s%s%s", layer->name, part, suffix);
    return tensor;
}

// The trace has a line of JSON for each event, as docs/traces.md describes. Time is processor time.
static void begin_event(const char *event) {
    double ns = (double)clock() * 1e9 / CLOCKS_PER_SEC;
    fprintf(trace, "{\"event\":\"%s\",\"ns\":%.0f,\"step\":%d", event, ns, step);
}

static void begin_layer_event(const char *event, const struct layer *layer, const char *phase) {
    begin_event(event);
    fprintf(trace, ",\"op\":\"%s\",\"phase\":\"%s\"", layer->name, phase);
}

// Every tensor's memory comes from here, zeroed. The plan is known, so the log can say at once
// who will be the last to need it, and why.
static void allocate(struct tensor *tensor, const struct layer *layer, const char *phase) {
    static long allocations;
    size_t bytes = (size_t)tensor->count * sizeof(float);
    tensor->id = ++allocations;
    if (!(tensor->data = calloc(1, bytes)))
        fail("out of memory for the %zu bytes of %s", bytes, tensor->name);
    const int *shape = tensor->shape;
    const struct operation *last = tensor->last_use;
    begin_layer_event("alloc", layer, phase);
    fprintf(trace, ",\"id\":%ld,\"name\":\"%s\"", tensor->id, tensor->name);
    fprintf(trace, ",\"category\":\"%s\",\"bytes\":%zu", tensor->category, bytes);
    fprintf(trace, ",\"shape\":[%d,%d,%d,%d]", shape[0], shape[1], shape[2], shape[3]);
    if (last && tensor != layer->patches)
        fprintf(trace, ",\"kept_for\":\"%s\",\"why\":\"%s's %s step %s\"", last->layer->name,
                last->layer->name, last->phase, last->why);
    fputs("}\n", trace);
}

static void release(struct tensor *tensor, const struct layer *layer, const char *phase) {
    free(tensor->data);
    tensor->data = NULL;
    begin_layer_event("free", layer, phase);
    fprintf(trace, ",\"id\":%ld,\"name\":\"%s\"}\n", tensor->id, tensor->name);
}

// ---- 2. The arithmetic of each layer ----

static float *image_of(const struct tensor *tensor, int image) {
    return tensor->data + (size_t)image * (size_t)tensor->per_image;
}

static int read_byte(gzFile file) {
    int byte = gzgetc(file);
    if (byte < 0)
        fail("the file of %s is cut short or damaged", file == image_file ? "images" : "labels");
    return byte;
}

static void input_forward(const struct layer *layer) {
    for (int at = 0; at < rows * layer->y->per_image; at++)
        layer->y->data[at] = (float)read_byte(image_file) * (1.0F / 255);
}

// Where, in an image of x, a cell of an output pixel's window starts; -1 if it is in the padding.
static int under_window(const struct layer *layer, int pixel, int cell) {
    int height = layer->x->shape[1], width = layer->x->shape[2], channels = layer->x->shape[3];
    int row = pixel / layer->width * layer->stride + cell / layer->window_width - layer->pad;
    int column = pixel % layer->width * layer->stride + cell % layer->window_width - layer->pad;
    bool inside = row >= 0 && row < height && column >= 0 && column < width;
    return inside ? (row * width + column) * channels : -1;
}

// im2col copies each window of an image into a row of a matrix, the patches. A convolution is then
// one matrix product. So is a dense layer, whose only window is the whole image.
static void im2col(const struct layer *layer, const float *x, float *patches) {
    for (int pixel = 0; pixel < layer->pixels; pixel++)
        for (int cell = 0; cell < layer->cells; cell++) {
            int start = under_window(layer, pixel, cell);
            for (int channel = 0; channel < layer->x->shape[3]; channel++)
                *patches++ = start < 0 ? 0 : x[start + channel];
        }
}

// The way back. A value that was copied into several windows gets the sum of their gradients.
static void col2im(const struct layer *layer, const float *patches, float *dx) {
    for (int pixel = 0; pixel < layer->pixels; pixel++)
        for (int cell = 0; cell < layer->cells; cell++) {
            int start = under_window(layer, pixel, cell);
            for (int channel = 0; channel < layer->x->shape[3]; channel++, patches++)
                if (start >= 0)
                    dx[start + channel] += *patches;
        }
}

// result = left right, where left is [m][k] and right is [k][n]. Either may be stored transposed.
struct product {
    float *result;
    const float *left, *right;
    int m, k, n;
    bool transpose_left, transpose_right, add_to_result;
};

static void multiply(struct product p) {
    cblas_sgemm(CblasRowMajor, p.transpose_left ? CblasTrans : CblasNoTrans,
                p.transpose_right ? CblasTrans : CblasNoTrans, p.m, p.n, p.k, 1, p.left,
                p.transpose_left ? p.m : p.k, p.right, p.transpose_right ? p.k : p.n,
                p.add_to_result ? 1 : 0, p.result, p.n);
}

// y = patches W + b
static void linear_forward(const struct layer *layer) {
    int units = layer->channels, inputs = layer->cells * layer->x->shape[3];
    for (int image = 0; image < rows; image++) {
        float *patches = layer->patches->data, *y = image_of(layer->y, image);
        im2col(layer, image_of(layer->x, image), patches);
        for (int at = 0; at < layer->pixels * units; at++)
            y[at] = layer->bias.value->data[at % units];
        multiply((struct product){y, .left = patches, .right = layer->weight.value->data,
                                  .m = layer->pixels, .k = inputs, .n = units,
                                  .add_to_result = true});
    }
}

// dW = transpose(patches) dy; db is the sum of dy's rows. The patches are made again from x, which
// has had to wait since the forward pass. That wait is why training takes so much memory.
static void linear_weight_gradient(const struct layer *layer) {
    int units = layer->channels, inputs = layer->cells * layer->x->shape[3];
    for (int image = 0; image < rows; image++) {
        float *patches = layer->patches->data, *dy = image_of(layer->dy, image);
        im2col(layer, image_of(layer->x, image), patches);
        multiply((struct product){layer->weight.gradient->data, .left = patches,
                                  .transpose_left = true, .right = dy, .m = inputs,
                                  .k = layer->pixels, .n = units, .add_to_result = true});
        for (int at = 0; at < layer->pixels * units; at++)
            layer->bias.gradient->data[at % units] += dy[at];
    }
}

// The patches' gradient is dy transpose(W). It needs nothing from the forward pass.
static void linear_input_gradient(const struct layer *layer) {
    int units = layer->channels, inputs = layer->cells * layer->x->shape[3];
    for (int image = 0; image < rows; image++) {
        float *patches = layer->patches->data, *dy = image_of(layer->dy, image);
        multiply((struct product){patches, .left = dy, .right = layer->weight.value->data,
                                  .transpose_right = true, .m = layer->pixels, .k = units,
                                  .n = inputs});
        col2im(layer, patches, image_of(layer->dx, image));
    }
}

// Where in x a cell of the window of y[at] lies.
static int pooled_from(const struct layer *layer, int at, int cell) {
    int channel = at % layer->channels, pixel = at / layer->channels % layer->pixels;
    int image = at / layer->y->per_image;
    return image * layer->x->per_image + under_window(layer, pixel, cell) + channel;
}

static void maxpool_forward(const struct layer *layer) {
    float *x = layer->x->data, *y = layer->y->data;
    for (int at = 0; at < rows * layer->y->per_image; at++) {
        y[at] = -INFINITY;
        for (int cell = 0; cell < layer->cells; cell++)
            y[at] = fmaxf(y[at], x[pooled_from(layer, at, cell)]);
    }
}

// Only a window's winner moved the loss. It is the first value of x that equals y.
static void maxpool_input_gradient(const struct layer *layer) {
    for (int at = 0; at < rows * layer->y->per_image; at++)
        for (int cell = 0; cell < layer->cells; cell++) {
            int from = pooled_from(layer, at, cell);
            if (layer->x->data[from] == layer->y->data[at]) {
                layer->dx->data[from] += layer->dy->data[at];
                break;
            }
        }
}

static void rectifier_forward(const struct layer *layer) {
    float *x = layer->x->data, slope = layer->kind == RELU ? 0 : 0.2F;
    for (int at = 0; at < rows * layer->y->per_image; at++)
        layer->y->data[at] = x[at] > 0 ? x[at] : slope * x[at];
}

// Either x or y tells the sign. As in TensorFlow, relu looks at y, which lets x go early.
static void rectifier_input_gradient(const struct layer *layer) {
    float *sign = (layer->kind == RELU ? layer->y : layer->x)->data;
    float *dy = layer->dy->data, slope = layer->kind == RELU ? 0 : 0.2F;
    for (int at = 0; at < rows * layer->y->per_image; at++)
        layer->dx->data[at] = sign[at] > 0 ? dy[at] : slope * dy[at];
}

// Softmax gives a class the probability exp(its score - this). A double holds exp(700).
static double log_sum_exp(const float *scores, int classes) {
    double sum = 0;
    for (int at = 0; at < classes; at++)
        sum += exp((double)scores[at]);
    return log(sum);
}

// The loss is the mean of -log(the probability of the right class).
static void loss_forward(const struct layer *layer) {
    double sum = 0;
    for (int image = 0; image < rows; image++) {
        int label = read_byte(label_file), classes = layer->x->per_image;
        if (label >= classes)
            fail("a label is %d, but the model has %d outputs", label, classes);
        layer->labels->data[image] = (float)label;
        sum += log_sum_exp(image_of(layer->x, image), classes) - image_of(layer->x, image)[label];
    }
    loss = layer->y->data[0] = (float)(sum / rows);
    if (!isfinite(sum))
        fail("the loss of step %d is not finite; try a smaller lr", step);
}

// The backward pass starts here: each probability, less what it should have been.
static void loss_input_gradient(const struct layer *layer) {
    int classes = layer->x->per_image;
    for (int image = 0; image < rows; image++) {
        float *scores = image_of(layer->x, image), *dx = image_of(layer->dx, image);
        double shift = log_sum_exp(scores, classes);
        int label = (int)layer->labels->data[image];
        for (int at = 0; at < classes; at++)
            dx[at] = (float)((exp(scores[at] - shift) - (at == label)) / rows);
    }
}

// Plain descent follows the gradient. Adam follows its average, in units of its usual size.
static void descend(const struct parameter *parameter) {
    // The averages start at zero, and so are too small by these factors.
    float mean_share = (float)(1 - pow(0.9, step)), square_share = (float)(1 - pow(0.999, step));
    for (int at = 0; at < parameter->value->count; at++) {
        float direction = parameter->gradient->data[at];
        if (adam) {
            float *mean = &parameter->mean->data[at], *square = &parameter->square->data[at];
            *mean = 0.9F * *mean + 0.1F * direction;
            *square = 0.999F * *square + 0.001F * direction * direction;
            direction = *mean / mean_share / (sqrtf(*square / square_share) + 1e-8F);
        }
        parameter->value->data[at] -= learning_rate * direction;
    }
}

static void update(const struct layer *layer) {
    descend(&layer->weight);
    descend(&layer->bias);
}

// ---- 3. The plan ----

// A weight gradient always reads x. What an input gradient reads depends on the derivative.
static const struct {
    const char *name;
    kernel *forward, *backward;
    bool needs_x, needs_y;
    const char *why;
} kinds[KIND_COUNT] = {
    {"input", .forward = input_forward},
    {"conv", linear_forward, linear_input_gradient, .why = "reads it"},
    {"dense", linear_forward, linear_input_gradient, .why = "reads it"},
    {"maxpool", maxpool_forward, maxpool_input_gradient, .needs_x = true, .needs_y = true,
     .why = "needs its input and its output to find which value won each window"},
    {"relu", rectifier_forward, rectifier_input_gradient, .needs_y = true,
     .why = "needs its output to see which values were positive"},
    {"leaky_relu", rectifier_forward, rectifier_input_gradient, .needs_x = true,
     .why = "needs its input to see which values were positive"},
    {"loss", loss_forward, loss_input_gradient, .needs_x = true,
     .why = "needs the scores and the labels to see how far off each probability is"},
};

// This is all the analysis of lifetimes there is: the latest to mention a tensor is its last use.
static void append(struct operation operation) {
    plan[operation_count] = operation;
    for (int at = 0; at < MOST_OPERANDS; at++) {
        if (operation.reads[at])
            operation.reads[at]->last_use = &plan[operation_count];
        if (operation.writes[at])
            operation.writes[at]->last_use = &plan[operation_count];
    }
    operation_count++;
}

// Weights and Adam's averages outlive the step, so the plan need not mention them.
static void make_plan(void) {
    for (struct layer *layer = layers; layer < layers + layer_count; layer++)
        append((struct operation){layer, "forward", "forward", "reads it",
                                  kinds[layer->kind].forward, .reads = {layer->x},
                                  .writes = {layer->y, layer->patches, layer->labels}});
    for (struct layer *layer = layers + layer_count - 1; layer > layers; layer--) {
        struct tensor *x = kinds[layer->kind].needs_x ? layer->x : NULL;
        struct tensor *y = kinds[layer->kind].needs_y ? layer->y : NULL;
        if (layer->weight.value) // first, so that x may be freed before dx is made
            append((struct operation){
                layer, "backward", "weight gradient", "needs it to compute the weight gradient",
                linear_weight_gradient, .reads = {layer->x, layer->dy},
                .writes = {layer->weight.gradient, layer->bias.gradient, layer->patches}});
        if (layer->dx)
            append((struct operation){layer, "backward", "input gradient", kinds[layer->kind].why,
                                      kinds[layer->kind].backward,
                                      .reads = {x, y, layer->dy, layer->labels},
                                      .writes = {layer->dx, layer->patches}});
    }
    for (struct layer *layer = layers; layer < layers + layer_count; layer++)
        if (layer->weight.value)
            append((struct operation){layer, "update", "update", "applies it", update,
                                      .reads = {layer->weight.gradient, layer->bias.gradient}});
}

static void log_operands(const char *key, struct tensor *const *operands) {
    fprintf(trace, ",\"%s\":[", key);
    for (int at = 0, written = 0; at < MOST_OPERANDS; at++)
        if (operands[at])
            fprintf(trace, "%s{\"id\":%ld,\"name\":\"%s\"}", written++ ? "," : "", operands[at]->id,
                    operands[at]->name);
    fprintf(trace, "]");
}

// Allocate, run, free. Patches are scratch space, which no operation hands to another.
static void execute(const struct operation *operation) {
    const struct layer *layer = operation->layer;
    struct tensor *const *reads = operation->reads, *const *writes = operation->writes;
    for (int at = 0; at < MOST_OPERANDS; at++)
        if (writes[at])
            allocate(writes[at], layer, operation->phase);

    begin_layer_event("op", layer, operation->phase);
    fprintf(trace, ",\"action\":\"%s\"", operation->action);
    log_operands("reads", reads);
    log_operands("writes", writes);
    fputs("}\n", trace);
    operation->run(layer);

    for (int at = 0; at < MOST_OPERANDS; at++) {
        if (reads[at] && reads[at]->last_use == operation)
            release(reads[at], layer, operation->phase);
        if (writes[at] && (writes[at]->last_use == operation || writes[at] == layer->patches))
            release(writes[at], layer, operation->phase);
    }
}

// ---- 4. Reading a model ----

static char *cursor; // at what is left of the line

// Moves past a word and the space after it, if that word comes next.
static bool take(const char *word) {
    size_t length = strlen(word);
    bool found = strncasecmp(cursor, word, length) == 0 && !isalnum((unsigned char)cursor[length]);
    cursor += found ? length + strspn(cursor + length, " \t=") : 0;
    return found;
}

static int take_count(void) {
    long count = strtol(cursor, &cursor, 10);
    if (count < 1 || count > LARGEST)
        fail("expected a number from 1 to %d", LARGEST);
    cursor += strspn(cursor, " \txX"); // as in 28x28x1
    return (int)count;
}

static struct parameter learned(const struct layer *layer, const char *name, const int shape[4]) {
    return (struct parameter){describe(layer, name, "", "weight", shape),
                              describe(layer, name, ".grad", "weight_gradient", shape),
                              adam ? describe(layer, name, ".adam_m", "optimizer", shape) : NULL,
                              adam ? describe(layer, name, ".adam_v", "optimizer", shape) : NULL};
}

// Reads "32 size=5 pad=same" or the like, and turns the shape of x into that of y.
static void read_window(struct layer *layer) {
    int size = layer->kind == CONV ? 3 : 2;
    layer->channels = layer->kind == MAXPOOL ? layer->channels : take_count();
    size = layer->kind != DENSE && take("size") ? take_count() : size;
    layer->window_height = layer->kind == DENSE ? layer->height : size;
    layer->window_width = layer->kind == DENSE ? layer->width : size;
    layer->cells = layer->window_height * layer->window_width;
    layer->stride = layer->kind == MAXPOOL ? size : 1;
    if (layer->kind == CONV && take("pad") && take("same")) {
        layer->pad = (size - 1) / 2;
    } else if (layer->window_height > layer->height || layer->window_width > layer->width) {
        fail("a window of %d does not fit in %dx%d", size, layer->height, layer->width);
    } else {
        layer->height = (layer->height - layer->window_height) / layer->stride + 1;
        layer->width = (layer->width - layer->window_width) / layer->stride + 1;
    }
    layer->pixels = layer->height * layer->width;
}

static void read_layer(void) {
    static int seen[KIND_COUNT];
    enum kind kind = 0;
    while (kind < KIND_COUNT && !take(kinds[kind].name))
        kind++;
    if (kind == KIND_COUNT || (kind == LOSS && !take("softmax")))
        fail("\"%s\" is beyond this small trainer", cursor);
    if ((kind == INPUT) != (layer_count == 0) || seen[LOSS] || layer_count == MOST_LAYERS)
        fail("a model is a chain of at most %d layers, from input to loss", MOST_LAYERS);
    struct layer *layer = &layers[layer_count++], *before = kind == INPUT ? layer : layer - 1;
    *layer = (struct layer){kind, "input", .x = before->y};
    layer->height = kind == INPUT ? take_count() : before->height;
    layer->width = kind == INPUT ? take_count() : before->width;
    layer->channels = kind == INPUT ? take_count() : before->channels;
    if (kind != INPUT)
        snprintf(layer->name, sizeof layer->name, "%s%d", kinds[kind].name, ++seen[kind]);
    if (kind == CONV || kind == DENSE || kind == MAXPOOL)
        read_window(layer);
    if (kind == LOSS) {
        layer->height = layer->width = layer->channels = 1;
        layer->labels = describe(layer, ".labels", "", "input", (int[]){batch, 1, 1, 1});
    }
    int shape[4] = {kind == LOSS ? 1 : batch, layer->height, layer->width, layer->channels};
    layer->y = describe(layer, "", "", kind == INPUT ? "input" : "activation", shape);
    if (before->dx || before->weight.value) // gradients go back only as far as there are weights
        layer->dx = before->dy = describe(before, "", ".grad", "gradient", layer->x->shape);
    if (kind == CONV || kind == DENSE) {
        int window[4] = {layer->window_height, layer->window_width, before->channels, shape[3]};
        layer->weight = learned(layer, ".weight", window);
        layer->bias = learned(layer, ".bias", (int[]){1, 1, 1, layer->channels});
        layer->patches = describe(layer, ".workspace", "", "workspace",
                                  (int[]){1, layer->pixels, layer->cells, before->channels});
    }
}

static void *opened(void *file, const char *path) {
    if (!file)
        fail("cannot open %s", path);
    return file;
}

static void read_model(const char *path) {
    FILE *file = opened(fopen(path, "r"), model_path = path);
    for (char line[16384]; line_number++, fgets(line, sizeof line, file);) {
        line[strcspn(line, "#\r\n")] = '\0';
        cursor = line + strspn(line, " \t\xEF\xBB\xBF"); // the last three are a byte-order mark
        if (layer_count == 0 && take("batch")) {
            batch = take_count();
        } else if (layer_count == 0 && take("optimizer")) {
            adam = take("adam") || !take("sgd"); // any other word stays, and is refused below
            learning_rate = take("lr") ? strtof(cursor, &cursor) : learning_rate;
        } else if (*cursor) {
            read_layer();
        }
        if (cursor[strspn(cursor, " \t")])
            fail("\"%s\" is beyond this small trainer", cursor);
    }
    fclose(file);
    line_number = 0;
    if (layer_count == 0 || layers[layer_count - 1].kind != LOSS)
        fail("%s does not end with loss softmax", model_path);
}

// ---- 5. Training ----

// SplitMix64. Keyed by a tensor's name, it gives the first weights that the runtime draws.
static uint64_t mix(uint64_t key, uint64_t counter) {
    uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

// Uniform within 1 / sqrt(a unit's inputs) of zero, so that outputs are no larger than inputs.
static void randomise(struct tensor *tensor) {
    float spread = (float)(1 / sqrt(tensor->layer->cells * tensor->layer->x->shape[3]));
    uint64_t key = 0;
    for (const char *letter = tensor->name; *letter; letter++)
        key = mix(key, (uint64_t)*letter);
    for (int at = 0; at < tensor->count; at++) {
        // The top 24 bits, which a float holds exactly, as a number from 0 to 1.
        float uniform = (float)(mix(key, (uint64_t)at) >> 40) / (1 << 24);
        tensor->data[at] = spread * (2 * uniform - 1);
    }
}

// An IDX file starts with its type and its sizes, in four bytes each, the highest first.
static long read_size(gzFile file) {
    long size = 0;
    for (int byte = 0; byte < 4; byte++)
        size = size * 256 + read_byte(file);
    return size;
}

// Goes to the first image and its label, and returns how many there are.
static long begin_epoch(void) {
    gzrewind(image_file);
    gzrewind(label_file);
    long count = read_size(image_file) == 0x803 ? read_size(image_file) : 0;
    if (count == 0 || read_size(label_file) != 0x801 || read_size(label_file) != count)
        fail("the data is not IDX files of grey images and as many labels");
    long height = read_size(image_file), width = read_size(image_file);
    if (height != layers->height || width != layers->width || layers->channels != 1)
        fail("the images are %ldx%ldx1, which is not the input of %s", height, width, model_path);
    return count;
}

static gzFile open_data(const char *folder, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return opened(gzopen(path, "rb"), path);
}

static void begin_trace(const char *path) {
    trace = opened(fopen(path, "w"), path);
    fputs("{\"event\":\"header\",\"format\":\"tensortally-trace\",\"version\":1}\n", trace);
    for (struct layer *layer = layers; layer < layers + layer_count; layer++) {
        begin_event("layer");
        fprintf(trace, ",\"name\":\"%s\",\"shape\":[%d,%d,%d],\"inputs\":[\"%s\"]}\n", layer->name,
                layer->height, layer->width, layer->channels, layer->x ? layer->x->name : "");
    }
}

int main(int count, char **arguments) {
    long steps = count == 5 ? strtol(arguments[3], &cursor, 10) : 0;
    if (steps < 1 || steps >= INT_MAX || *cursor)
        fail("usage: minimal MODEL.net IDX_FOLDER STEPS TRACE.jsonl");
    read_model(arguments[1]);
    make_plan();
    image_file = open_data(arguments[2], "train-images-idx3-ubyte.gz");
    label_file = open_data(arguments[2], "train-labels-idx1-ubyte.gz");
    long images_left = begin_epoch();
    begin_trace(arguments[4]);

    // What no operation mentions lives through the run: the weights and Adam's averages.
    for (struct tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++) {
        if (!tensor->last_use)
            allocate(tensor, tensor->layer, "setup");
        if (strcmp(tensor->category, "weight") == 0)
            randomise(tensor);
    }
    while (step < steps) {
        step++;
        images_left = images_left > 0 ? images_left : begin_epoch();
        rows = images_left < batch ? (int)images_left : batch;
        images_left -= rows;
        begin_event("run");
        fprintf(trace, ",\"mode\":\"train\",\"batch\":%d}\n", rows);
        for (int at = 0; at < operation_count; at++)
            execute(&plan[at]);
        begin_event("step");
        fprintf(trace, ",\"mode\":\"train\",\"loss\":%f}\n", loss);
        printf("%d %f\n", step, loss);
    }
    for (struct tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++)
        if (tensor->data)
            release(tensor, tensor->layer, "teardown");
    if (ferror(trace) || fclose(trace) != 0)
        fail("cannot write %s", arguments[4]);
}
