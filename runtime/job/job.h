// A job is a model, its data and a session, planned together within the process's budget.
// It is opened, planned, started, run a step at a time, and closed.
#ifndef JOB_JOB_H
#define JOB_JOB_H

#include "data/loader.h"
#include "detection/detector.h"
#include "detection/labels.h"
#include "execution/session.h"
#include "job/model.h"
#include "job/news.h"
#include "job/options.h"
#include "job/ranks.h"
#include "ops/loss.h"

// What the whole process will hold, by prediction.
struct footprint {
    int64_t limit_bytes;       // the budget, or what the system allows
    const char *limit_name;    // which of those, for messages
    int64_t overhead_bytes;    // everything that is not in the arena, and cannot be done without
    int64_t arena_bytes;       // the largest over the job's plans
    int64_t tensor_peak_bytes; // likewise, and these three describe that peak
    int64_t peak_by_category[CATEGORY_COUNT];
    char peak_op[sizeof(struct tensor_name)];
    enum phase peak_phase;
    int64_t needed_bytes;   // the overhead, and the largest of arena, planner's search and page
    int64_t loader_bytes;   // the loader's reservation
    int64_t optional_bytes; // of that, prefetching and cache: what the limit left over
    int64_t process_peak_bytes, smallest_budget_bytes;
    bool fits, calls_blas;
};

// The process as a job finds it.
struct host {
    int64_t resident_bytes, address_space_bytes;
    int64_t available_bytes, commit_bytes;
};

struct job {
    struct news *news;
    FILE *results, *notes; // streams to the listener
    bool json;             // results are JSON, not text
    struct host host;
    struct ranks *ranks;
    const char *const *inputs; // of `predict`: several must all be pictures or folders of them
    int input_count;

    struct options options; // a copy: policy, budget and trace may change between plans
    tly_mode mode;          // and so may this
    bool unlabelled;        // `predict`
    bool runs;              // here and now, whereas a plan may be for another machine
    int64_t header_bytes;   // of the weights' file
    json_t *recalled;       // the options that this file supplied, which point into it
    tly_graph *graph;
    tly_node input;
    int turned_count;                    // layers after it, which turning.c stands in for
    tly_fetch outputs[MOST_OUTPUTS + 1]; // what inference fetches, then perhaps a bag's attention
    int output_count;
    bool has_attention, detects, bans_huge_pages;
    struct detector detector;
    struct detections *found; // room for one picture's

    // The first order is the data to work on. Training may have a second, to evaluate on.
    struct dataset *datasets[MOST_ORDERS];
    struct loader_request loading;
    enum label_kind label_kind;
    struct box_labels boxes;
    struct mask_classes *mask_classes; // from --mask-values or the weights; or NULL
    json_t *remembered;                // the metadata of the weights that inference uses
    int64_t unusable;                  // files that the user has been told of
    int64_t drawing_bytes;             // for a slide's thumbnail
    int64_t trial_rows;                // if set, the first order is planned for this many rows
    const char **class_names;
    int64_t class_name_count;
    json_t *stored_names; // the strings of `class_names`, if they came with the weights

    struct footprint footprint;
    tly_session *session;
    struct loader *loader;
    struct work_buffer output_buffer, jitter_buffer, turning_buffer;
    int64_t *bag_ends;
};

// ---- job.c

// Loads the model and applies the options to it, opening the data; `synthetic` if none is given.
tly_status job_open(struct job *job, tly_mode mode);
// The model, and a session that holds the weights.
tly_status job_open_without_data(struct job *job);
// Plans or refuses, then checks the data, loads the weights and starts the loader.
tly_status job_start(struct job *job);
// Closes the session alone, which finishes its trace.
tly_status job_close_session(struct job *job);
// Frees what job_open and job_start made. Returns `status`, or if that is TLY_OK, the status of
// finishing the trace.
tly_status job_close(struct job *job, tly_status status);

