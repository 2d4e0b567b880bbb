// A task is what a model is for: classes, yes or no, numbers, masks or boxes, any of the first
// three perhaps over bags. Its descriptor says what it feeds, how it scores, what it predicts, and
// how many bytes that takes. A function that is NULL has nothing to do.
#pragma once

#include "base/console.h"
#include "data/pictures/thumbnail.h"
#include "settings/settings.h"
#include "tasks/model.h"

struct scores;

// The state of one `predict` command.
struct predictions {
    const struct settings *settings;
    tly_session *session;
    struct example example; // the current one; its model and order are set from the start
    void *state;            // the task's
};

// An example that has just been scored, or else predicted. One of the last two is NULL.
struct judged_example {
    const struct example *example;
    const struct scores *scores;
    const struct predictions *predictions;
};

// Takes the cells of an example's row. A task names the same columns for every example.
struct cells {
    void (*put)(void *context, const char *column, const char *text);
    void *context;
    bool is_brief; // it wants no column for each class
};

enum { MOST_SCORE_COLUMNS = 3 };

// A figure for each class, and the key of their mean, which leaves out those that are NaN.
struct score_column {
    const char *key, *mean_key;
    double (*of)(const struct scores *scores, int64_t class_index);
};

struct task {
    // Refuses the layers and settings that do not go with it. It may choose other outputs.
    tly_status (*open)(struct model *model, const struct settings *settings);
    int64_t (*classes)(const struct model *model); // or outputs; each gets its own scores

    // ---- What it feeds
    struct wanted_labels (*labels)(const struct model *model);
    struct cover (*cover)(const struct model *model); // of a picture by windows; NULL: side by side
    // Without --resize: whether to read these pictures in windows instead of stretching them.
    bool (*wants_windows)(const struct model *model, const struct dataset *dataset);
    const char *names_file; // in the data's folder, or NULL
    // Tells the user what labels the data has, once all of it has been read.
    tly_status (*describe_labels)(const struct model *model, const struct dataset *dataset,
                                  const struct settings *settings, struct console *console);

    // ---- How it scores
    const char *headline;        // the figure that an epoch's line gives
    const char *item, *counted;  // the headings of a class's number, and of its count
    bool has_auc, has_confusion; // it fills in scores->ranking, and scores->confusion
    bool scores_alone;           // its scores cannot be summed, so each rank scores everything
    struct score_column columns[MOST_SCORE_COLUMNS];
    double (*accuracy)(const struct scores *scores);
    // How many would be right if the model always gave the commonest label.
    double (*correct_by_guessing)(const struct scores *scores);
    int64_t (*scoring_bytes)(const struct model *model, const struct order *order);
    tly_status (*begin_scores)(struct scores *scores); // NULL: scores->state gets those bytes
    pixel_listener *score_pixels; // if set, outputs come a line at a time, before score_example
    tly_status (*score_example)(struct scores *scores, const struct example *example);
    void (*finish_scores)(struct scores *scores);
    void (*free_scores)(struct scores *scores); // what scores->state points to

    // ---- What it predicts
    int64_t (*prediction_bytes)(const struct model *model, const struct order *order,
                                const struct settings *settings);
    // For --draw. It may read the pictures' headers.
    tly_status (*drawing_bytes)(const struct model *model, const struct dataset *dataset,
                                int64_t *bytes);
    tly_status (*begin_predictions)(struct predictions *predictions);
    pixel_listener *predict_pixels;
    // Adds the prediction for the current example to a result that has its "input".
    tly_status (*predict)(struct predictions *predictions, struct result *result);
    // Lines for people that follow the result as text.
    tly_status (*print_parts)(const struct predictions *predictions, FILE *stream);
    void (*free_predictions)(struct predictions *predictions); // what its state points to
    // The example's cells, for --predictions and the list of mistakes. NULL refuses that option.
    void (*tabulate)(struct judged_example judged, struct cells cells);
};

extern const struct task class_task, yes_no_task, number_task, mask_task, box_task, bag_task;

// Sets the model's input, outputs and tasks.
tly_status task_choose(struct model *model, const struct settings *settings);
// Whether an output shows what a loss reads, perhaps as probabilities or before a bag.
bool task_output_is_scored(const struct model *model, int output);
// Refuses a model that was extended below its `output` line, which then shows the old end.
tly_status task_check_output(const struct model *model);
// The bound on labels; 0 if the data decides the classes, or if labels are not classes.
int64_t task_label_classes(const struct model *model);
// A describe_labels for the tasks whose data may come in classes.
tly_status task_list_classes(const struct model *model, const struct dataset *dataset,
                             const struct settings *settings, struct console *console);
// The outermost task, which for a bag passes the prediction on to the labels' task.
static inline const struct task *task_for_predictions(const struct model *model) {
    return model->bag ? model->bag : model->task;
}

// ---- evidence.c

// For the descriptor of a task whose outputs are scores for the whole picture.
tly_status evidence_open(struct model *model, const struct settings *settings);
tly_status evidence_bytes(const struct model *model, const struct dataset *dataset, int64_t *bytes);
tly_status evidence_begin(struct predictions *predictions);
tly_status evidence_draw(struct predictions *predictions, int64_t output); // with --draw
void evidence_free(struct predictions *predictions);

// ---- picture_files.c

// FOLDER/NAME.png, for an example's name less its extension; for a detector, FOLDER/N-NAME.png.
struct data_name picture_file_path(const struct dataset *dataset, const char *folder,
                                   int64_t example);
// Makes the folders of --draw and --masks, and refuses pictures that would replace each other.
tly_status picture_folders_prepare(const struct dataset *dataset, const struct settings *settings);
const uint8_t *class_colour(int class_index); // red, green and blue

// For --draw: the current example's picture, with what `request` puts on it.
tly_status picture_draw(const struct predictions *predictions, struct thumbnail_request request);
tly_status picture_drawing_bytes(const struct model *model, const struct dataset *dataset,
                                 int64_t *bytes);
