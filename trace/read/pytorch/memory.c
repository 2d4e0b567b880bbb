// Each [memory] event gives the device's total, which includes blocks that the profile never shows
// being allocated. One stand-in tensor a device makes up that difference, so that the events add up
// to the profiler's own totals.
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "trace/read/pytorch/replay.h"

enum { MOST_DEVICES = 256 };

// Both begin with their key in a search tree.
struct allocation {
    int64_t address, bytes, id;
    int64_t serial; // of its event
    bool has_address;
    struct size *size;
    LIST_ENTRY(allocation) of_device, of_size;
};

struct size {
    int64_t bytes;
    LIST_HEAD(, allocation) live; // the newest first
};

struct device {
    struct device *next;
    int type, index;
    char name[32];
    int64_t bytes; // with the stand-in's
    int64_t stand_in_id, stand_in_bytes;
    void *addresses, *sizes;
    LIST_HEAD(, allocation) live; // the newest first
};

// What one entry works on.
struct change {
    struct memory *memory;
    struct backlog *backlog;
    struct device *device;
    struct pending now;
};

static int compare_keys(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return a < b ? -1 : a > b;
}

static void *find(void *const *tree, int64_t key) {
    void **node = tfind(&key, tree, compare_keys);
    return node ? *node : NULL;
}

static struct allocation *newest_of_size(const struct device *device, int64_t bytes) {
    struct size *size = find(&device->sizes, bytes);
    return size ? LIST_FIRST(&size->live) : NULL;
}

static bool emit(struct change *change, enum event_kind kind, int64_t id, int64_t bytes,
                 int64_t offset) {
    struct pending event = change->now;
    event.kind = kind;
    event.id = id;
    event.bytes = bytes;
    event.offset = offset;
    event.stands_in = id && id == change->device->stand_in_id;
    int64_t added = kind == EVENT_ALLOC ? bytes : kind == EVENT_FREE ? -bytes : 0;
    if (__builtin_add_overflow(change->device->bytes, added, &change->device->bytes))
        return input_reject(change->backlog->profile->input,
                            "the sizes add up to more than 2^63 bytes");
    return backlog_add(change->backlog, &event);
}

static struct size *size_of(struct device *device, int64_t bytes) {
    struct size *size = find(&device->sizes, bytes);
    if (size || !(size = malloc(sizeof *size)))
        return size;
    *size = (struct size){.bytes = bytes};
    if (tsearch(size, &device->sizes, compare_keys))
        return size;
    free(size);
    return NULL;
}

static bool allocate(struct change *change, const struct profile_entry *entry) {
    struct device *device = change->device;
    struct size *size = size_of(device, entry->bytes);
    struct allocation *block = size ? malloc(sizeof *block) : NULL;
    if (!block)
        return input_out_of_memory(change->backlog->profile->input);
    *block = (struct allocation){.address = entry->address,
                                 .bytes = entry->bytes,
                                 .id = ++change->memory->last_id,
                                 .serial = change->backlog->end,
                                 .has_address = entry->has_address,
                                 .size = size};
    LIST_INSERT_HEAD(&device->live, block, of_device);
    LIST_INSERT_HEAD(&size->live, block, of_size);
    if (block->has_address && !tsearch(block, &device->addresses, compare_keys))
        return input_out_of_memory(change->backlog->profile->input);
    return emit(change, EVENT_ALLOC, block->id, block->bytes,
                block->address > 0 ? block->address : -1);
}

// `block` may be NULL.
static bool release(struct change *change, struct allocation *block) {
    if (!block)
        return true;
    struct pending *made = backlog_find(change->backlog, block->serial);
    if (made) {
        made->is_freed = true;
        made->freed = change->now.place;
    }
    if (block->has_address)
        tdelete(block, &change->device->addresses, compare_keys);
    LIST_REMOVE(block, of_device);
    LIST_REMOVE(block, of_size);
    if (LIST_EMPTY(&block->size->live)) {
        tdelete(block->size, &change->device->sizes, compare_keys);
        free(block->size);
    }
    bool emitted = emit(change, EVENT_FREE, block->id, block->bytes, -1);
    free(block);
    return emitted;
}

