// A sum is all that ranks can do together, so each puts its figure in a place of its own.
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "job/job.h"

tly_status ranks_sum(void *context, tly_type type, void *values, int64_t count) {
    struct ranks *ranks = context;
    if (ranks->count == 1)
        return TLY_OK;
    ranks->bytes += count * element_types[type].bytes;
    ranks->exchanges++;
    tly_status status = ranks->sum(ranks->context, type, values, count);
    ranks->another_failed = status != TLY_OK;
    return status == TLY_OK ? TLY_OK : FAIL(status, "another rank has failed");
}

bool job_leads(const struct job *job) {
    return job->ranks->rank == 0;
}

static tly_status gather(const struct job *job, double own, double all[MOST_RANKS]) {
    memset(all, 0, MOST_RANKS * sizeof *all);
    all[job->ranks->rank] = own;
    return ranks_sum(job->ranks, TLY_F64, all, job->ranks->count);
}

static tly_status agree(const struct job *job, const char *what, uint64_t hash) {
    double all[MOST_RANKS];
    TRY(gather(job, (double)(random_mix(hash, 0) >> 11), all));
    for (int rank = 1; rank < job->ranks->count; rank++)
        if (all[rank] != all[0])
            return FAIL(TLY_INVALID, "ranks 0 and %d differ in %s", rank, what);
    return TLY_OK;
}

static tly_status settle(const struct job *job, int64_t (*choose)(int64_t, int64_t),
                         int64_t *figure) {
    double all[MOST_RANKS];
    TRY(gather(job, (double)*figure, all));
    *figure = size_of_double(all[0]);
    for (int rank = 1; rank < job->ranks->count; rank++)
        *figure = choose(*figure, size_of_double(all[rank]));
    return TLY_OK;
}

static tly_status agree_on_file(const struct job *job, const char *what, const char *path) {
    uint64_t checksum = 0;
    int descriptor = -1;
    int64_t size = 0;
    if (path) {
        TRY(file_open(path, &descriptor, &size));
        tly_status status = file_checksum(descriptor, path, 0, size, &checksum);
        close(descriptor);
        TRY(status);
    }
    return agree(job, what, checksum);
}

// run.jsonl.gz becomes run.3.jsonl.gz.
static void name_own_trace(struct job *job) {
    const char *path = job->options.trace, *end = strchr(path, '\0');
    end -= text_ends_with(path, ".gz") ? strlen(".gz") : 0;
    const char *dot = memrchr(basename(path), '.', (size_t)(end - basename(path)));
    end = dot ? dot : end;
    snprintf(job->ranks->trace, sizeof job->ranks->trace, "%.*s.%d%s", (int)(end - path), path,
             job->ranks->rank, end);
    job->options.trace = job->ranks->trace;
}

tly_status job_agree_on_model(struct job *job) {
    if (job->ranks->sum && job->options.trace && strncmp(job->options.trace, "/dev/", 5) != 0 &&
        strncmp(job->options.trace, "/proc/", 6) != 0)
        name_own_trace(job);
    if (job->ranks->count == 1)
        return TLY_OK;
    TRY(agree_on_file(job, "the model", job->graph->path));
    TRY(agree_on_file(job, "the weights that they start from", job_weights_path(job)));
    for (const struct job_option *each = job_options; each->uses; each++) {
        struct short_text room, name;
        if (!(each->uses & KEPT) || each->row.offset == offsetof(struct options, threads))
            continue;
        const char *text = option_text(&each->row, &job->options, &room);
        snprintf(name.text, sizeof name.text, "--%s", each->row.name);
        TRY(agree(job, name.text, random_mix_text(0, text ? text : "")));
    }
    if (job->mode == TLY_TRAIN && job->graph->subdivisions > 1)
        return FAIL(TLY_INVALID,
                    "%s: a batch in subdivisions cannot be shared among ranks; --batch N makes it "
                    "a true batch",
                    job->options.model);
    return TLY_OK;
}

// Each plans for the smallest of the machines, and so all make the same plan.
tly_status job_agree_on_machine(struct job *job) {
    if (job->ranks->count == 1)
        return TLY_OK;
    job->options.threads = job_threads(job);
    job->host.available_bytes /= size_max(job->options.neighbours, 1);
    TRY(settle(job, size_min, &job->options.threads));
    TRY(settle(job, size_min, &job->host.available_bytes));
    return settle(job, size_max, &job->host.resident_bytes);
}

tly_status job_agree_on_run(const struct job *job) {
    for (int index = 0; index < MOST_ORDERS; index++)
        TRY(agree(job,
                  index ? "the data to evaluate on"
                        : "the data: its fingerprint says that an image, a label or a file's name "
                          "is not the same",
                  job->datasets[index] ? job->datasets[index]->fingerprint : 0));
    TRY(agree(job, "the number of steps", (uint64_t)job_last_step(job)));
    const struct plan *plan = session_plan(job->session);
    TRY(agree(job, "their instruction sets; --kernels names one that all have",
              plan->options.processor.set));
    uint64_t hash = (uint64_t)plan->chunk_rows;
    for (int index = 0; index < plan->instruction_count; index++)
        hash = random_mix(random_mix(hash, plan->instructions[index].kind),
                          (uint64_t)plan->instructions[index].block);
    return agree(job, "the plan", hash);
}

tly_status job_end_step(const struct job *job, double *loss) {
    double figures[] = {*loss, job->news->stopped};
    TRY(ranks_sum(job->ranks, TLY_F64, figures, COUNT_OF(figures)));
    *loss = figures[0];
    job->ranks->stopped = figures[1] > 0;
    return TLY_OK;
}
