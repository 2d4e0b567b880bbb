#include "memory/pool.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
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

tly_status pool_resize(struct pool *pool, int64_t bytes, const struct processor *processor) {
    if (bytes == pool->bytes)
        return TLY_OK;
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

void pool_open_range(const struct pool *pool, int64_t offset, int64_t bytes, bool poison) {
    ASAN_UNPOISON_MEMORY_REGION(pool->base + offset, (size_t)bytes);
    if (poison)
        memset(pool->base + offset, 0xFF, (size_t)bytes);
}

void pool_close_range(const struct pool *pool, int64_t offset, int64_t bytes, bool poison) {
    pool_open_range(pool, offset, bytes, poison);
    ASAN_POISON_MEMORY_REGION(pool->base + offset, (size_t)bytes);
}
