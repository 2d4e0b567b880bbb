// Each [memory] event gives the device's total, which includes blocks that the profile never shows
// being allocated. One stand-in tensor a device makes up that difference, so that the events add up
// to the profiler's own totals.
#include <sys/queue.h>

#include "trace/read/pytorch/profile.h"

enum { MOST_DEVICES = 256 };

struct profile_block {
    int64_t bytes, id;
    int64_t serial; // of its event
    struct size_class *size;
    LIST_ENTRY(profile_block) of_size;
};

struct size_class {
    LIST_HEAD(, profile_block) live; // the newest first
};

struct profile_device {
    struct torch_profile *profile;
    char name[32];
    struct queued_event now; // what the events of the current entry have in common
    int64_t bytes;           // with the stand-in's
    int64_t stand_in_id, stand_in_bytes;
    struct map live;  // blocks, by address
    struct map sizes; // size classes, by bytes
};

static struct profile_block *newest_of_size(const struct profile_device *device, int64_t bytes) {
    struct size_class *size = map_find(&device->sizes, INTEGER_KEY(bytes));
    return size ? LIST_FIRST(&size->live) : NULL;
}

static void emit(struct profile_device *device, enum event_kind kind, int64_t id, int64_t bytes,
                 int64_t offset) {
    struct queued_event *event = &device->now;
    event->kind = kind;
    event->id = id;
    event->bytes = bytes;
    event->offset = offset;
    event->stands_in = id && id == device->stand_in_id;
    int64_t added = kind == EVENT_ALLOC ? bytes : kind == EVENT_FREE ? -bytes : 0;
    if (__builtin_add_overflow(device->bytes, added, &device->bytes))
        input_reject(device->profile->input, "the sizes add up to more than 2^63 bytes");
    queue_add(device->profile, event);
}

static void allocate(struct profile_device *device, const struct profile_entry *entry) {
    struct torch_profile *profile = device->profile;
    int64_t id = ++profile->last_id;
    // A block without an address has a longer key, which no address can equal.
    int64_t key[] = {entry->address, id};
    struct map_key address = {key, entry->has_address ? sizeof *key : sizeof key};
    struct size_class *size =
        input_insert(profile->input, &device->sizes, INTEGER_KEY(entry->bytes), sizeof *size);
    struct profile_block *block =
        input_insert(profile->input, &device->live, address, sizeof *block);
    *block = (struct profile_block){entry->bytes, id, profile->end, .size = size};
    LIST_INSERT_HEAD(&size->live, block, of_size);
    emit(device, EVENT_ALLOC, id, entry->bytes, entry->address > 0 ? entry->address : -1);
}

static void release(struct profile_device *device, struct profile_block *block) {
    struct queued_event *made = queue_find(device->profile, block->serial);
    if (made) {
        made->is_freed = true;
        made->freed = device->now.during;
    }
    LIST_REMOVE(block, of_size);
    if (LIST_EMPTY(&block->size->live))
        map_remove(&device->sizes, block->size);
    emit(device, EVENT_FREE, block->id, block->bytes, -1);
    map_remove(&device->live, block);
}

// A total below the sum of the known blocks shows that the profiler missed a free. It is taken to
// be of a block whose size is the difference, or if there is none, of the newest.
static void reconcile(struct profile_device *device, int64_t total) {
    if (device->bytes == total)
        return;
    if (device->stand_in_bytes)
        emit(device, EVENT_FREE, device->stand_in_id, device->stand_in_bytes, -1);
    while (device->bytes > total) {
        struct profile_block *block = newest_of_size(device, device->bytes - total);
        release(device, block ? block : map_last(&device->live));
    }
    device->stand_in_bytes = total - device->bytes;
    if (!device->stand_in_bytes)
        return;
    device->stand_in_id = ++device->profile->last_id;
    emit(device, EVENT_ALLOC, device->stand_in_id, device->stand_in_bytes, -1);
}

static struct profile_device *device_of(struct torch_profile *profile,
                                        const struct profile_entry *entry) {
    static const char *const types[] = {
        // c10::DeviceType
        "cpu", "cuda", [6] = "hip", [9] = "xla", [12] = "xpu", "mps", [15] = "hpu", [19] = "mtia"};
    int type = entry->device_type, index = entry->device_index < 0 ? 0 : entry->device_index;
    struct profile_device *device = input_insert(
        profile->input, &profile->devices, INTEGER_KEY(type * 65536L + index), sizeof *device);
    if (device->profile)
        return device;
    if (profile->devices.count > MOST_DEVICES)
        input_reject(profile->input, "it has more than the limit of %d devices", MOST_DEVICES);
    device->profile = profile;
    if ((size_t)type < COUNT_OF(types) && types[type])
        snprintf(device->name, sizeof device->name, "%s:%d", types[type], index);
    else
        snprintf(device->name, sizeof device->name, "type%d:%d", type, index);
    return device;
}

void memory_replay(struct torch_profile *profile, const struct profile_entry *entry,
                   struct queued_event now) {
    struct profile_device *device = device_of(profile, entry);
    now.device = device->name;
    now.on_cpu = entry->device_type == 0;
    device->now = now;
    if (entry->kind == ENTRY_REFUSAL) {
        if (entry->total >= 0)
            reconcile(device, entry->total);
        emit(device, EVENT_REFUSED, 0, entry->bytes, -1);
        return;
    }
    // An allocation at a live address, too, shows that the profiler missed a free.
    struct profile_block *ended = entry->has_address
                                      ? map_find(&device->live, INTEGER_KEY(entry->address))
                                      : newest_of_size(device, -entry->bytes);
    if (entry->bytes && ended)
        release(device, ended);
    int64_t added = size_max(entry->bytes, 0);
    if (entry->total >= added)
        reconcile(device, entry->total - added);
    if (added)
        allocate(device, entry);
}

int64_t memory_in_use(const struct torch_profile *profile) {
    int64_t bytes = 0;
    for (struct profile_device *each = map_first(&profile->devices); each; each = map_next(each))
        bytes = size_add(bytes, each->bytes);
    return bytes;
}

void memory_free(struct torch_profile *profile) {
    for (struct profile_device *each = map_first(&profile->devices); each; each = map_next(each)) {
        map_free(&each->live);
        map_free(&each->sizes);
    }
    map_free(&profile->devices);
}
