#include "budget/estimate.h"

#include "base/machine.h"
#include "execution/session.h"
#include "kernels/blas.h"
#include "tasks/scores.h"
#include "workload/runner.h"

// Measured against VmHWM; tests/cli/resident_test.c holds them to it.
enum {
    PROGRAM_BYTES = 8704 * KIB,    // code, libraries, the trace writer, loading and saving
    RUNNING_BYTES = 1536 * KIB,    // of that, the least that is touched after main() begins
    THREAD_BYTES = 64 * KIB,       // a stack, as far as it is used
    LAYER_BYTES = 6 * KIB,         // a node, and its part of a checkpoint's header
    PLANNED_LAYER_BYTES = 4 * KIB, // its part of each plan
    SEARCH_SPARE_BYTES = MIB,      // of PROGRAM_BYTES, untouched until the search is over
    FILE_NAME_BYTES = 160,         // in the set that keeps two pictures from getting one name
    CLASS_BYTES = 256,             // a name in a checkpoint's header, and its scores
    HEADER_BYTES = 32 * KIB,       // of a weight file's header, what the figures above allow for
    LAYER_HEADER_BYTES = KIB,      // and this for each node
    PARSED_BYTES_PER_BYTE = 16,    // of the rest: the text, Jansson's buffer and its values
    PAGE_BYTES_PER_OPERATION = 4 * KIB, // with its tensors, in the two steps that a page holds
    PAGE_ROUNDS = 3,                    // of a loop; the page only counts the others
    MOST_PAGE_BYTES = 30 * MIB,
    RANK_BYTES = 3 * MIB,   // what a library that sums over ranks takes once it is at work
    PEER_BYTES = 512 * KIB, // and for each rank on the same machine
    MAPPED_STACK_BYTES = MIB,
    MAPPED_SPARE_BYTES = 32 * MIB,
};

struct host host_measure(void) {
    return (struct host){machine_resident_bytes(), machine_address_space_left(),
                         machine_memory_available(), .commit_bytes = machine_commit_left()};
}

// If the libraries here are larger than those measured, the budget must still hold.
static int64_t program_bytes(const struct process *process) {
    const struct scenario *scenario = process->scenario;
    int64_t held = scenario->settings.exclude_host ? 0 : scenario->host.resident_bytes;
    int64_t bytes = size_max(PROGRAM_BYTES, round_up(held + RUNNING_BYTES, MIB / 2));
    if (scenario->host.ranks > 1)
        bytes += RANK_BYTES + PEER_BYTES * size_max(scenario->settings.neighbours, 1);
    return bytes;
}

static int64_t model_bytes(const struct model *model, int plan_count) {
    int64_t layers = model->graph->node_count;
    int64_t usual_header =
        HEADER_BYTES + LAYER_HEADER_BYTES * layers + CLASS_BYTES / 4 * model->class_name_count;
    return (LAYER_BYTES + PLANNED_LAYER_BYTES * plan_count) * layers +
           CLASS_BYTES * model->class_name_count +
           PARSED_BYTES_PER_BYTE * size_max(model->header_bytes - usual_header, 0);
}

struct loader_request overhead_loading(const struct data *data) {
    return data->loading.without_pictures ? features_loading(data) : data->loading;
}

static int64_t data_bytes(const struct process *process) {
    const struct data *data = &process->data;
    const struct loader_request *loading = &data->loading, largest = overhead_loading(data);
    int64_t bytes = size_add(data->drawing_bytes, loader_bytes(&largest, 0));
    bytes = size_add(bytes, data->history_bytes);
    if (loading->without_pictures)
        bytes += spill_resident_bytes(features_bytes(process->scenario->model, data));
    for (int index = 0; index < MOST_ORDERS && data->sets[index]; index++)
        bytes = size_add(bytes, data->sets[index]->index_bytes);
    for (int index = 0; index < loading->order_count; index++)
        bytes = size_add(bytes, order_bytes(&loading->orders[index]));
    return bytes;
}

