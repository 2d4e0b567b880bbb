// The profiler groups its events by kind, so all must be read before the first is replayed. Those
// that do not fit in memory are merge-sorted, with a temporary file for each sorted run.
#include "trace/read/pytorch/profile.h"

enum { MOST_HELD = 1 << 19 };

struct sorted_run {
    FILE *file;
    struct profile_entry next;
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

// The runs are kept in order of their next entries, the earliest last. Few overlap in time, so the
// last one seldom has far to move.
static void place_last_run(struct torch_profile *profile) {
    struct sorted_run *run = &profile->runs.items[profile->runs.count - 1], moved = *run;
    for (; run > profile->runs.items && compare_entries(&run[-1].next, &moved.next) < 0; run--)
        *run = run[-1];
    *run = moved;
}

static void write_run(struct torch_profile *profile) {
    struct input *input = profile->input;
    qsort(profile->held, profile->held_count, sizeof *profile->held, compare_entries);
    input_check_memory(input, ARRAY_RESERVE(&profile->runs, profile->runs.count + 1));
    FILE *file = input_open_scratch(input);
    profile->runs.items[profile->runs.count++] = (struct sorted_run){file, profile->held[0]};
    place_last_run(profile);
    fwrite(profile->held + 1, sizeof *profile->held, profile->held_count - 1, file);
    input_check_scratch(input, fseek(file, 0, SEEK_SET) == 0 && !ferror(file));
    profile->held_count = 0;
}

void sort_add(struct torch_profile *profile, const struct profile_entry *entry) {
    if (!profile->held) // only the pages that are used become resident
        input_check_memory(profile->input, (profile->held = malloc(MOST_HELD * sizeof *entry)));
    if (profile->held_count == MOST_HELD)
        write_run(profile);
    profile->held[profile->held_count++] = *entry;
}

void sort_finish(struct torch_profile *profile) {
    if (!profile->runs.count) {
        qsort(profile->held, profile->held_count, sizeof *profile->held, compare_entries);
        return;
    }
    write_run(profile);
    free(profile->held);
    profile->held = NULL;
}

bool sort_take(struct torch_profile *profile, struct profile_entry *entry) {
    if (!profile->runs.count) {
        if (profile->taken == profile->held_count)
            return false;
        *entry = profile->held[profile->taken++];
        return true;
    }
    struct sorted_run *run = &profile->runs.items[profile->runs.count - 1];
    *entry = run->next;
    if (fread_unlocked(&run->next, sizeof run->next, 1, run->file)) {
        place_last_run(profile);
        return true;
    }
    input_check_scratch(profile->input, !ferror(run->file));
    fclose(profile->runs.items[--profile->runs.count].file);
    return true;
}

void sort_free(struct torch_profile *profile) {
    for (size_t i = 0; i < profile->runs.count; i++)
        fclose(profile->runs.items[i].file);
    free(profile->runs.items);
    free(profile->held);
}
