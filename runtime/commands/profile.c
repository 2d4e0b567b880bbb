#include "commands/job.h"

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

static void add_times(struct table *table, const char *layer, const char *phase, const char *action,
                      struct timing line, double total_seconds) {
    char speed[32] = "";
    if (line.flops > 0 && line.seconds > 0)
        snprintf(speed, sizeof speed, "%.1f", line.flops / line.seconds / 1e9);
    table_row(table, "%s\t%s\t%s\t%.3f\t%.1f%%\t%s", layer, phase, action, line.seconds * 1e3,
              100 * line.seconds / total_seconds, speed);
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
    double total = phases[PHASE_COUNT].seconds;
    struct table table = {.alignment = "lllr"};
    table_row(&table, "layer\tphase\toperation\tms a step\tshare\tGFLOP/s");
    for (const struct timing *line = lines; line < lines + count; line++)
        add_times(&table, layers_of(&profile.plan->blocks[line->instruction->block]).text,
                  phase_names[line->instruction->phase], instruction_action(line->instruction),
                  *line, total);
    free(lines);
    table_row(&table, "%s", "");
    for (int phase = 0; phase <= PHASE_COUNT; phase++)
        if (phases[phase].seconds > 0)
            add_times(&table, "all", phase < PHASE_COUNT ? phase_names[phase] : "all", "",
                      phases[phase], total);
    TRY(table_print(&table, stream));
    int threads = profile.plan->options.processor.threads;
    fprintf(stream,
            "FLOPs are counted as for direct convolution. OpenBLAS's sgemm reaches %.1f GFLOP/s\n"
            "on one core here, which makes %.1f for %d thread%s.\n\n",
            sgemm_gigaflops, sgemm_gigaflops * threads, threads, plural(threads));
    return TLY_OK;
}
