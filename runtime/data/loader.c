// A slow row is decoded into a slot, by a worker or by whoever needs it first, and copied from
// there. The first rows of a dataset have slots for good, in the cache: under shuffling no other
// choice would hit more often. Other rows get one on their step's shelf, while there is space.
// A row with no slot is read straight into the session's buffer, each time that it is asked for.
#include "data/loader.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum { MOST_WORKERS = 8, MOST_SHELF_BYTES = 128 << 20, STACK_BYTES = 1 << 20, SHELVES = 2 };

// ---- Dividing the reservation ----

struct layout {
    int64_t decoder_bytes, slot_bytes;
    int64_t workers, shelf_slots, cache_slots[MOST_ORDERS];
    int64_t bytes;
};

// Orders of one dataset share the cache of the first of them.
static int cache_owner(const struct loader_request *request, int order) {
    int owner = 0;
    while (request->orders[owner].dataset != request->orders[order].dataset)
        owner++;
    return owner;
}

static int64_t afford(struct layout *layout, int64_t allowed, int64_t wanted, int64_t each) {
    int64_t count = size_max(size_min(wanted, (allowed - layout->bytes) / each), 0);
    layout->bytes += count * each;
    return count;
}

static struct layout lay_out(const struct loader_request *request, int64_t allowed) {
    struct layout layout = {0};
    int64_t step_rows = 0;
    int64_t slow_rows = 0;
    for (int index = 0; index < request->order_count; index++) {
        const struct dataset *dataset = request->orders[index].dataset;
        layout.decoder_bytes = size_max(layout.decoder_bytes, dataset->decoder_bytes);
        if (!dataset->slow)
            continue;
        layout.slot_bytes = size_max(layout.slot_bytes, size_add(dataset->row_bytes, 1));
        step_rows = size_max(step_rows, order_largest_step(&request->orders[index]));
        slow_rows += dataset->rows;
    }
    layout.bytes = layout.decoder_bytes;
    if (layout.slot_bytes <= 0 || slow_rows < 2)
        return layout;

    int64_t worker_bytes = size_add(layout.decoder_bytes, READER_THREAD_BYTES);
    int64_t pair_bytes = size_multiply(SHELVES, layout.slot_bytes);
    layout.workers = afford(&layout, allowed, 1, size_add(worker_bytes, pair_bytes));
    if (layout.workers)
        layout.shelf_slots =
            1 + afford(&layout, allowed,
                       size_min(step_rows, MOST_SHELF_BYTES / layout.slot_bytes) - 1, pair_bytes);

    int64_t cache_slots = request->cache_bytes / layout.slot_bytes;
    for (int index = 0; index < request->order_count; index++) {
        const struct order *order = &request->orders[index];
        int64_t *slots = &layout.cache_slots[cache_owner(request, index)];
        if (!order->repeats || !order->dataset->slow || *slots)
            continue;
        *slots = afford(&layout, allowed, size_min(order->dataset->rows, cache_slots),
                        layout.slot_bytes);
        cache_slots -= *slots;
    }
    // The session's thread decodes too, when it would otherwise wait.
    int64_t workers = size_min(size_min(request->threads, slow_rows) - 1, MOST_WORKERS);
    if (layout.workers)
        layout.workers += afford(&layout, allowed, workers - 1, worker_bytes);
    return layout;
}

int64_t loader_bytes(const struct loader_request *request, int64_t allowed) {
    return lay_out(request, allowed).bytes;
}

// ---- Slots ----

enum state { EMPTY, FILLING, READY };

struct slot {
    uint8_t state;
    uint8_t row[];
};

struct shelf {
    int order;
    int64_t step;
    int64_t rows, next; // the workers go through the step's rows once
    int filling;
    uint8_t *slots;
};

struct worker {
    struct loader *loader;
    struct room room;
    pthread_t thread;
};

struct loader {
    struct loader_request request;
    struct layout layout;
    struct room reservation, own_room;
    uint8_t *caches[MOST_ORDERS];
    struct worker workers[MOST_WORKERS];
    int started;

    pthread_mutex_t reading; // over own_room: a session's devices may read at once
    pthread_mutex_t lock;    // over the slots' states and all below
    pthread_cond_t changed;
    struct shelf shelves[SHELVES], *current, *following;
    bool closing;
};

