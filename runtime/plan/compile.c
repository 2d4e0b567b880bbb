// Owns a compilation's memory, and runs the phases that no limit affects.
#include <stdlib.h>

#include "base/error.h"
#include "plan/compiler.h"

const char *const policy_names[] = {"keep-all", "last-use", "lean", NULL};

// Below this total, no sum of live bytes can overflow, so the phases need no more checks.
#define MOST_BYTES (INT64_C(1) << 60)

static tly_status too_large(const tly_graph *graph, const struct node *node) {
    return graph_blame(
        graph, node,
        FAIL(TLY_NO_MEMORY, "it does not fit: its tensors come to more than 2^60 bytes"));
}

static tly_status check_sizes(const struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    int64_t total = 0;
    for (int index = 0; index < plan->block_count; index++) {
        const struct node *node = block_node(plan, index);
        int64_t floats = size_add(size_multiply(shape_size(node->shape), plan->subdivision_rows),
                                  node_parameter_count(node, node->owner));
        // A value, its gradient and what goes with them; or a weight, its gradient and its slots.
        total = size_add(total, size_multiply(floats, 4 * sizeof(float)));
        if (total > MOST_BYTES)
            return too_large(plan->graph, node);
    }
    total = 0;
    for (tly_node handle = 0; plan->options.holds_all && handle < plan->graph->node_count;
         handle++) {
        const struct node *node = plan->graph->nodes[handle];
        total = size_add(total, size_multiply(node_parameter_count(node, handle), sizeof(float)));
        if (total > MOST_BYTES)
            return too_large(plan->graph, node);
    }
    return TLY_OK;
}

tly_status prepare(struct compiler *compiler, const struct plan_limits *limits) {
    struct plan *plan = compiler->plan;
    const tly_graph *graph = plan->graph;
    plan->subdivision_rows = plan->request.rows;
    if (graph->subdivisions > 1 && graph_first(graph, "bag"))
        return graph_blame(graph, graph_first(graph, "bag"),
                           FAIL(TLY_INVALID, "a bag cannot be cut into subdivisions"));
    if (graph->subdivisions > 1)
        plan->subdivision_rows =
            size_min(plan->subdivision_rows, graph->batch / graph->subdivisions);
    plan->subdivisions =
        size_max(plan->request.bags, divide_up(plan->request.rows, plan->subdivision_rows));
    compiler->chunkings[compiler->chunking_count++] = (struct chunking){plan->subdivision_rows, 1};

    TRY(prune(compiler));
    TRY(check_sizes(compiler));
    bool fuses = plan->options.policy == POLICY_LEAN && !plan->options.no_fusion;
    if (fuses)
        fuse(compiler);
    assign_devices(compiler);
    region_free(compiler->drafts);
    if (plan->options.bf16)
        choose_precisions(compiler);
    connect_reads(compiler, fuses);
    for (int small_workspaces = 0; small_workspaces < 2; small_workspaces++)
        compiler->methods[small_workspaces] =
            REGION_ARRAY(compiler->scratch, struct block_methods, plan->block_count);
    choose_methods(compiler, false);
    TRY(lower(compiler, limits));
    region_free(compiler->drafts);
    set_prices(compiler, false);
    for (int action = 0; action < compiler->action_count; action++)
        if (compiler->prices[false][0][action].workspace_bytes > MOST_BYTES / MOST_DEVICES)
            return too_large(plan->graph,
                             block_node(plan, compiler->actions[action].instruction.block));
    return TLY_OK;
}

// The plan and its region are one allocation.
struct compiled {
    struct plan plan;
    struct region region, scratch, drafts;
};

static tly_status run_guarded(struct compiled *compiled, compiler_job *job, void *context) {
    jmp_buf on_failure;
    if (setjmp(on_failure))
        return OUT_OF_MEMORY();
    compiled->region.on_failure = compiled->scratch.on_failure = compiled->drafts.on_failure =
        &on_failure;
    return job(&(struct compiler){.plan = &compiled->plan,
                                  .scratch = &compiled->scratch,
                                  &compiled->drafts},
               context);
}

tly_status with_compiler(const tly_graph *graph, const struct plan_options *options,
                         const struct plan_request *request, compiler_job *job, void *context,
                         struct plan **plan) {
    struct compiled *compiled = calloc(1, sizeof *compiled);
    if (!compiled)
        return OUT_OF_MEMORY();
    compiled->plan = (struct plan){&compiled->region, graph, *options, .request = *request};
    tly_status status = run_guarded(compiled, job, context);
    region_free(&compiled->scratch);
    region_free(&compiled->drafts);
    if (status == TLY_OK && plan)
        *plan = &compiled->plan;
    else
        plan_free(&compiled->plan);
    return status;
}

void plan_free(struct plan *plan) {
    if (plan)
        region_free(plan->region);
    free(plan);
}
