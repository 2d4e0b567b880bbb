#include "memory/allocator.h"

#include "base/arithmetic.h"
#include "base/error.h"

static void count(struct tally *tally, int64_t change) {
    tally->in_use_bytes += change;
    tally->peak_bytes = size_max(tally->peak_bytes, tally->in_use_bytes);
}

static void record(struct allocator *allocator, const struct allocation *allocation,
                   struct event *event, enum event_kind kind) {
    int64_t change = kind == EVENT_ALLOC ? allocation->bytes : -allocation->bytes;
    count(&allocator->devices[allocation->device].tally, change);
    count(&allocator->total, change);
    event->kind = kind;
    event->tensor.id = allocation->id;
    event->tensor.device = device_names[allocation->device];
    event->tensor.offset = allocation->offset;
    event->tensor.bytes = allocation->bytes;
    journal_write(&allocator->journal, event);
}

void allocator_take(struct allocator *allocator, struct allocation *allocation,
                    struct event *event) {
    allocation->id = journal_new_id(&allocator->journal);
    allocator->allocations++;
    record(allocator, allocation, event, EVENT_ALLOC);
    if (!allocator->journal.rehearsing)
        pool_open_range(&allocator->devices[allocation->device].pool, allocation->offset,
                        allocation->bytes, allocator->poison);
}

void allocator_release(struct allocator *allocator, struct allocation *allocation,
                       struct event *event) {
    allocator->frees++;
    record(allocator, allocation, event, EVENT_FREE);
    allocation->id = 0;
    if (!allocator->journal.rehearsing)
        pool_close_range(&allocator->devices[allocation->device].pool, allocation->offset,
                         allocation->bytes, allocator->poison);
}

tly_status allocator_resize(struct allocator *allocator, int index, int64_t bytes, int64_t step,
                            const struct processor *processor) {
    struct device_memory *device = &allocator->devices[index];
    if (bytes == device->pool.bytes)
        return TLY_OK;
    if (!allocator->journal.rehearsing)
        TRY(pool_resize(&device->pool, bytes, processor));
    device->pool.bytes = bytes;
    if (bytes > 0 && journal_listens(&allocator->journal))
        journal_write(
            &allocator->journal,
            &(struct event){
                EVENT_POOL, .step = step, .phase = PHASE_SETUP,
                .usage = {device_names[index], .in_use_bytes = device->tally.in_use_bytes,
                          .reserved_bytes = bytes,
                          .resident_bytes = journal_resident_bytes(&allocator->journal)}});
    return TLY_OK;
}

int64_t allocator_reserved_bytes(const struct allocator *allocator) {
    int64_t bytes = 0;
    for (int device = 0; device < MOST_DEVICES; device++)
        bytes += allocator->devices[device].pool.bytes;
    return bytes;
}
