// tensortally-mpi: `train` and `eval`, with each batch shared out among MPI's ranks. The library
// asks for nothing but sums.
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/display.h"
#include "base/error.h"
#include "base/machine.h"
#include "cli/command.h"

// MPI takes buffers as large as what it sums, so a large array goes in pieces.
enum { PIECE_BYTES = 512 * KIB };

static struct {
    int rank, ranks;
    int neighbours, threads; // ranks on this machine, and this one's share of its cores
    bool out_of_step;
    bool ended;  // some rank has, and so there are no more exchanges
    int culprit; // the first that failed
    tly_status status;
} world;

// MPI would spin, and take the core from a rank that it is waiting for.
static void reduce(void *values, int64_t count, MPI_Datatype type, MPI_Op operation) {
    enum { EAGER_NANOSECONDS = 20000000, NAP_NANOSECONDS = 100000 };
    MPI_Request request;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is what MPI_IN_PLACE is
    MPI_Iallreduce(MPI_IN_PLACE, values, (int)count, type, operation, MPI_COMM_WORLD, &request);
    int64_t began = machine_nanoseconds();
    for (int done = 0; MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE), !done;)
        if (machine_nanoseconds() - began < EAGER_NANOSECONDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// All ranks exchange their status before every sum and at the end, so none waits for ever for one
// that has failed. `count` is what this rank is about to sum, or -1.
static void agree_on_status(tly_status status, int64_t count) {
    enum { STATUSES = TLY_NO_MEMORY + 1 };
    if (world.ended)
        return;
    int64_t largest[] = {status ? (int64_t)(world.ranks - world.rank) * STATUSES + status : 0,
                         count, -count};
    reduce(largest, COUNT_OF(largest), MPI_INT64_T, MPI_MAX);
    if (largest[0]) {
        world.culprit = world.ranks - (int)(largest[0] / STATUSES);
        world.status = (tly_status)(largest[0] % STATUSES);
    } else if (largest[1] != -largest[2]) {
        world.status = TLY_FAILED, world.out_of_step = true;
    }
    world.ended = world.status != TLY_OK;
}

static tly_status sum(void *context, tly_type type, void *values, int64_t count) {
    (void)context;
    agree_on_status(TLY_OK, count);
    MPI_Datatype element = type == TLY_F64   ? MPI_DOUBLE
                           : type == TLY_F32 ? MPI_FLOAT
                                             : MPI_UINT32_T;
    int64_t bytes = type == TLY_F64 ? sizeof(double) : sizeof(float), piece = PIECE_BYTES / bytes;
    for (int64_t first = 0; !world.ended && first < count; first += piece)
        reduce((char *)values + first * bytes, size_min(piece, count - first), element, MPI_SUM);
    return world.status;
}

// A launcher may have given each rank cores of its own, or left them all to all.
static void share_cores(void) {
    MPI_Comm machine;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &world.neighbours);
    cpu_set_t own;
    CPU_ZERO(&own);
    sched_getaffinity(0, sizeof own, &own);
    int is_own[CPU_SETSIZE], users[CPU_SETSIZE], sharers = 1;
    for (size_t core = 0; core < CPU_SETSIZE; core++)
        is_own[core] = CPU_ISSET(core, &own) != 0;
    MPI_Allreduce(is_own, users, CPU_SETSIZE, MPI_INT, MPI_SUM, machine);
    for (size_t core = 0; core < CPU_SETSIZE; core++)
        sharers = (int)size_max(sharers, is_own[core] ? users[core] : 0);
    world.threads = (int)size_max(machine_cores() / sharers, 1);
    MPI_Comm_free(&machine);
}

static tly_status share_job(tly_job *job) {
    TRY(tly_job_set(job, "threads", text_of_integer(world.threads).text));
    TRY(tly_job_set(job, "neighbours", text_of_integer(world.neighbours).text));
    return tly_job_share(job, world.rank, world.ranks, sum, NULL);
}

static tly_status run(int argc, char **argv) {
    struct command train = train_command, eval = eval_command;
    train.prepare = eval.prepare = share_job;
    const struct command top = {
        .usage = "COMMAND MODEL [OPTIONS]",
        .summary = "Take the steps of tensortally, with each batch shared out among MPI's ranks.",
        .example = "mpirun -n 8 tensortally-mpi train resnet50.net --data pictures --batch 256",
        .subcommands = (const struct command *const[]){&train, &eval, NULL},
    };
    TRY(command_run(&top, "tensortally-mpi", argc, argv));
    return output_flush();
}

// Only rank 0 prints. Another rank's notes are held, in case it is the one that fails.
static FILE *hold_notes(int *errors) {
    FILE *notes = tmpfile();
    *errors = dup(STDERR_FILENO);
    if (freopen("/dev/null", "w", stdout))
        dup2(fileno(notes ? notes : stdout), STDERR_FILENO);
    return notes;
}

// Only the last few, since the rest are rank 0's too.
static void print_held_notes(FILE *notes, int errors) {
    char line[ERROR_MESSAGE_SIZE];
    dup2(errors, STDERR_FILENO);
    if (!notes)
        return;
    if (fseek(notes, -(long)sizeof line, SEEK_END) != 0 || !fgets(line, sizeof line, notes))
        rewind(notes);
    while (fgets(line, sizeof line, notes))
        fputs(line, stderr);
}

int main(int argc, char **argv) {
    command_prepare_process();
    int provided, errors = STDERR_FILENO;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.ranks);
    share_cores();
    FILE *notes = world.rank > 0 ? hold_notes(&errors) : NULL;

    agree_on_status(run(argc, argv), -1);
    fflush(stdout);
    if (world.status != TLY_OK && world.culprit == world.rank) {
        print_held_notes(notes, errors);
        print_note(stderr, "tensortally-mpi: rank %d: %s", world.rank,
                   world.out_of_step ? "the ranks are out of step: give all the same command"
                                     : tly_error());
    }
    if (notes)
        fclose(notes);
    MPI_Finalize();
    return (int)world.status;
}
