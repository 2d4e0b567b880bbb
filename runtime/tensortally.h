/* tensortally: trains convolutional networks on a CPU and accounts for every byte.
 *
 * Build a graph, open a session on it, and run the session for the values that you want.
 * Arrays are row-major and channels-last: [rows][height][width][channels]. The caller owns every
 * array and string that it passes, and the library keeps none of them after the call returns.
 * The library never exits or aborts, and prints only if TENSORTALLY_LOG asks it to. One thread at
 * a time may use a session; a graph may serve sessions in several threads while nobody adds to it.
 * docs/api.md lists every key. */
#ifndef TENSORTALLY_H
#define TENSORTALLY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TLY_VERSION "0.2.0"
#define TLY_API __attribute__((visibility("default")))

/* The values are the command's exit statuses. */
typedef enum {
    TLY_OK = 0,
    TLY_FAILED = 1,   /* input or output failed, or the loss is not finite */
    TLY_INVALID = 2,  /* a wrong argument or a bad file */
    TLY_NO_MEMORY = 3 /* it does not fit */
} tly_status;

/* Why this thread's last failed call failed. Valid until the thread's next call. */
TLY_API const char *tly_error(void);
TLY_API const char *tly_version(void);
/* The "best" instruction set that runs here, "all" that do, or the "blas" core; else NULL. */
TLY_API const char *tly_kernels(const char *key);

/* ---- Graphs ---- */

typedef struct tly_graph tly_graph;

/* A handle, not a tensor: a graph's nodes are numbered from 0 in the order they were added. */
typedef int32_t tly_node;

TLY_API tly_status tly_graph_create(tly_graph **graph);
/* Reads a .net, an .onnx or a Darknet .cfg file. */
TLY_API tly_status tly_graph_load(const char *path, tly_graph **graph);
/* Close the graph's sessions first. NULL is allowed. */
TLY_API void tly_graph_free(tly_graph *graph);

/* Adds one line of the model format, such as ("conv", "32 size=5 pad=same") or ("batch", "64").
 * `attributes` and `node` may be NULL. A failure leaves the graph as it was. */
TLY_API tly_status tly_graph_add(tly_graph *graph, const char *kind, const char *attributes,
                                 tly_node *node);
TLY_API tly_status tly_graph_find(const tly_graph *graph, const char *name, tly_node *node);
/* Rises with every line added. */
TLY_API int64_t tly_graph_version(const tly_graph *graph);
TLY_API int32_t tly_graph_node_count(const tly_graph *graph);
/* A node's "name", "kind" or "device", owned by the graph; NULL for another key or node. */
TLY_API const char *tly_node_text(const tly_graph *graph, tly_node node, const char *key);
/* Height, width and channels of one row of the node's output. */
TLY_API tly_status tly_node_shape(const tly_graph *graph, tly_node node, int64_t shape[3]);

/* A loss of your own, for scores of `shape`: rows, height, width and channels. It sets `*loss` to
 * their mean loss, and unless `gradient` is NULL, fills that with its derivative by each score. */
typedef tly_status tly_loss(void *context, const int64_t shape[4], const float *scores,
                            const void *labels, float *loss, float *gradient);
/* Replaces the arithmetic of the graph's `loss` lines, which still say what the labels are. */
TLY_API tly_status tly_graph_set_loss(tly_graph *graph, tly_loss *loss, void *context);

/* ---- Sessions ---- */

typedef struct tly_session tly_session;

typedef enum { TLY_INFER = 0, TLY_TRAIN = 1 } tly_mode;
typedef enum { TLY_F32 = 0, TLY_U8 = 1, TLY_I32 = 2, TLY_F64 = 3 } tly_type;

/* Writes rows [first, first + count) of a feed. It may be asked for the same rows again. */
typedef tly_status tly_reader(const void *context, int64_t first, int64_t count, void *rows);

/* Images for an input node (TLY_U8 pixels, or TLY_F32 taken as they are), or labels for a loss
 * node (TLY_I32 classes), or TLY_F32 outputs for any other node, which is then not computed. With
 * `read`, `data` is its context and the rows are read on demand. */
typedef struct {
    tly_node node;
    tly_type type;
    int64_t rows;
    const void *data;
    tly_reader *read;
} tly_feed;

/* A place for a node's output: a row per image, or one row after a bag, or one value for a loss.
 * `part` is NULL; "attention" for the weight that a bag gave each image; or in training "grad" for
 * the output's gradient, and such as "weight.grad" for a weight's, in PyTorch's layout. */
typedef struct {
    tly_node node;
    float *data;
    const char *part;
} tly_fetch;

/* A session owns weights, optimizer state, plans and memory. Opening one allocates no tensor. */
TLY_API tly_status tly_session_open(const tly_graph *graph, tly_session **session);
/* Frees everything; the status is that of finishing the trace. NULL is allowed. */
TLY_API tly_status tly_session_close(tly_session *session);
/* Sets an option, such as ("budget", "512MiB") or ("trace", "run.jsonl"). */
TLY_API tly_status tly_session_set(tly_session *session, const char *key, const char *value);
/* Reads a figure, such as "planned_peak_bytes" or "tensor_peak_bytes". */
TLY_API tly_status tly_session_statistic(const tly_session *session, const char *key,
                                         int64_t *value);

/* Computes the fetches. TLY_TRAIN also takes one optimizer step on the losses that are fed. */
TLY_API tly_status tly_session_run(tly_session *session, tly_mode mode, const tly_feed *feeds,
                                   size_t feed_count, const tly_fetch *fetches, size_t fetch_count);