// A total below what is itemised shows that the profiler missed frees: of a block of just that
// size if there is one, else of the newest.
static bool reconcile(struct change *change, int64_t total) {
    struct device *device = change->device;
    if (device->bytes == total)
        return true;
    if (device->stand_in_bytes &&
        !emit(change, EVENT_FREE, device->stand_in_id, device->stand_in_bytes, -1))
        return false;
    while (device->bytes > total) {
        struct allocation *block = newest_of_size(device, device->bytes - total);
        if (!release(change, block ? block : LIST_FIRST(&device->live)))
            return false;
    }
    device->stand_in_bytes = total - device->bytes;
    if (!device->stand_in_bytes)
        return true;
    device->stand_in_id = ++change->memory->last_id;
    return emit(change, EVENT_ALLOC, device->stand_in_id, device->stand_in_bytes, -1);
}

static struct device *device_of(struct memory *memory, const struct profile_entry *entry,
                                struct input *input) {
    static const char *const types[] = {
        // c10::DeviceType
        "cpu", "cuda", [6] = "hip", [9] = "xla", [12] = "xpu", "mps", [15] = "hpu", [19] = "mtia"};
    int type = entry->device_type, index = entry->device_index < 0 ? 0 : entry->device_index;
    int count = 0;
    for (struct device *device = memory->devices; device; device = device->next, count++)
        if (device->type == type && device->index == index)
            return device;
    struct device *device = count < MOST_DEVICES ? malloc(sizeof *device) : NULL;
    if (!device) {
        if (count < MOST_DEVICES)
            input_out_of_memory(input);
        else
            input_reject(input, "it has more than the limit of %d devices", MOST_DEVICES);
        return NULL;
    }
    *device = (struct device){.next = memory->devices, .type = type, .index = index};
    if ((size_t)type < LENGTH_OF(types) && types[type])
        snprintf(device->name, sizeof device->name, "%s:%d", types[type], index);
    else
        snprintf(device->name, sizeof device->name, "type%d:%d", type, index);
    return memory->devices = device;
}

bool memory_replay(struct memory *memory, struct backlog *backlog,
                   const struct profile_entry *entry, const struct pending *now) {
    struct device *device = device_of(memory, entry, backlog->profile->input);
    if (!device)
        return false;
    struct change change = {memory, backlog, device, *now};
    change.now.device = device->name;
    change.now.on_cpu = device->type == 0;
    if (entry->kind == ENTRY_REFUSAL)
        return (entry->total < 0 || reconcile(&change, entry->total)) &&
               emit(&change, EVENT_REFUSED, 0, entry->bytes, -1);
    // An allocation at a live address, too, shows that the profiler missed a free.
    struct allocation *ended = entry->has_address ? find(&device->addresses, entry->address)
                                                  : newest_of_size(device, -entry->bytes);
    if (entry->bytes && !release(&change, ended))
        return false;
    int64_t added = entry->bytes > 0 ? entry->bytes : 0;
    if (entry->total >= added && !reconcile(&change, entry->total - added))
        return false;
    return !added || allocate(&change, entry);
}

int64_t memory_in_use(const struct memory *memory) {
    int64_t bytes = 0;
    for (const struct device *device = memory->devices; device; device = device->next)
        if (__builtin_add_overflow(bytes, device->bytes, &bytes))
            return INT64_MAX;
    return bytes;
}

static void leave(void *block) {
    (void)block;
}

void memory_free(struct memory *memory) {
    for (struct device *device = memory->devices, *next; device; device = next) {
        for (struct allocation *block = LIST_FIRST(&device->live), *older; block; block = older) {
            older = LIST_NEXT(block, of_device);
            free(block);
        }
        tdestroy(device->addresses, leave);
        tdestroy(device->sizes, free);
        next = device->next;
        free(device);
    }
}
