// Each [memory] event gives the device's total, which includes blocks that the profile never shows
// being allocated. One stand-in tensor a device makes up that difference, so that the events add up
// to the profiler's own totals.
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "trace/read/pytorch/replay.h"

enum { MOST_DEVICES = 256 };

struct allocation {
    int64_t bytes, id;
    int64_t serial; // of its event
    struct size_class *size;
    LIST_ENTRY(allocation) of_size;
};

struct size_class {
    LIST_HEAD(, allocation) live; // the newest first
};

struct profile_device {
    char name[32];
    int64_t bytes; // with the stand-in's
    int64_t stand_in_id, stand_in_bytes;
    struct map live;  // allocations, by address
    struct map sizes; // size classes, by bytes
};

// What one entry works on.
struct change {
    struct memory *memory;
    struct backlog *backlog;
    struct profile_device *device;
    struct pending now;
};

static struct allocation *newest_of_size(const struct profile_device *device, int64_t bytes) {
    struct size_class *size = map_find(&device->sizes, INTEGER_KEY(bytes));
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

static bool allocate(struct change *change, const struct profile_entry *entry) {
    struct profile_device *device = change->device;
    int64_t id = ++change->memory->last_id;
    // A block without an address has a longer key, which no address can equal.
    int64_t key[] = {entry->address, id};
    struct map_key address = {key, entry->has_address ? sizeof *key : sizeof key};
    struct size_class *size =
        map_insert(&device->sizes, INTEGER_KEY(entry->bytes), sizeof *size, NULL);
    struct allocation *block =
        size ? map_insert(&device->live, address, sizeof *block, NULL) : NULL;
    if (!block)
        return input_out_of_memory(change->backlog->profile->input);
    *block = (struct allocation){entry->bytes, id, change->backlog->end, .size = size};
    LIST_INSERT_HEAD(&size->live, block, of_size);
    return emit(change, EVENT_ALLOC, id, entry->bytes, entry->address > 0 ? entry->address : -1);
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
    LIST_REMOVE(block, of_size);
    if (LIST_EMPTY(&block->size->live))
        map_remove(&change->device->sizes, block->size);
    bool emitted = emit(change, EVENT_FREE, block->id, block->bytes, -1);
    map_remove(&change->device->live, block);
    return emitted;
}

// A total below what is itemised shows that the profiler missed frees: of a block of just that
// size if there is one, else of the newest.
static bool reconcile(struct change *change, int64_t total) {
    struct profile_device *device = change->device;
    if (device->bytes == total)
        return true;
    if (device->stand_in_bytes &&
        !emit(change, EVENT_FREE, device->stand_in_id, device->stand_in_bytes, -1))
        return false;
    while (device->bytes > total) {
        struct allocation *block = newest_of_size(device, device->bytes - total);
        if (!release(change, block ? block : map_last(&device->live)))
            return false;
    }
    device->stand_in_bytes = total - device->bytes;
    if (!device->stand_in_bytes)
        return true;
    device->stand_in_id = ++change->memory->last_id;
    return emit(change, EVENT_ALLOC, device->stand_in_id, device->stand_in_bytes, -1);
}

static struct profile_device *device_of(struct memory *memory, const struct profile_entry *entry,
                                        struct input *input) {
    static const char *const types[] = {
        // c10::DeviceType
        "cpu", "cuda", [6] = "hip", [9] = "xla", [12] = "xpu", "mps", [15] = "hpu", [19] = "mtia"};
    int type = entry->device_type, index = entry->device_index < 0 ? 0 : entry->device_index;
    bool added;
    struct profile_device *device = map_insert(
        &memory->devices, INTEGER_KEY((int64_t)type * 65536 + index), sizeof *device, &added);
    if (!device) {
        input_out_of_memory(input);
        return NULL;
    }
    if (!added)
        return device;
    if (memory->devices.count > MOST_DEVICES) {
        input_reject(input, "it has more than the limit of %d devices", MOST_DEVICES);
        return NULL;
    }
    if ((size_t)type < COUNT_OF(types) && types[type])
        snprintf(device->name, sizeof device->name, "%s:%d", types[type], index);
    else
        snprintf(device->name, sizeof device->name, "type%d:%d", type, index);
    return device;
}

bool memory_replay(struct memory *memory, struct backlog *backlog,
                   const struct profile_entry *entry, const struct pending *now) {
    struct profile_device *device = device_of(memory, entry, backlog->profile->input);
    if (!device)
        return false;
    struct change change = {memory, backlog, device, *now};
    change.now.device = device->name;
    change.now.on_cpu = entry->device_type == 0;
    if (entry->kind == ENTRY_REFUSAL)
        return (entry->total < 0 || reconcile(&change, entry->total)) &&
               emit(&change, EVENT_REFUSED, 0, entry->bytes, -1);
    // An allocation at a live address, too, shows that the profiler missed a free.
    struct allocation *ended = entry->has_address
                                   ? map_find(&device->live, INTEGER_KEY(entry->address))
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
    for (struct profile_device *device = map_first(&memory->devices); device;
         device = map_next(device))
        bytes = size_add(bytes, device->bytes);
    return bytes;
}

void memory_free(struct memory *memory) {
    for (struct profile_device *device = map_first(&memory->devices); device;
         device = map_next(device)) {
        map_free(&device->live);
        map_free(&device->sizes);
    }
    map_free(&memory->devices);
}
