// Turns a graph back into lines of the model format.
#include "graph/graph.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "ops/operation.h"

static void describe_integer(FILE *text, const struct attribute *attribute, int64_t value) {
    if (attribute->words && value < 0)
        fputs(attribute->words[-1 - value], text);
    else
        fprintf(text, "%" PRId64, value);
}

void describe_value(FILE *text, const struct attribute *attribute, const void *field) {
    const struct pair *pair = field;
    const struct sides *sides = field; // which starts as a pair does
    const struct shape *shape = field;
    const struct numbers *numbers = field;
    switch (attribute->type) {
    case ATTRIBUTE_INTEGER:
        describe_integer(text, attribute, *(const int64_t *)field);
        break;
    case ATTRIBUTE_SIDES:
        if (sides->top != sides->bottom || sides->left != sides->right) {
            fprintf(text, "%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64, sides->top, sides->left,
                    sides->bottom, sides->right);
            break;
        }
        // fall through
    case ATTRIBUTE_PAIR:
        describe_integer(text, attribute, pair->height);
        if (pair->width != pair->height)
            fprintf(text, "x%" PRId64, pair->width);
        break;
    case ATTRIBUTE_SHAPE:
        fprintf(text, "%" PRId64 "x%" PRId64 "x%" PRId64, shape->height, shape->width,
                shape->channels);
        break;
    case ATTRIBUTE_NUMBER:
        fputs(text_of_number(*(const double *)field).text, text);
        break;
    case ATTRIBUTE_NUMBERS:
        for (int i = 0; i < numbers->count; i++)
            fprintf(text, "%s%s", i ? "," : "", text_of_number(numbers->values[i]).text);
        break;
    case ATTRIBUTE_FLAG:
        fputs(*(const bool *)field ? "yes" : "no", text);
        break;
    case ATTRIBUTE_CHOICE:
        fputs(attribute->words[*(const int *)field], text);
        break;
    case ATTRIBUTE_TEXT:
        fputs(*(const char *const *)field ? *(const char *const *)field : "", text);
        break;
    }
}

// Defaults go unsaid, so that a key added in a later release leaves older descriptions true.
static bool is_default(const struct attribute *attribute, const void *field) {
    static const size_t sizes[] = {
        [ATTRIBUTE_INTEGER] = sizeof(int64_t),    [ATTRIBUTE_PAIR] = sizeof(struct pair),
        [ATTRIBUTE_SHAPE] = sizeof(struct shape), [ATTRIBUTE_NUMBER] = sizeof(double),
        [ATTRIBUTE_NUMBERS] = sizeof(int),        [ATTRIBUTE_FLAG] = sizeof(bool),
        [ATTRIBUTE_CHOICE] = sizeof(int),         [ATTRIBUTE_TEXT] = sizeof(char *),
        [ATTRIBUTE_SIDES] = sizeof(struct sides)};
    struct attribute table[2] = {*attribute};
    table[0].offset = table[0].only_with = 0;
    struct numbers usual = {0}; // the largest kind of field
    if (!attribute->fallback ||
        attributes_read((char[]){""}, "", &(struct attribute_set){table, &usual}, 1) != TLY_OK)
        return false;
    bool same = memcmp(field, &usual, sizes[attribute->type]) == 0;
    for (int i = 0; same && attribute->type == ATTRIBUTE_NUMBERS && i < usual.count; i++)
        same = ((const struct numbers *)field)->values[i] == usual.values[i];
    return same;
}

void describe_settings(FILE *text, const struct attribute *table, const void *settings,
                       const struct override *overrides) {
    for (const struct attribute *row = table; row && row->key; row++) {
        const void *field = (const char *)settings + row->offset;
        const char *given = NULL;
        for (const struct override *each = overrides; each && each->key; each++)
            given = strcmp(each->key, row->key) == 0 ? each->value : given;
        if (!given && is_default(row, field))
            continue;
        fprintf(text, " %s%s%s", row->bare ? "" : row->key, row->bare ? "" : "=",
                given ? given : "");
        if (!given)
            describe_value(text, row, field);
    }
}

void describe_links(FILE *text, const tly_graph *graph, tly_node handle,
                    const char *const *inputs) {
    const struct node *node = graph->nodes[handle];
    fprintf(text, " name=%s", node->name);
    for (int index = 0; inputs && index < node->input_count; index++)
        fprintf(text, "%s%s", index ? "," : " from=", inputs[index]);
    if (node->owner != handle)
        fprintf(text, " share=%s", graph->nodes[node->owner]->name);
}

static void describe_outputs(FILE *text, const tly_graph *graph) {
    const struct output_form *forms = graph->output_forms;
    bool ordered = false;
    for (int index = 0; index < graph->output_count; index++) {
        fprintf(text, "%s%s", index ? "," : " ", graph->nodes[graph->outputs[index]]->name);
        ordered |= forms[index].channels_last;
    }
    for (int index = 0; *forms->name && index < graph->output_count; index++)
        fprintf(text, "%s%s", index ? "," : " as=", forms[index].name);
    for (int index = 0; ordered && index < graph->output_count; index++)
        fprintf(text, "%s%s", index ? "," : " order=", forms[index].channels_last ? "hwc" : "chw");
}

static void describe_layer(FILE *text, const tly_graph *graph, tly_node handle) {
    const struct node *node = graph->nodes[handle];
    const char *inputs[MOST_INPUTS] = {0};
    for (int index = 0; index < node->input_count; index++)
        inputs[index] = graph->nodes[node->inputs[index]]->name;
    bool follows = node->input_count == 1 && node->inputs[0] == handle - 1;
    fputs(node->operation->kind, text);
    // A kind is worth saying even if it is the default.
    const struct attribute *kind = node_attribute(node, "kind");
    describe_settings(
        text, node->operation->attributes, node->settings,
        (struct override[]){
            {"kind", kind ? kind->words[*(const int *)node_setting(node, "kind")] : NULL}, {0}});
    describe_links(text, graph, handle, follows ? NULL : inputs);
    if (node->placed)
        fprintf(text, " device=%s", device_names[node->device]);
    fputs(node->frozen && node->parameter_count > 0 ? " frozen=yes\n" : "\n", text);
}

void describe_graph(FILE *text, const tly_graph *graph) {
    fprintf(text, "batch %" PRId64, graph->batch);
    if (graph->subdivisions > 1)
        fprintf(text, " subdivisions=%" PRId64, graph->subdivisions);
    // An absent weight decay would be read as AdamW's own.
    struct short_text decay = text_of_number(graph->optimizer.weight_decay),
                      rate = text_of_number(graph->optimizer.learning_rate);
    fputs("\noptimizer", text);
    describe_settings(text, optimizer_attributes, &graph->optimizer,
                      (struct override[]){{"lr", rate.text}, {"weight_decay", decay.text}, {0}});
    if (graph->schedule.scale.count > 0) { // there was such a line
        fputs("\nschedule", text);
        describe_settings(text, schedule_attributes, &graph->schedule, NULL);
    }
    if (graph->classes > 0)
        fprintf(text, "\nclasses %" PRId64, graph->classes);
    fputs("\n\n", text);
    for (tly_node node = 0; node < graph->node_count; node++)
        describe_layer(text, graph, node);
    if (graph->output_count > 0) {
        fputs("output", text);
        describe_outputs(text, graph);
        fputc('\n', text);
    }
}