static struct slot *find_slot(const struct loader *loader, const struct shelf *shelf,
                              int64_t position, int64_t row) {
    const struct layout *layout = &loader->layout;
    int owner = cache_owner(&loader->request, shelf->order);
    if (row < layout->cache_slots[owner])
        return (struct slot *)(loader->caches[owner] + row * layout->slot_bytes);
    if (position < layout->shelf_slots && loader->request.orders[owner].dataset->slow)
        return (struct slot *)(shelf->slots + position * layout->slot_bytes);
    return NULL;
}

// Called with the lock, which it lets go of meanwhile. A failure leaves the slot empty, so the
// session's thread meets the same error when it gets there.
static tly_status fill_slot(struct loader *loader, struct shelf *shelf, struct slot *slot,
                            int64_t row, struct room room) {
    const struct dataset *dataset = loader->request.orders[shelf->order].dataset;
    slot->state = FILLING;
    shelf->filling++;
    pthread_mutex_unlock(&loader->lock);
    tly_status status = dataset_read_row(dataset, row, room, slot->row);
    pthread_mutex_lock(&loader->lock);
    slot->state = status == TLY_OK ? READY : EMPTY;
    shelf->filling--;
    pthread_cond_broadcast(&loader->changed);
    return status;
}

static bool fill_next(struct loader *loader, struct shelf *shelf, struct room room) {
    while (shelf->next < shelf->rows) {
        int64_t row = order_row(&loader->request.orders[shelf->order], shelf->step, shelf->next);
        struct slot *slot = find_slot(loader, shelf, shelf->next++, row);
        if (slot && slot->state == EMPTY) {
            fill_slot(loader, shelf, slot, row, room);
            return true;
        }
    }
    return false;
}

static void *work(void *context) {
    const struct worker *worker = context;
    struct loader *loader = worker->loader;
    pthread_mutex_lock(&loader->lock);
    while (!loader->closing)
        if (!fill_next(loader, loader->current, worker->room) &&
            !fill_next(loader, loader->following, worker->room))
            pthread_cond_wait(&loader->changed, &loader->lock);
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

// ---- Feeds ----

static tly_status read_row(struct loader *loader, int64_t position, void *values) {
    struct shelf *shelf = loader->current;
    const struct order *order = &loader->request.orders[shelf->order];
    int64_t row = order_row(order, shelf->step, position);
    struct slot *slot = find_slot(loader, shelf, position, row);
    if (!slot)
        return dataset_read_row(order->dataset, row, loader->own_room, values);

    tly_status status = TLY_OK;
    pthread_mutex_lock(&loader->lock);
    while (status == TLY_OK && slot->state != READY) {
        if (slot->state == EMPTY)
            status = fill_slot(loader, shelf, slot, row, loader->own_room);
        else if (!fill_next(loader, shelf, loader->own_room))
            pthread_cond_wait(&loader->changed, &loader->lock);
    }
    pthread_mutex_unlock(&loader->lock);
    if (status == TLY_OK)
        memcpy(values, slot->row, (size_t)order->dataset->row_bytes);
    return status;
}

static tly_status read_images(const void *context, int64_t first, int64_t count, void *rows) {
    struct loader *loader = (struct loader *)context;
    int64_t row_bytes = loader->request.orders[loader->current->order].dataset->row_bytes;
    tly_status status = TLY_OK;
    pthread_mutex_lock(&loader->reading);
    for (int64_t index = 0; status == TLY_OK && index < count; index++)
        status = read_row(loader, first + index, (uint8_t *)rows + index * row_bytes);
    pthread_mutex_unlock(&loader->reading);
    return status;
}

static tly_status read_labels(const void *context, int64_t first, int64_t count, void *rows) {
    const struct loader *loader = context;
    const struct order *order = &loader->request.orders[loader->current->order];
    const struct labeller *labeller = order->dataset->request.labeller;
    for (int64_t index = 0; index < count; index++)
        TRY(dataset_read_label(order->dataset,
                               order_example(order, loader->current->step, first + index),
                               labeller ? (void *)((float *)rows + index * labeller->count)
                                        : (int32_t *)rows + index));
    return TLY_OK;
}

static bool shelf_holds(const struct shelf *shelf, int order, int64_t step) {
    return shelf->order == order && shelf->step == step;
}

static void stock(struct loader *loader, struct shelf *shelf, int order, int64_t step) {
    if (shelf_holds(shelf, order, step))
        return;
    shelf->rows = 0;
    while (shelf->filling)
        pthread_cond_wait(&loader->changed, &loader->lock);
    *shelf = (struct shelf){.order = order, .step = step, .slots = shelf->slots};
    for (int64_t index = 0; index < loader->layout.shelf_slots; index++)
        ((struct slot *)(shelf->slots + index * loader->layout.slot_bytes))->state = EMPTY;
    if (loader->request.orders[order].dataset->slow)
        shelf->rows = order_step_rows(&loader->request.orders[order], step);
}

struct batch loader_batch(struct loader *loader, int index, int64_t step) {
    const struct order *order = &loader->request.orders[index];
    pthread_mutex_lock(&loader->lock);
    if (shelf_holds(loader->following, index, step)) {
        struct shelf *spent = loader->current;
        loader->current = loader->following;
        loader->following = spent;
    }
    stock(loader, loader->current, index, step);
    if (order->repeats || (step + 1) % order_steps(order) != 0)
        stock(loader, loader->following, index, step + 1);
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);

    const struct dataset_request *request = &order->dataset->request;
    return (struct batch){
        .images = {.type = order->dataset->type,
                   .rows = order_step_rows(order, step),
                   .data = loader,
                   .read = read_images},
        .labels = {.type = request->labeller ? TLY_F32 : TLY_I32,
                   .rows =
                       request->purpose == FOR_PREDICTION ? 0 : order_step_examples(order, step),
                   .data = loader,
                   .read = read_labels},
    };
}

