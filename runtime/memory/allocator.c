#include <errno.h>
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory/allocator.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"

#if __has_include(<sanitizer/asan_interface.h>)
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

struct new_pages {
    volatile char *first;
    int64_t count, page_bytes;
};

static void touch_pages(void *context, int thread, int threads) {
    const struct new_pages *pages = context;
    struct span share = thread_share(pages->count, thread, threads);
    for (int64_t page = share.first; page < share.end; page++)
        pages->first[page * pages->page_bytes] = 0;
}

// The system takes about a second to clear two gigabytes, so the processor's threads share that.
static tly_status pool_resize(struct pool *pool, int64_t bytes, const struct processor *processor) {
    ASAN_UNPOISON_MEMORY_REGION(pool->base, (size_t)pool->bytes);
    char *base = NULL;
    if (bytes == 0)
        munmap(pool->base, (size_t)pool->bytes);
    else if (pool->base)
        base = mremap(pool->base, (size_t)pool->bytes, (size_t)bytes, MREMAP_MAYMOVE);
    else
        base =
            mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return FAIL(TLY_NO_MEMORY, "the system refused %lld bytes: %s", (long long)bytes,
                    strerror(errno));
    if (base && bytes > pool->bytes) {
        // Huge pages never reach past the mapping, so they cost nothing beyond it.
        madvise(base, (size_t)bytes, MADV_HUGEPAGE);
        int64_t page = sysconf(_SC_PAGESIZE), old = divide_up(pool->bytes, page);
        struct new_pages pages = {base + old * page, divide_up(bytes, page) - old, page};
        huge_pages_make_exception(true);
        if (processor_is_running(processor))
            processor_run(processor, touch_pages, &pages);
        else
            touch_pages(&pages, 0, 1);
        huge_pages_make_exception(false);
    }
    *pool = (struct pool){base, bytes};
    return TLY_OK;
}

static void count(struct byte_count *bytes, int64_t change) {
    bytes->in_use_bytes += change;
    bytes->peak_bytes = size_max(bytes->peak_bytes, bytes->in_use_bytes);
}

// AddressSanitizer is told which bytes belong to a tensor. With `poison` they are filled with NaNs.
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
    if (allocator->journal.dry_run)
        return;
    void *start = allocator_address(allocator, allocation);
    ASAN_UNPOISON_MEMORY_REGION(start, (size_t)allocation->bytes);
    if (allocator->poison)
        memset(start, 0xFF, (size_t)allocation->bytes);
    if (kind == EVENT_FREE)
        ASAN_POISON_MEMORY_REGION(start, (size_t)allocation->bytes);
}

void allocator_take(struct allocator *allocator, struct allocation *allocation,
                    struct event *event) {
    allocation->id = journal_new_id(&allocator->journal);
    allocator->allocations++;
    record(allocator, allocation, event, EVENT_ALLOC);
}

void allocator_release(struct allocator *allocator, struct allocation *allocation,
                       struct event *event) {
    allocator->frees++;
    record(allocator, allocation, event, EVENT_FREE);
    allocation->id = 0;
}

tly_status allocator_resize(struct allocator *allocator, int index, int64_t bytes, int64_t step,
                            const struct processor *processor) {
    struct device_memory *device = &allocator->devices[index];
    if (bytes == device->pool.bytes)
        return TLY_OK;
    if (!allocator->journal.dry_run)
        TRY(pool_resize(&device->pool, bytes, processor));
    device->pool.bytes = bytes;
    if (bytes > 0 && journal_is_active(&allocator->journal))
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
