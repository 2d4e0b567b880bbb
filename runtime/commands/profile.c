#include "commands/job.h"

#include <math.h>
#include <stdlib.h>

#include "base/display.h"
#include "base/error.h"
#include "base/machine.h"
#include "execution/session.h"
#include "kernels/blas.h"

// The instructions that do the same for one layer in one phase, summed; times are per step.
struct timing {
    const struct instruction *instruction;
    double seconds, flops;
};

tly_status profile_measure_sgemm(double *gigaflops) {
    if (machine_commit_left() < BLAS_MAPPED_BYTES_PER_THREAD || !blas_can_map(1))
        return FAIL(
            TLY_NO_MEMORY,
            "--profile times OpenBLAS, for which `ulimit -v` or strict overcommit leaves no room");
    float *scratch = malloc(BLAS_MEASURE_FLOATS * sizeof *scratch);
    if (!scratch)
        return OUT_OF_MEMORY();
    *gigaflops = blas_measure_gigaflops(scratch);
    free(scratch);
    return TLY_OK;
}

static bool same_line(const struct instruction *first, const struct instruction *second) {
    return first->block == second->block && first->phase == second->phase &&
           instruction_action(first) == instruction_action(second);
}

static int slowest_first(const void *first, const void *second) {
    double one = ((const struct timing *)first)->seconds,
           other = ((const struct timing *)second)->seconds;
    return (one < other) - (one > other);
}

static const struct layout layout[] = {
    {"layer\tphase\toperation\tms a step\tshare\tGFLOP/s", .align = "lllr"},
    {"{layer}\t{phase}\t{operation}\t{ms:3}\t{ms/step_ms}\t[{gigaflops:1}]", .each = "rows"},
    {.text = "FLOPs are counted as for direct convolution. OpenBLAS's sgemm reaches {sgemm:1} "
             "GFLOP/s\non one core here, which makes {sgemm_in_all:1} for {threads} "
             "thread{threads:s}.\n"},
    {0},
};

static json_t *row_json(const char *layer, const char *phase, const char *operation,
                        struct timing timing) {
    double speed = timing.flops > 0 ? timing.flops / timing.seconds / 1e9 : NAN;
    return json_pack("{so ss ss sf so}", "layer", json_name(layer), "phase", phase, "operation",
                     operation, "ms", timing.seconds * 1e3, "gigaflops", json_figure(speed));
}

static struct short_text layers_of(const struct block *block) {
    struct short_text result;
    int length = snprintf(result.text, sizeof result.text, "%s", block->node.name);
    for (int index = 1; index < block->fusion.layer_count && length < (int)sizeof result.text;
         index++)
        length += snprintf(result.text + length, sizeof result.text - (size_t)length, "+%s",
                           block->fusion.layers[index]);
    return result;
}

// Fills `lines` and `phases`, whose last entry is the whole step. Returns the count of lines.
static size_t gather(struct step_times profile, struct timing *lines, struct timing *phases) {
    const struct plan *plan = profile.plan;
    double subdivisions = (double)plan->request.rows / (double)plan->subdivision_rows;
    size_t count = 0;
    for (int index = 0; index < plan->instruction_count; index++) {
        const struct instruction *instruction = &plan->instructions[index];
        size_t line = 0;
        while (line < count && !same_line(lines[line].instruction, instruction))
            line++;
        count += line == count;
        lines[line].instruction = instruction;
        struct timing *sums[] = {&lines[line], &phases[instruction->phase], &phases[PHASE_COUNT]};
        for (size_t sum = 0; sum < COUNT_OF(sums); sum++) {
            sums[sum]->seconds += (double)profile.nanoseconds[index] / 1e9 / (double)profile.runs;
            sums[sum]->flops += instruction->flops * (instruction->loop == NONE ? 1 : subdivisions);
        }
    }
    qsort(lines, count, sizeof *lines, slowest_first);
    return count;
}

tly_status profile_print(const tly_session *session, double sgemm_gigaflops, FILE *stream) {
    struct step_times profile = session_profile(session);
    if (!profile.plan || profile.runs == 0)
        return TLY_OK;
    struct timing phases[PHASE_COUNT + 1] = {0};
    struct timing *lines = calloc((size_t)profile.plan->instruction_count, sizeof *lines);
    if (!lines)
        return OUT_OF_MEMORY();
    size_t count = gather(profile, lines, phases);
    json_t *rows = json_array();
    for (const struct timing *line = lines; line < lines + count; line++)
        json_push(&rows, row_json(layers_of(&profile.plan->blocks[line->instruction->block]).text,
                                  phase_names[line->instruction->phase],
                                  instruction_action(line->instruction), *line));
    free(lines);
    for (int phase = 0; phase <= PHASE_COUNT; phase++)
        if (phases[phase].seconds > 0)
            json_push(&rows, row_json("all", phase < PHASE_COUNT ? phase_names[phase] : "all", "",
                                      phases[phase]));
    int threads = profile.plan->options.processor.threads;
    return render(stream,
                  json_pack("{so sf sf sf si}", "rows", rows, "step_ms",
                            phases[PHASE_COUNT].seconds * 1e3, "sgemm", sgemm_gigaflops,
                            "sgemm_in_all", sgemm_gigaflops * threads, "threads", threads),
                  layout);
}
