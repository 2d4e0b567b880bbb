// Scores as a result, for the renderer.
#include <math.h>
#include <string.h>

#include "tasks/scores.h"

enum { MOST_MATRIX_COLUMNS = 40 };

static struct short_text in_words(const char *key) {
    struct short_text words;
    snprintf(words.text, sizeof words.text, "%s", key);
    for (char *underscore = words.text; (underscore = strchr(underscore, '_'));)
        *underscore = ' ';
    return words;
}

struct short_text text_of_figure(double value) {
    struct short_text text = {"-"};
    if (!isnan(value))
        snprintf(text.text, sizeof text.text, fabs(value) < 1e9 ? "%.4f" : "%.4g", value);
    return text;
}

struct short_text scores_describe_figure(const struct scores *scores, const char *key) {
    struct short_text text;
    snprintf(text.text, sizeof text.text, "%.60s %.60s", in_words(key).text,
             text_of_figure(scores_figure(scores, key)).text);
    return text;
}

json_t *scores_summary(const struct scores *scores) {
    const struct task *task = scores->task;
    int64_t count = (int64_t)scores->totals.examples;
    struct data_name counted =
        task->has_confusion
            ? name_format("%s of %s", text_of_count((int64_t)scores->totals.correct).text,
                          text_of_count(count).text)
            : name_format("%s %s%s", text_of_count(count).text,
                          scores->model->bag ? "bag" : "picture", plural(count));
    json_t *others = json_array();
    for (int column = 0; column < MOST_SCORE_COLUMNS && task->columns[column].key; column++)
        if (strcmp(task->columns[column].mean_key, task->headline) != 0)
            json_push(
                &others,
                json_string(scores_describe_figure(scores, task->columns[column].mean_key).text));
    return json_pack("{ss ss so so}", "headline",
                     scores_describe_figure(scores, task->headline).text, "counted", counted.text,
                     "loss", json_figure(scores_figure(scores, "loss")), "others", others);
}

const struct layout scores_summary_layout[] = {
    {.text = "{summary.headline} ({summary.counted})[, loss {summary.loss:4}]"},
    {.text = "{?summary.others}{summary.others}"},
    {0},
};

const char *scores_class_name(const struct scores *scores, int64_t class_index) {
    const struct dataset *dataset = scores->order->dataset;
    if (scores->model->class_names)
        return model_output_name(scores->model, class_index);
    return dataset->class_names && class_index < dataset->classes
               ? dataset->class_names[class_index]
               : NULL;
}

static json_t *class_json(const void *context, int64_t class_index) {
    const struct scores *scores = context;
    const struct score_column *columns = scores->task->columns;
    const char *name = scores_class_name(scores, class_index);
    json_t *object = json_pack("{so* sI}", "name", name ? json_name(name) : NULL, "count",
                               (json_int_t)scores->by_class[class_index].count);
    for (int column = 0; column < MOST_SCORE_COLUMNS && columns[column].key; column++)
        json_put(&object, columns[column].key,
                 json_figure(columns[column].of(scores, class_index)));
    return object;
}

json_t *scores_confusion_row(const void *context, int64_t label) {
    const struct scores *scores = context;
    json_t *row = json_array();
    for (int64_t predicted = 0; predicted < scores->classes; predicted++)
        json_push(&row, json_integer(scores->confusion[label * scores->classes + predicted]));
    return row;
}

// The heading, and then each class that has examples.
static json_t *class_table(const struct scores *scores) {
    const struct task *task = scores->task;
    json_t *rows = json_array();
    json_t *cells =
        json_pack("[sss]", task->item, scores_class_name(scores, 0) ? "name" : "", task->counted);
    for (int column = 0; column < MOST_SCORE_COLUMNS && task->columns[column].key; column++)
        json_push(&cells, json_string(in_words(task->columns[column].key).text));
    json_push(&rows, cells);
    for (int64_t index = 0; index < scores->classes && json_array_size(rows) <= MOST_LISTED_IN_TEXT;
         index++) {
        const char *name = scores_class_name(scores, index);
        if (scores->by_class[index].count == 0 && task != &yes_no_task)
            continue;
        cells = json_pack("[soI]", text_of_integer(index).text, json_name(name ? name : ""),
                          (json_int_t)scores->by_class[index].count);
        for (int column = 0; column < MOST_SCORE_COLUMNS && task->columns[column].key; column++)
            json_push(&cells,
                      json_string(text_of_figure(task->columns[column].of(scores, index)).text));
        json_push(&rows, cells);
    }
    return rows;
}

static json_t *confusion_table(const struct scores *scores) {
    json_t *rows = json_array(), *heading = json_pack("[s]", "");
    for (int64_t index = 0; index < scores->classes; index++) {
        json_t *row = scores_confusion_row(scores, index);
        json_array_insert_new(row, 0, json_integer(index));
        json_push(&rows, row);
        json_push(&heading, json_integer(index));
    }
    json_array_insert_new(rows, 0, heading);
    return rows;
}

struct result scores_result(const struct scores *scores, bool as_json) {
    static const struct layout layout[] = {
        {.lines = scores_summary_layout},
        {.text = ""},
        {"{.:cells}", .align = "rlr", .each = "class_table"},
        {"\nConfusion matrix: a row for each true class, a column for each predicted one",
         .when = "confusion_table"},
        {"  {.:cells}", .align = "r", .each = "confusion_table"},
        {"\nThe worst mistakes, by their loss", .when = "worst"},
        {"  {input}\t[is {truth}\tbut was taken for {prediction}\t][dice {dice:4}\t]loss {loss:4}",
         .align = "l", .each = "worst"},
        {0},
    };
    struct result result = {json_object(), .layout = layout};
    for (int index = 0; index < scores->figure_count; index++)
        json_put(&result.object, scores->figures[index].key,
                 json_figure(scores->figures[index].value));
    json_put(&result.object, "count", json_integer((json_int_t)scores->totals.examples));
    result_add_list(&result,
                    (struct long_list){"classes", scores->classes, scores, .item = class_json});
    if (scores->confusion)
        result_add_list(&result, (struct long_list){"confusion", scores->classes, scores,
                                                    .item = scores_confusion_row});
    if (scores->worst)
        json_put(&result.object, "worst", json_incref(scores->worst));
    if (as_json)
        return result;
    result_add_detail(&result, "summary", scores_summary(scores));
    result_add_detail(&result, "class_table", class_table(scores));
    if (scores->confusion && scores->classes <= MOST_MATRIX_COLUMNS)
        result_add_detail(&result, "confusion_table", confusion_table(scores));
    return result;
}