// ---- Opening and closing ----

static uint8_t *cut(uint8_t **next, int64_t bytes) {
    *next += bytes;
    return *next - bytes;
}

// Decoders come first, as they alone need to be aligned.
static tly_status reserve(struct loader *loader) {
    const struct layout *layout = &loader->layout;
    TRY(room_reserve(layout->bytes - layout->workers * READER_THREAD_BYTES, &loader->reservation));
    uint8_t *next = loader->reservation.start;
    if (!next)
        return TLY_OK;
    loader->own_room = (struct room){cut(&next, layout->decoder_bytes), layout->decoder_bytes};
    for (int index = 0; index < layout->workers; index++)
        loader->workers[index] = (struct worker){
            .loader = loader, .room = {cut(&next, layout->decoder_bytes), layout->decoder_bytes}};
    for (int index = 0; index < SHELVES; index++)
        loader->shelves[index].slots = cut(&next, layout->shelf_slots * layout->slot_bytes);
    for (int index = 0; index < MOST_ORDERS; index++)
        loader->caches[index] = cut(&next, layout->cache_slots[index] * layout->slot_bytes);
    return TLY_OK;
}

// If the system has no more threads to give, the session's own does their work.
static void start_workers(struct loader *loader) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (; loader->started < loader->layout.workers; loader->started++) {
        struct worker *worker = &loader->workers[loader->started];
        if (pthread_create(&worker->thread, &attributes, work, worker) != 0)
            break;
    }
    pthread_attr_destroy(&attributes);
}

tly_status loader_open(const struct loader_request *request, int64_t allowed,
                       struct loader **loader) {
    *loader = NULL;
    struct loader *made = malloc(sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    *made = (struct loader){
        .request = *request,
        .layout = lay_out(request, allowed),
        .reading = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .shelves = {{.step = -1}, {.step = -1}},
        .current = &made->shelves[0],
        .following = &made->shelves[1],
    };
    tly_status status = reserve(made);
    if (status != TLY_OK) {
        free(made);
        return status;
    }
    start_workers(made);
    *loader = made;
    return TLY_OK;
}

void loader_close(struct loader *loader) {
    if (!loader)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->closing = true;
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
    for (int index = 0; index < loader->started; index++)
        pthread_join(loader->workers[index].thread, NULL);
    room_release(&loader->reservation);
    free(loader);
}