static int64_t task_bytes(const struct model *model, const struct order *order,
                          const struct settings *settings) {
    if (!order)
        return 0;
    struct order pooled = order_without_split(order);
    if (settings->folds)
        return size_add(scores_bytes(model, order), scores_bytes(model, &pooled));
    if (settings->input_count == 0)
        return scores_bytes(model, order);
    int64_t names =
        settings->draw || settings->masks ? FILE_NAME_BYTES * order->dataset->examples : 0;
    if (!model->task->prediction_bytes)
        return names;
    return size_add(names, model->task->prediction_bytes(model, order, settings));
}

int64_t overhead_bytes(const struct process *process) {
    const struct model *model = process->scenario->model;
    const struct settings *settings = &process->scenario->settings;
    const struct loader_request *loading = &process->data.loading;
    int64_t thread_bytes = THREAD_BYTES + process->calls_blas * BLAS_RESIDENT_BYTES_PER_THREAD;
    const int64_t parts[] = {
        program_bytes(process),
        computing_threads(process->graph, &process->session) * thread_bytes,
        model_bytes(model, loading->order_count + loading->without_pictures),
        data_bytes(process),
        runner_bytes(&(struct runner){model, loading, .settings = settings}),
        task_bytes(model, inference_order(loading), settings),
    };
    int64_t bytes = 0;
    for (size_t index = 0; index < COUNT_OF(parts); index++)
        bytes = size_add(bytes, parts[index]);
    return bytes;
}

int64_t overhead_search_bytes(const tly_graph *graph) {
    return size_max(SEARCH_BYTES_PER_LAYER * graph->node_count - SEARCH_SPARE_BYTES, 0);
}

static int64_t page_bytes(const struct plan *plan) {
    int64_t operations = 0;
    for (int index = 0; index < plan->instruction_count; index++) {
        int loop = plan->instructions[index].loop;
        int64_t rounds = loop == NONE ? 1 : plan->subdivisions;
        if (loop > SUBDIVISIONS)
            rounds *=
                size_min(PAGE_ROUNDS, plan->loops[loop].bands * divide_up(plan->subdivision_rows,
                                                                          plan->loops[loop].rows));
        operations += rounds * plan->options.towers;
    }
    return size_min(size_multiply(operations, PAGE_BYTES_PER_OPERATION), MOST_PAGE_BYTES);
}

// The planner's search, and the reading of an ONNX file, end before the arena is made, and the page
// is written after it is gone. So
//
//     process = overhead + the largest of (search, reading, arena, page)
struct demand overhead_demand(const struct process *process, int64_t overhead,
                              const struct plan *plan, bool is_first_plan) {
    const struct scenario *scenario = process->scenario;
    int64_t search = overhead_search_bytes(plan->graph);
    int64_t pools = plan_pool_bytes(&process->session, plan);
    bool has_page = is_first_plan && scenario->host.runs_here && scenario->settings.report;
    int64_t others = size_max(plan->graph->reading_bytes, has_page ? page_bytes(plan) : 0);

    int64_t largest = size_max(size_add(pools, plan->own_bytes), others);
    int64_t as_planned =
        size_add(overhead, is_first_plan && plan->fitted ? size_max(largest, search) : largest);
    // A plan that fits its arena has no smaller one to offer, and a reserved pool does not shrink.
    if (plan->fits || pools > plan->arena_bytes)
        return (struct demand){as_planned, as_planned};
    int64_t least = size_max(plan->smallest_arena_bytes, size_max(others, search));
    return (struct demand){as_planned, size_min(as_planned, size_add(overhead, least))};
}

int64_t overhead_address_limit(const struct process *process, int64_t mappable) {
    if (mappable == TOO_LARGE)
        return TOO_LARGE;
    int64_t threads = computing_threads(process->graph, &process->session);
    int64_t loading_threads = settings_threads(&process->session);
    int64_t never_resident = MAPPED_SPARE_BYTES + (threads + loading_threads) * MAPPED_STACK_BYTES +
                             threads * process->calls_blas * BLAS_MAPPED_BYTES_PER_THREAD;
    return size_max(mappable + program_bytes(process) - never_resident, 1);
}