int job_threads(const struct job *job);
int64_t job_last_step(const struct job *job);

// ---- data.c

tly_status job_settle_classes(struct job *job, bool has_data);
tly_status job_open_data(struct job *job);
tly_status job_arrange_orders(struct job *job); // again, when the examples have changed

// ---- labels.c

// Finds what the loss is fed, and refuses options and layers that do not go with it.
tly_status job_choose_labels(struct job *job);
tly_status job_recall_labels(struct job *job); // that alone, of what the weights remember
struct wanted_labels job_wanted_labels(struct job *job);
int64_t job_model_classes(const struct job *job); // that the model tells apart, once known; else 0
bool job_has_loss(const struct job *job, enum loss_kind kind);
const struct node *job_output(const struct job *job); // the main one

// ---- cover.c

// How windows cover a picture; and for any mask, where the scores lie in it.
struct cover job_cover(const struct job *job);

// ---- names.c

tly_status job_read_names(struct job *job, const char *weights_path);
tly_status job_take_data_names(struct job *job, const struct dataset *dataset);
tly_status job_check_names(const struct job *job); // warns of those that seem not to fit
tly_status job_store_classes(const struct job *job, json_t *metadata); // names, and masks' values
const char *job_class_name(const struct job *job, int64_t index);      // or NULL

// ---- summary.c

tly_status job_check_data(struct job *job);

// ---- held_out.c

tly_status job_list_held_out(const struct job *job); // if --held-out asks for it

// ---- detector.c

// Refuses detector options for other models, and layers that would move a picture under its boxes.
tly_status job_check_detector(const struct job *job);
// What jittering pictures, and finding, scoring and drawing boxes may add to the process; 0 for
// other models.
int64_t job_detector_bytes(const struct job *job);

// ---- plan.c

tly_status job_open_session(struct job *job); // with the options' settings, and no plan
// Closes the job's session if it has one, opens another, plans the job in it and sets the
// footprint. It allocates no tensor and prints nothing. After TLY_NO_MEMORY, job_has_plan() says
// whether there are figures to show.
tly_status job_plan(struct job *job);
bool job_has_plan(const struct job *job);
bool job_outgrows_pool(const struct job *job); // it was refused, and no budget would help
// Says so if a limit that the user did not give has changed the plan.
void job_note_fitting(const struct job *job);

// ---- run.c

int64_t job_rows(const struct job *job, int order); // of its largest step
int64_t job_output_bytes(const struct job *job);
tly_status job_reserve_outputs(struct job *job);
tly_status job_plan_order(struct job *job, int order);
// Some scores along a line of a mask. Each pixel of each example is told once.
struct pixel_run {
    int64_t position, row; // of the example in its step, and of the row that the loader gives
    struct pair label;     // where it starts in that row's mask
    struct pair place;     // and in the example's: the whole picture, if windows cover it
    int64_t count;
    const float *scores;
};
struct pixel_listener {
    tly_status (*take)(void *context, struct pixel_run run);
    void *context;
};
// Steps count from 0. Inference leaves its results in job->outputs, averaged over any windows; but
// a mask's scores go to `pixels`, and are kept as well only if they will be printed.
tly_status job_train(struct job *job, int64_t step, double *loss);
tly_status job_infer(struct job *job, int order, int64_t step, struct pixel_listener pixels);

// ---- advice.c

// For a job that has been planned. It takes a second plan, if it seems worth it.
tly_status job_suggest_freezing(const struct job *job);

// ---- refusal.c

// The largest batch that fits the job's limit, or 0. It stops looking at LARGEST_BATCH.
tly_status job_largest_batch(const struct job *job, int64_t *batch);
// For a job that job_plan has just refused: gives the figures and returns TLY_NO_MEMORY. With
// `figures`, they are also added to that object. Unless `patient`, it looks for the largest batch
// with a few plans only: fewer, the larger the model.
tly_status job_refuse(struct job *job, bool patient, json_t *figures);

#endif
