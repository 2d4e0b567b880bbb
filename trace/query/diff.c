#include "trace/query/diff.h"

#include <stdlib.h>
#include <string.h>

bool sizes_add(struct sizes *sizes, const struct event *event) {
    if ((event->kind != EVENT_ALLOC && event->kind != EVENT_UNPAIRED_ALLOC) || sizes->overflowed)
        return true;
    struct total *size = totals_add(&sizes->names, event->tensor.name, 0);
    if (size && event->tensor.bytes > size->bytes)
        size->bytes = event->tensor.bytes;
    sizes->overflowed = sizes->names.count > MOST_SIZED_NAMES;
    return size;
}

static int64_t bytes_of(const struct totals *totals, const char *name) {
    const struct total *total = totals_find(totals, name);
    return total ? total->bytes : 0;
}

static int64_t magnitude(const struct change *change) {
    int64_t size = llabs(change->bytes[1] - change->bytes[0]);
    int64_t at_peak = llabs(change->at_peak_bytes[1] - change->at_peak_bytes[0]);
    return size > at_peak ? size : at_peak;
}

static int compare_changes(const void *left, const void *right) {
    const struct change *a = left, *b = right;
    if (magnitude(a) != magnitude(b))
        return magnitude(a) > magnitude(b) ? -1 : 1;
    return strcmp(a->name, b->name);
}

bool diff_compare(const struct summary *const summaries[2], const struct sizes sizes[2],
                  struct changes *changes) {
    bool sizes_known = !sizes[0].overflowed && !sizes[1].overflowed;
    const struct totals *names[2];
    for (int side = 0; side < 2; side++)
        names[side] = sizes_known ? &sizes[side].names : &summaries[side]->peak_by_name;
    *changes = (struct changes){
        .rows = calloc(names[0]->count + names[1]->count + 1, sizeof *changes->rows),
        .sizes_known = sizes_known,
        .peaks_known = summaries[0]->complete && summaries[1]->complete};
    if (!changes->rows)
        return false;
    for (int side = 0; side < 2; side++)
        for (size_t row = 0; row < names[side]->count; row++) {
            struct change change = {.name = names[side]->rows[row]->name};
            for (int i = 0; i < 2; i++) {
                change.bytes[i] = sizes_known ? bytes_of(names[i], change.name) : 0;
                if (changes->peaks_known)
                    change.at_peak_bytes[i] = bytes_of(&summaries[i]->peak_by_name, change.name);
            }
            if (magnitude(&change) && (side == 0 || !totals_find(names[0], change.name)))
                changes->rows[changes->count++] = change;
        }
    qsort(changes->rows, changes->count, sizeof *changes->rows, compare_changes);
    return true;
}
