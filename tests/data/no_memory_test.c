// Fails the Nth allocation, for every N, from opening each kind of data to reading a batch.
// Leaks are for the sanitizer's build to find.
#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "data/loader.h"
#include "tests/data/datasets.h"

static atomic_int countdown = -1;

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define FAILING(name, parameters, arguments, failure)                                  \
    void *__real_##name parameters;                                                    \
    void *__wrap_##name parameters {                                                   \
        return countdown-- == 0 ? (errno = ENOMEM, failure) : __real_##name arguments; \
    }
FAILING(malloc, (size_t size), (size), NULL)
FAILING(calloc, (size_t count, size_t size), (count, size), NULL)
FAILING(realloc, (void *block, size_t size), (block, size), NULL)
FAILING(mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
        (at, size, access, flags, file, offset), MAP_FAILED)
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static tly_status read_a_row(const struct dataset_request *request) {
    struct dataset *dataset = NULL;
    struct loader *loader = NULL;
    tly_status status = dataset_open(request, &dataset);
    if (status == TLY_OK)
        status = dataset_prepare(dataset, TOO_LARGE, 2);
    struct loader_request loading = {{{.dataset = dataset, .batch = 2}}, 1, .threads = 2};
    if (status == TLY_OK)
        status = loader_open(&loading, TOO_LARGE, &loader);
    if (status == TLY_OK) {
        uint8_t row[2 * 2 * 3];
        loader_begin(loader, 0, 0);
        status = loader_read(loader, PART_IMAGE, 0, (struct span){0, 2}, row);
    }
    loader_close(loader);
    dataset_close(dataset);
    return status;
}

static void every_failure_is_a_status(void **state) {
    (void)state;
    static const uint8_t record[1 + 3 * 32 * 32];
    scratch_shade("folder/a/bag/1.png", 1);
    scratch_shade("folder/b/bag/1.png", 2);
    scratch_shade("pairs/images/1.png", 1);
    scratch_shade("pairs/masks/1.png", 2);
    scratch_bytes("labels", "\0\0\10\1\0\0\0\1\0", 9);
    const struct dataset_request requests[] = {
        {.path = scratch_path("folder"), .bags = true},
        {.path = scratch_text("folder/table.csv", "file,label\na/bag/1,x\nb/bag/1,y\n")},
        {.path = scratch_path("pairs"), .labels = {LABEL_MASK, .mask_size = {2, 2}, .ignored = -1}},
        {.path = scratch_path("folder"), .bags = true, .resize = INPUT_TILES},
        {.path = scratch_bytes("images", "\0\0\10\3\0\0\0\1\0\0\0\1\0\0\0\1", 17)},
        {.path = scratch_bytes("batch.bin", record, sizeof record)},
        {.path = "tests/data/fixtures/bags.safetensors", .bags = true},
    };
    for (size_t index = 0; index < COUNT_OF(requests); index++) {
        struct dataset_request request = requests[index];
        request.shape = (struct shape){2, 2, 3};
        int allowed = 0;
        for (bool failed = true; failed; allowed++) {
            countdown = allowed;
            tly_status status = read_a_row(&request);
            failed = atomic_exchange(&countdown, -1) < 0;
            assert_status(status, failed ? TLY_NO_MEMORY : TLY_OK);
        }
        assert_true(allowed > 4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_failure_is_a_status)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
