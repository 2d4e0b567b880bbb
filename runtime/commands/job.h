// The commands, and the steps that those on a model have in common: open, estimate, start, close.
#pragma once

#include "budget/estimate.h"
#include "tasks/scores.h"
#include "workload/runner.h"

// One run of a command. It is given a workload that has not been opened, and the host.
struct job {
    struct workload work;
    struct host host;

    struct footprint footprint; // of the estimate that it started with
    tly_session *session;
    struct runner runner;
    struct data_name own_trace;   // this rank's
    char earlier_trace[PATH_MAX]; // where the file of that name waits until the run is accepted
    bool forbids_huge_pages;

    // These are kept after job_close, since one command may open the job several times.
    struct features features;
    struct prediction_table table;
};

// Opens the model and the data, which is `synthetic` if none is given, and checks the outputs.
tly_status job_open(struct job *job);
// The model alone, and a session that holds its weights.
tly_status job_open_without_data(struct job *job);
struct scenario job_scenario(const struct job *job);
// Estimates or refuses; then checks the data, loads the weights and opens the runner.
tly_status job_start(struct job *job);
// Call it once nothing more can refuse the run. Until then, no earlier output has changed.
tly_status job_accept(struct job *job);
tly_status job_open_runner(struct job *job); // again, after it was closed
// Sets the error for an estimate that does not fit, and puts the refusal in the trace. Afterwards
// the job's session has the estimate's plan.
tly_status job_refuse(struct job *job, struct estimate *estimate);
tly_status job_close_session(struct job *job); // which finishes its trace
// Returns `status`, or if that is TLY_OK, the status of finishing the trace.
tly_status job_close(struct job *job, tly_status status);

// The caller closes the job.
tly_status run_plan(struct job *job);
tly_status run_train(struct job *job);
tly_status run_eval(struct job *job);
tly_status run_predict(struct job *job);
tly_status run_report(struct job *job);
tly_status run_convert(struct job *job);

// profile.c: --profile, which shows where a training step's time goes.
// GFLOP/s on one core. It needs memory of its own, so call it before the arena is mapped.
tly_status profile_measure_sgemm(double *gigaflops);
tly_status profile_print(const tly_session *session, double sgemm_gigaflops, FILE *stream);
