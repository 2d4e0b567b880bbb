#include "trace/read/pytorch/entries.h"

enum { MOST_HELD = 1 << 19, RUN_BUFFER = 256 };

struct sorted_run {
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

static bool spill(struct entries *entries) {
    size_t count = entries->count;
    int64_t first = (int64_t)entries->runs.count * MOST_HELD;
    struct sorted_run *run = malloc(sizeof *run);
    if (!run || !ARRAY_PUSH(&entries->runs, run)) {
        free(run);
        return input_out_of_memory(entries->input);
    }
    *run = (struct sorted_run){.first = first, .end = first + (int64_t)count};
    qsort(entries->held, count, sizeof *entries->held, compare_entries);
    entries->count = 0;
    if (!entries->file && !(entries->file = input_open_scratch(entries->input)))
        return false;
    return fwrite(entries->held, sizeof *entries->held, count, entries->file) == count ||
           input_scratch_failed(entries->input);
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

static const struct profile_entry *head_of(const struct sorted_run *run) {
    return &run->buffer[run->next];
}

// Refills a run's buffer if need be, and moves the run to its place in the order. Few runs overlap
// in time, so it seldom moves far.
static bool reorder(struct entries *entries, size_t at) {
    struct sorted_run **runs = entries->runs.items, *run = runs[at];
    if (run->next == run->count) {
        run->next = 0;
        run->count = (size_t)size_min(run->end - run->first, RUN_BUFFER);
        if (fseeko(entries->file, run->first * (off_t)sizeof *run->buffer, SEEK_SET) != 0 ||
            fread(run->buffer, sizeof *run->buffer, run->count, entries->file) != run->count)
            return input_scratch_failed(entries->input);
        run->first += (int64_t)run->count;
    }
    for (; at + 1 < entries->runs.count && compare_entries(head_of(runs[at + 1]), head_of(run)) < 0;
         at++)
        runs[at] = runs[at + 1];
    runs[at] = run;
    return true;
}

bool entries_sort(struct entries *entries) {
    if (!entries->runs.count) {
        qsort(entries->held, entries->count, sizeof *entries->held, compare_entries);
        return true;
    }
    bool sorted = spill(entries);
    free(entries->held);
    entries->held = NULL;
    for (size_t at = entries->runs.count; sorted && at-- > 0;)
        sorted = reorder(entries, at);
    return sorted;
}

bool entries_take(struct entries *entries, struct profile_entry *entry) {
    if (entries->ended_runs == entries->runs.count) {
        if (entries->taken == entries->count)
            return false;
        *entry = entries->held[entries->taken++];
        return true;
    }
    struct sorted_run *run = entries->runs.items[entries->ended_runs];
    *entry = run->buffer[run->next++];
    if (run->next < run->count || run->first < run->end)
        return reorder(entries, entries->ended_runs);
    entries->ended_runs++;
    return true;
}

void entries_free(struct entries *entries) {
    if (entries->file)
        fclose(entries->file);
    for (size_t i = 0; i < entries->runs.count; i++)
        free(entries->runs.items[i]);
    free(entries->runs.items);
    free(entries->held);
}
