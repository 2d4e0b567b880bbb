// tensortally trace: hands a job's options to a query, and prints the result.
#include "base/error.h"
#include "job/commands/commands.h"

tly_status run_trace(struct job *job, trace_query_function *run) {
    struct trace_query query = {job->options.query, job->inputs, job->options.report,
                                .notes = job->notes};
    tly_status status = run(&query);
    if (query.result)
        TRY(render(job->results, query.result, job->json ? NULL : query.layout));
    return status;
}