/* Plans that run without allocating a tensor or touching any `data`. TLY_NO_MEMORY says that it
 * would not fit; the planned statistics are set either way. */
TLY_API tly_status tly_session_plan(tly_session *session, tly_mode mode, const tly_feed *feeds,
                                    size_t feed_count, const tly_fetch *fetches,
                                    size_t fetch_count);

/* For a picture that is never whole in memory: lines [first, first + count) of one row. The context
 * is the feed's or the fetch's `data`. */
typedef tly_status tly_line_reader(const void *context, int64_t row, int64_t first, int64_t count,
                                   void *values);
typedef tly_status tly_line_writer(void *context, int64_t row, int64_t first, int64_t count,
                                   const float *values);

enum { TLY_MOST_FEEDS = 16, TLY_MOST_FETCHES = 64 };

/* The arguments of tly_session_run, and more. Leave what you do not use zero. */
typedef struct {
    tly_mode mode;
    const tly_feed *feeds;
    size_t feed_count;
    const tly_fetch *fetches;
    size_t fetch_count;
    /* By the index of the feed or fetch. A feed with one needs its `read` as well. */
    tly_line_reader *line_readers[TLY_MOST_FEEDS];
    tly_line_writer *line_writers[TLY_MOST_FETCHES];
    /* Several bags that share an update: the images of bag N end at row bag_ends[N]. The images'
     * `rows` are then the largest bag's, and the labels' are 1, though each bag has its own. */
    int64_t bags;
    const int64_t *bag_ends;
} tly_request;
TLY_API tly_status tly_session_run_request(tly_session *session, const tly_request *request);
TLY_API tly_status tly_session_plan_request(tly_session *session, const tly_request *request);

/* A weight, running statistic or optimizer slot, under its name in a checkpoint, such as
 * "conv1.weight", and in PyTorch's layout. `count` must be its number of values. */
TLY_API tly_status tly_session_read(tly_session *session, const char *name, float *values,
                                    int64_t count);
TLY_API tly_status tly_session_write(tly_session *session, const char *name, const float *values,
                                     int64_t count);
/* JSON for the "weights", the "ends" that a run feeds and fetches, the "metadata" to be saved, the
 * "shaping" options among that, or the last plan's "layers", "tensors" or "operations". It lasts
 * until the session's next description. */
TLY_API tly_status tly_session_describe(tly_session *session, const char *key, const char **json);

/* Weights from safetensors or Darknet's .weights. `options` is NULL or such as "resume=yes". */
TLY_API tly_status tly_session_load(tly_session *session, const char *path, const char *options);
/* Writes a checkpoint, or Darknet's format if the name ends in .weights, all or nothing. */
TLY_API tly_status tly_session_save(tly_session *session, const char *path);

/* ---- Jobs: what the command does, from a model and data to results (docs/jobs.md) ---- */

typedef struct tly_job tly_job;

typedef enum {
    TLY_RESULT,   /* what --json prints: an object a line, and a long line in pieces */
    TLY_PROGRESS, /* one JSON object, between steps */
    TLY_NOTE,     /* lines for people */
    TLY_WARNING
} tly_news;
/* `text` has no final NUL. Any status but TLY_OK for a result or progress fails the run. */
typedef tly_status tly_listener(void *context, tly_news kind, const char *text, size_t size);

typedef struct {
    const char *name, *value; /* what help calls the value, such as "FILE"; NULL for a flag */
    const char *help, *group, *fallback;
    const char *const *words; /* the values allowed, ending with NULL; or NULL */
    int letter, required;
} tly_option;

/* `command` is "plan", "train", "eval", "predict", "report", or such as "trace summary". */
TLY_API tly_status tly_job_create(const char *command, tly_job **job);
TLY_API void tly_job_free(tly_job *job); /* NULL is allowed */
/* Sets "model", or one of the command's options, such as ("data", "flowers"). */
TLY_API tly_status tly_job_set(tly_job *job, const char *key, const char *value);
/* Describes the job's options, from 0. Returns 0 past the last. */
TLY_API int tly_job_option(const tly_job *job, int index, tly_option *option);
/* The listener is called on the thread that runs the job. */
TLY_API void tly_job_listen(tly_job *job, tly_listener *listener, void *context);
/* `inputs` are what "predict" and the "trace" commands take as arguments. */
TLY_API tly_status tly_job_run(tly_job *job, const char *const *inputs, int input_count);
/* Ends the run after its step; training saves. For a listener, any thread or a signal handler. */
TLY_API void tly_job_stop(tly_job *job);
/* Replaces `count` values by their sums over all ranks, with the same bits on each. */
typedef tly_status tly_summer(void *context, tly_type type, void *values, int64_t count);
/* Makes a "train" or "eval" job one of `ranks` that share out each batch (docs/cluster.md). */
TLY_API tly_status tly_job_share(tly_job *job, int rank, int ranks, tly_summer *sum, void *context);
/* Makes a "train", "eval" or "predict" job start from a session's weights. Training leaves its last
 * whole step in the session, which then runs on a graph of its own (docs/jobs.md). */
TLY_API tly_status tly_job_borrow(tly_job *job, tly_session *session);
/* Instead of running: the model as the options shape it, and a session with their settings and
 * weights, to run on arrays. The caller closes the session and frees the graph. */
TLY_API tly_status tly_job_session(tly_job *job, tly_graph **graph, tly_session **session);

#ifdef __cplusplus
}
#endif

#endif
