#include "trace/read/pytorch/entries.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_HELD = 1 << 19, RUN_BUFFER = 256 };

struct run {
    int64_t first, end; // what is still in the file, counted in entries
    size_t next, count;
    struct profile_entry buffer[RUN_BUFFER];
};

static int compare_entries(const void *left, const void *right) {
    const struct profile_entry *a = left, *b = right;
    if (a->ns != b->ns)
        return a->ns < b->ns ? -1 : 1;
    if ((a->kind >= ENTRY_MEMORY) != (b->kind >= ENTRY_MEMORY))
        return a->kind < b->kind ? -1 : 1;
    if (a->kind < ENTRY_MEMORY && a->duration_ns != b->duration_ns)
        return a->duration_ns > b->duration_ns ? -1 : 1;
    if (a->kind < ENTRY_MEMORY && a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return a->position < b->position ? -1 : a->position > b->position;
}

static const char *scratch_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static bool scratch_failed(struct entries *entries) {
    input_reject(entries->input, "a profile this large needs a scratch file in %.200s: %s",
                 scratch_folder(), strerror(errno));
    entries->input->status = TRACE_FAILED;
    return false;
}

static bool open_scratch(struct entries *entries) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tensortally-XXXXXX", scratch_folder());
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0)
        return false;
    unlink(path);
    entries->file = fdopen(descriptor, "w+b");
    if (!entries->file)
        close(descriptor);
    return entries->file;
}

static bool spill(struct entries *entries) {
    struct run **runs = realloc(entries->runs, (entries->run_count + 1) * sizeof *runs);
    if (runs)
        entries->runs = runs;
    struct run *run = runs ? calloc(1, sizeof *run) : NULL;
    if (!run)
        return input_out_of_memory(entries->input);
    size_t count = entries->count;
    run->first = (int64_t)entries->run_count * MOST_HELD;
    run->end = run->first + (int64_t)count;
    runs[entries->run_count++] = run;
    qsort(entries->held, count, sizeof *entries->held, compare_entries);
    entries->count = 0;
    return ((entries->file || open_scratch(entries)) &&
            fwrite(entries->held, sizeof *entries->held, count, entries->file) == count) ||
           scratch_failed(entries);
}

bool entries_add(struct entries *entries, const struct profile_entry *entry) {
    // Only the pages that are used become resident.
    if (!entries->held && !(entries->held = malloc(MOST_HELD * sizeof *entry)))
        return input_out_of_memory(entries->input);
    if (entries->count == MOST_HELD && !spill(entries))
        return false;
    entries->held[entries->count++] = *entry;
    return true;
}

static const struct profile_entry *head_of(const struct run *run) {
    return &run->buffer[run->next];
}

// Moves a run back to its place among those after it. Few overlap in time, so that is not far.
static bool settle(struct entries *entries, size_t at) {
    struct run **runs = entries->runs, *run = runs[at];
    if (run->next == run->count) {
        run->next = 0;
        run->count =
            run->end - run->first < RUN_BUFFER ? (size_t)(run->end - run->first) : RUN_BUFFER;
        if (fseeko(entries->file, run->first * (off_t)sizeof *run->buffer, SEEK_SET) != 0 ||
            fread(run->buffer, sizeof *run->buffer, run->count, entries->file) != run->count)
            return scratch_failed(entries);
        run->first += (int64_t)run->count;
    }
    for (; at + 1 < entries->run_count && compare_entries(head_of(runs[at + 1]), head_of(run)) < 0;
         at++)
        runs[at] = runs[at + 1];
    runs[at] = run;
    return true;
}

bool entries_sort(struct entries *entries) {
    if (!entries->run_count) {
        qsort(entries->held, entries->count, sizeof *entries->held, compare_entries);
        return true;
    }
    bool sorted = spill(entries);
    free(entries->held);
    entries->held = NULL;
    for (size_t at = entries->run_count; sorted && at-- > 0;)
        sorted = settle(entries, at);
    return sorted;
}

bool entries_take(struct entries *entries, struct profile_entry *entry) {
    if (entries->ended_runs == entries->run_count) {
        if (entries->taken == entries->count)
            return false;
        *entry = entries->held[entries->taken++];
        return true;
    }
    struct run *run = entries->runs[entries->ended_runs];
    *entry = run->buffer[run->next++];
    if (run->next < run->count || run->first < run->end)
        return settle(entries, entries->ended_runs);
    entries->ended_runs++;
    return true;
}

void entries_free(struct entries *entries) {
    if (entries->file)
        fclose(entries->file);
    for (size_t i = 0; i < entries->run_count; i++)
        free(entries->runs[i]);
    free(entries->runs);
    free(entries->held);
}
