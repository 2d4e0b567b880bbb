#include "job/overhead.h"

#include "base/machine.h"
#include "job/scores.h"
#include "job/stitching.h"
#include "job/turning.h"
#include "kernels/blas.h"

// Measured against VmHWM; tests/cli/resident_test.c holds them to it.
enum {
    PROGRAM_BYTES = 8704 * KIB,    // code, libraries, the trace writer, loading and saving
    RUNNING_BYTES = 1536 * KIB,    // of that, the least that is touched after main() begins
    THREAD_BYTES = 64 * KIB,       // a stack, as far as it is used
    LAYER_BYTES = 6 * KIB,         // a node, and its part of a checkpoint's header
    PLANNED_LAYER_BYTES = 4 * KIB, // its part of each plan
    SEARCH_SPARE_BYTES = MIB,      // of PROGRAM_BYTES, untouched until the search is over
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

struct host overhead_measure_host(void) {
    return (struct host){machine_resident_bytes(), machine_address_space_left(),
                         machine_memory_available(), machine_commit_left()};
}

// Where libraries are larger than those measured, the budget is still a promise.
static int64_t program_bytes(const struct job *job) {
    int64_t held = job->options.exclude_host ? 0 : job->host.resident_bytes;
    return size_max(PROGRAM_BYTES, round_up(held + RUNNING_BYTES, MIB / 2)) +
           (job->ranks->count > 1 ? RANK_BYTES + PEER_BYTES * size_max(job->options.neighbours, 1)
                                  : 0);
}

static int64_t large_header_bytes(const struct job *job) {
    int64_t allowed = HEADER_BYTES + (int64_t)LAYER_HEADER_BYTES * job->graph->node_count +
                      CLASS_BYTES / 4 * job->class_name_count;
    return PARSED_BYTES_PER_BYTE * size_max(job->header_bytes - allowed, 0);
}

int64_t overhead_bytes(const struct job *job, bool blas) {
    int64_t layer_bytes = LAYER_BYTES + PLANNED_LAYER_BYTES * job->loading.order_count;
    int64_t bytes =
        program_bytes(job) + layer_bytes * job->graph->node_count +
        CLASS_BYTES * job->class_name_count +
        session_threads(job->session) * (THREAD_BYTES + blas * BLAS_RESIDENT_BYTES_PER_THREAD);
    bytes = size_add(bytes + large_header_bytes(job), job_detector_bytes(job));
    for (int index = 0; index < MOST_ORDERS && job->datasets[index]; index++)
        bytes = size_add(bytes, job->datasets[index]->index_bytes);
    for (int index = 0; index < job->loading.order_count; index++)
        bytes = size_add(bytes, order_bytes(&job->loading.orders[index]));
    bytes = size_add(bytes, size_add(job->drawing_bytes, turning_bytes(job)));
    bytes = size_add(bytes, job->unlabelled ? stitching_bytes(job) : scores_bytes(job));
    return size_add(bytes, size_add(loader_bytes(&job->loading, 0), job_output_bytes(job)));
}

int64_t overhead_search_bytes(const struct job *job) {
    return size_max(SEARCH_BYTES_PER_LAYER * job->graph->node_count - SEARCH_SPARE_BYTES, 0);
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
static int64_t process_bytes(const struct job *job, int64_t search, int64_t arena, int64_t page) {
    arena = size_max(arena, job->graph->reading_bytes);
    return size_add(job->footprint.overhead_bytes, size_max(arena, size_max(search, page)));
}

struct demand overhead_demand(const struct job *job, const struct plan *plan, bool is_main_plan) {
    int64_t search = overhead_search_bytes(job), pools = session_pool_bytes(job->session, plan);
    int64_t page = is_main_plan && job->runs && job->options.report ? page_bytes(plan) : 0;
    int64_t as_planned = process_bytes(job, is_main_plan && plan->fitted ? search : 0,
                                       size_add(pools, plan->own_bytes), page);
    // A plan that fits its arena has no smaller one to offer, and a reserved pool does not shrink.
    if (plan->fits || pools > plan->arena_bytes)
        return (struct demand){as_planned, as_planned};
    return (struct demand){
        as_planned,
        size_min(as_planned, process_bytes(job, search, plan->smallest_arena_bytes, page))};
}

int64_t overhead_address_limit(const struct job *job, int64_t mappable, bool blas) {
    if (mappable == TOO_LARGE)
        return TOO_LARGE;
    int64_t threads = session_threads(job->session);
    int64_t never_resident = MAPPED_SPARE_BYTES +
                             (threads + job_threads(job)) * MAPPED_STACK_BYTES +
                             threads * blas * BLAS_MAPPED_BYTES_PER_THREAD;
    return size_max(mappable + program_bytes(job) - never_resident, 1);
}
