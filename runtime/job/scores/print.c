// Scores as text and as JSON.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/json_build.h"
#include "job/scores.h"

enum { MOST_MATRIX_COLUMNS = 40, MOST_OUTPUTS_LISTED = 1000 };

static struct short_text in_words(const char *key) {
    struct short_text words;
    snprintf(words.text, sizeof words.text, "%s", key ? key : "");
    for (char *underscore = words.text; (underscore = strchr(underscore, '_'));)
        *underscore = ' ';
    return words;
}

static struct short_text figure_text(double value) {
    struct short_text text = {"-"};
    if (!isnan(value))
        snprintf(text.text, sizeof text.text, fabs(value) < 1e9 ? "%.4f" : "%.4g", value);
    return text;
}

// One yes or no that was learnt from two classes is the second of them.
static const char *name_of(const struct scores *scores, int64_t class_index) {
    const struct job *job = scores->job;
    const struct dataset *dataset = scores->order->dataset;
    if (dataset->masks.classes && !job->class_names)
        return class_index < dataset->classes && dataset->class_names
                   ? dataset->class_names[class_index]
                   : NULL;
    return job_class_name(job,
                          scores->classes == 1 && job->class_name_count == 2 ? 1 : class_index);
}

void scores_warn_if_trivial(const struct scores *scores) {
    const struct score_totals *totals = &scores->totals;
    double trivial = 0;
    for (const struct class_score *score = scores->by_class;
         score < scores->by_class + scores->classes; score++)
        trivial = scores->scorer == &yes_no_scorer
                      ? trivial + fmax(score->count, totals->examples - score->count)
                      : fmax(trivial, score->count);
    if (scores->scorer != &number_scorer && totals->correct <= trivial && trivial < totals->judged)
        job_warn(
            scores->job,
            "accuracy %.4f is no better than always giving the commonest class, which scores %.4f",
            totals->correct / totals->judged, trivial / totals->judged);
}

void scores_print_figure(const struct scores *scores, const char *key, FILE *stream) {
    fprintf(stream, "%s %s", in_words(key).text, figure_text(scores_figure(scores, key)).text);
}

void scores_print_summary(const struct scores *scores) {
    FILE *stream = scores->job->results;
    const struct scorer *scorer = scores->scorer;
    int64_t count = (int64_t)scores->totals.examples;
    scores_print_figure(scores, scorer->headline, stream);
    if (scorer == &class_scorer)
        fprintf(stream, " (%s of %s)", text_of_count((int64_t)scores->totals.correct).text,
                text_of_count(count).text);
    else
        fprintf(stream, " (%s %s%s)", text_of_count(count).text,
                scores->order->dataset->request.bags ? "bag" : "picture", plural(count));
    if (!isnan(scores_figure(scores, "loss")))
        fprintf(stream, ", loss %.4f", scores_figure(scores, "loss"));
    const char *before = "\n";
    for (const struct score_column *column = scorer->columns;
         column < scorer->columns + MOST_SCORE_COLUMNS; column++)
        if (column->mean_key && strcmp(column->mean_key, scorer->headline) != 0) {
            fputs(before, stream);
            scores_print_figure(scores, column->mean_key, stream);
            before = ", ";
        }
    fputc('\n', stream);
}

static void print_confusion(const struct scores *scores) {
    const struct job *job = scores->job;
    int width =
        2 + (int)strlen(
                text_of_integer(size_max((int64_t)scores->totals.examples, scores->classes)).text);
    fprintf(job->results,
            "\nConfusion matrix: a row for each true class, a column for each predicted one\n%5s",
            "");
    for (int64_t column = 0; column < scores->classes; column++)
        fprintf(job->results, "%*" PRId64, width, column);
    for (int64_t row = 0; row < scores->classes; row++) {
        fprintf(job->results, "\n%5" PRId64, row);
        for (int64_t column = 0; column < scores->classes; column++)
            fprintf(job->results, "%*d", width, scores->confusion[row * scores->classes + column]);
    }
    fprintf(job->results, "\n");
}

static struct short_text cell_of(const struct scores *scores, int column, int64_t class_index) {
    const struct score_column *found = &scores->scorer->columns[column];
    return found->key ? figure_text(found->of(scores, class_index)) : in_words(NULL);
}

tly_status scores_print(const struct scores *scores) {
    const struct score_column *columns = scores->scorer->columns;
    bool of_outputs = scores->job->label_kind == LABEL_VALUES;
    scores_print_summary(scores);
    fputc('\n', scores->job->results);
    struct table table = {.alignment = "rlr"};
    table_row(&table, "%s\t%s\t%s\t%s\t%s\t%s", of_outputs ? "output" : "class",
              name_of(scores, 0) ? "name" : "", scores->scorer->counted,
              in_words(columns[0].key).text, in_words(columns[1].key).text,
              in_words(columns[2].key).text);
    for (int64_t class_index = 0;
         class_index <
         (of_outputs ? size_min(scores->classes, MOST_OUTPUTS_LISTED) : scores->classes);
         class_index++) {
        const char *name = name_of(scores, class_index);
        if (of_outputs || scores->by_class[class_index].count > 0)
            table_row(&table, "%" PRId64 "\t%s\t%s\t%s\t%s\t%s", class_index, name ? name : "",
                      text_of_count((int64_t)scores->by_class[class_index].count).text,
                      cell_of(scores, 0, class_index).text, cell_of(scores, 1, class_index).text,
                      cell_of(scores, 2, class_index).text);
    }
    TRY(table_print(&table, scores->job->results));
    if (scores->confusion && scores->classes <= MOST_MATRIX_COLUMNS)
        print_confusion(scores);
    return TLY_OK;
}

// The lists are printed as they are gone through: as one JSON value they would not fit the budget.
tly_status scores_print_json(const struct scores *scores) {
    FILE *stream = scores->job->results;
    const struct score_column *columns = scores->scorer->columns;
    TRY(print_json_part(stream, "{", json_incref(scores->figures)));
    fprintf(stream, ",\"classes\":[");
    for (int64_t class_index = 0; class_index < scores->classes; class_index++) {
        const char *name = name_of(scores, class_index);
        json_t *object = json_pack("{so*sI}", "name", name ? json_name(name) : NULL, "count",
                                   (json_int_t)scores->by_class[class_index].count);
        for (const struct score_column *column = columns;
             column < columns + MOST_SCORE_COLUMNS && column->key; column++)
            json_put(&object, column->key, json_figure(column->of(scores, class_index)));
        TRY(print_json_part(stream, class_index ? ",{" : "{", object));
        fputc('}', stream);
    }
    for (int64_t cell = 0; scores->confusion && cell < scores->classes * scores->classes; cell++)
        fprintf(stream, "%s%d",
                cell == 0                ? "],\"confusion\":[["
                : cell % scores->classes ? ","
                                         : "],[",
                scores->confusion[cell]);
    fputs(scores->confusion ? "]]}" : "]}", stream);
    return TLY_OK;
}
