// A row that needs decoding is put into a slot, by a worker or by whoever needs it first, and
// copied from there. The first rows of a dataset keep their slots, which is the cache: under
// shuffling, no other choice would hit more often. Other rows get a slot in their step's queue,
// while there is space. A row without a slot is read straight into the session's buffer each time
// it is wanted. Random windows never repeat, so their cache holds open pictures instead.
#include "data/loader.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum { MOST_WORKERS = 8, MOST_QUEUE_BYTES = 128 << 20, STACK_BYTES = 1 << 20, QUEUES = 2 };
enum { MOST_OPEN_PICTURES = 256 }; // each holds a file or two open

// ---- Dividing the reservation ----

struct loader_memory {
    int64_t decoder_bytes, slot_bytes;
    int64_t workers, queue_slots, cache_slots[MOST_ORDERS], open_pictures[MOST_ORDERS];
    int64_t bytes;
};

// Orders of one dataset share the cache of the first of them.
static int cache_owner(const struct loader_request *request, int order) {
    int owner = 0;
    while (request->orders[owner].dataset != request->orders[order].dataset)
        owner++;
    return owner;
}

enum state { EMPTY, FILLING, READY };

// It is followed by a row, and by its mask if it has one.
struct slot {
    int32_t state;
};

struct open_picture {
    pthread_mutex_t lock;
    struct cursor cursor;
};

static int64_t part_offset(const struct dataset *dataset, int part) {
    int64_t mask_bytes = part > PART_MASK && dataset->masks.classes ? dataset->label_bytes : 0;
    return size_add(
        size_add(sizeof(struct slot), part ? round_up(dataset->row_bytes, sizeof(float)) : 0),
        mask_bytes);
}

static int64_t open_picture_bytes(const struct dataset *dataset) {
    return size_add(work_buffer_needed(sizeof(struct open_picture)), cursor_bytes(dataset));
}

static int64_t take_as_many(struct loader_memory *layout, int64_t allowed, int64_t wanted,
                            int64_t each) {
    int64_t count = size_max(size_min(wanted, (allowed - layout->bytes) / each), 0);
    layout->bytes += count * each;
    return count;
}

static struct loader_memory lay_out(const struct loader_request *request, int64_t allowed) {
    struct loader_memory layout = {0};
    int64_t step_rows = 0;
    int64_t slow_rows = 0;
    for (int index = 0; index < request->order_count; index++) {
        const struct dataset *dataset = request->orders[index].dataset;
        layout.decoder_bytes = size_max(layout.decoder_bytes, cursor_bytes(dataset));
        if (!dataset->slow)
            continue;
        layout.slot_bytes = size_max(layout.slot_bytes, part_offset(dataset, PART_COUNT));
        step_rows =
            size_max(step_rows, size_multiply(order_largest_step(&request->orders[index]),
                                              dataset->request.bags
                                                  ? order_most_examples(&request->orders[index])
                                                  : 1));
        slow_rows += dataset->rows;
    }
    layout.bytes = layout.decoder_bytes;
    if (layout.slot_bytes <= 0 || slow_rows < 2 || request->without_pictures)
        return layout;

    int64_t worker_bytes = size_add(layout.decoder_bytes, READER_THREAD_BYTES);
    int64_t pair_bytes = size_multiply(QUEUES, layout.slot_bytes);
    layout.workers = take_as_many(&layout, allowed, 1, size_add(worker_bytes, pair_bytes));
    if (layout.workers)
        layout.queue_slots =
            1 + take_as_many(&layout, allowed,
                             size_min(step_rows, MOST_QUEUE_BYTES / layout.slot_bytes) - 1,
                             pair_bytes);

    int64_t cache_end = size_min(allowed, size_add(layout.bytes, request->cache_bytes));
    for (int index = 0; index < request->order_count; index++) {
        const struct dataset *dataset = request->orders[index].dataset;
        bool windows = dataset->request.resize == INPUT_WINDOW;
        int64_t *kept =
            &(windows ? layout.open_pictures : layout.cache_slots)[cache_owner(request, index)];
        if (request->orders[index].repeats && dataset->slow && !*kept)
            *kept = windows ? take_as_many(&layout, cache_end,
                                           size_min(dataset->rows,
                                                    MOST_OPEN_PICTURES / request->order_count),
                                           open_picture_bytes(dataset))
                            : take_as_many(&layout, cache_end, dataset->rows, layout.slot_bytes);
    }
    // The session's thread decodes too, when it would otherwise wait.
    int64_t workers = size_min(size_min(request->threads, slow_rows) - 1, MOST_WORKERS);
    if (layout.workers)
        layout.workers += take_as_many(&layout, allowed, workers - 1, worker_bytes);
    return layout;
}

int64_t loader_bytes(const struct loader_request *request, int64_t allowed) {
    return lay_out(request, allowed).bytes;
}

// ---- Slots ----

struct queue {
    int order;
    int64_t step;
    int64_t rows, next; // the workers go through the step's rows once
    int filling;
    uint8_t *slots;
};

struct reader_thread {
    struct loader *loader;
    struct cursor cursor;
    pthread_t thread;
};

struct loader {
    struct loader_request request;
    struct loader_memory layout;
    struct work_buffer reservation;
    struct cursor own_cursor;
    uint8_t *caches[MOST_ORDERS], *open_pictures[MOST_ORDERS];
    struct reader_thread workers[MOST_WORKERS];
    int started;

    pthread_mutex_t lock; // over the slots' states and all below
    pthread_cond_t changed;
    struct queue queues[QUEUES], *current, *following;
    bool closing;
};

static struct slot *find_slot(const struct loader *loader, const struct queue *queue,
                              int64_t position, int64_t row) {
    const struct loader_memory *layout = &loader->layout;
    int owner = cache_owner(&loader->request, queue->order);
    if (row < layout->cache_slots[owner])
        return (struct slot *)(loader->caches[owner] + row * layout->slot_bytes);
    if (position < layout->queue_slots && loader->request.orders[owner].dataset->slow)
        return (struct slot *)(queue->slots + position * layout->slot_bytes);
    return NULL;
}

static struct open_picture *open_picture_at(const struct loader *loader, int owner,
                                            int64_t picture) {
    return (void *)(loader->open_pictures[owner] +
                    picture * open_picture_bytes(loader->request.orders[owner].dataset));
}

static tly_status read_piece(const struct loader *loader, int order, enum part part,
                             struct piece piece, struct span lines, struct cursor *cursor,
                             void *values) {
    int owner = cache_owner(&loader->request, order);
    const struct dataset *dataset = loader->request.orders[owner].dataset;
    if (piece.picture >= loader->layout.open_pictures[owner])
        return dataset_read(dataset, part, piece, lines, cursor, values);
    struct open_picture *open = open_picture_at(loader, owner, piece.picture);
    pthread_mutex_lock(&open->lock);
    tly_status status = dataset_read(dataset, part, piece, lines, &open->cursor, values);
    pthread_mutex_unlock(&open->lock);
    return status;
}

// Called with the lock held, which it releases while it decodes. A failure leaves the slot empty,
// so the session's thread meets the same error when it gets there.
static tly_status fill_slot(struct loader *loader, struct queue *queue, struct slot *slot,
                            int64_t position, struct cursor *cursor) {
    const struct order *order = &loader->request.orders[queue->order];
    const struct dataset *dataset = order->dataset;
    struct piece piece = order_piece(order, queue->step, position);
    slot->state = FILLING;
    queue->filling++;
    pthread_mutex_unlock(&loader->lock);
    tly_status status = TLY_OK;
    for (enum part part = 0;
         status == TLY_OK && part <= (dataset->masks.classes ? PART_MASK : PART_IMAGE); part++)
        status = read_piece(loader, queue->order, part, piece,
                            (struct span){0, dataset_shape(dataset, part).height}, cursor,
                            (uint8_t *)slot + part_offset(dataset, (int)part));
    pthread_mutex_lock(&loader->lock);
    slot->state = status == TLY_OK ? READY : EMPTY;
    queue->filling--;
    pthread_cond_broadcast(&loader->changed);
    return status;
}

static bool fill_next(struct loader *loader, struct queue *queue, struct cursor *cursor) {
    while (queue->next < queue->rows) {
        int64_t row = order_row(&loader->request.orders[queue->order], queue->step, queue->next);
        struct slot *slot = find_slot(loader, queue, queue->next++, row);
        if (slot && slot->state == EMPTY) {
            fill_slot(loader, queue, slot, queue->next - 1, cursor);
            return true;
        }
    }
    return false;
}

static void *work(void *context) {
    struct reader_thread *worker = context;
    struct loader *loader = worker->loader;
    pthread_mutex_lock(&loader->lock);
    while (!loader->closing)
        if (!fill_next(loader, loader->current, &worker->cursor) &&
            !fill_next(loader, loader->following, &worker->cursor))
            pthread_cond_wait(&loader->changed, &loader->lock);
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

// ---- Reading ----

tly_status loader_read(struct loader *loader, enum part part, int64_t position, struct span lines,
                       void *values) {
    struct queue *queue = loader->current;
    const struct order *order = &loader->request.orders[queue->order];
    const struct dataset *dataset = order->dataset;
    struct slot *slot = find_slot(loader, queue, position, order_row(order, queue->step, position));
    if (!slot)
        return read_piece(loader, queue->order, part, order_piece(order, queue->step, position),
                          lines, &loader->own_cursor, values);

    tly_status status = TLY_OK;
    pthread_mutex_lock(&loader->lock);
    while (status == TLY_OK && slot->state != READY) {
        if (slot->state == EMPTY)
            status = fill_slot(loader, queue, slot, position, &loader->own_cursor);
        else if (!fill_next(loader, queue, &loader->own_cursor))
            pthread_cond_wait(&loader->changed, &loader->lock);
    }
    pthread_mutex_unlock(&loader->lock);
    int64_t line_bytes = dataset_line_bytes(dataset, part);
    if (status == TLY_OK)
        memcpy(values, (uint8_t *)slot + part_offset(dataset, (int)part) + lines.first * line_bytes,
               (size_t)(span_length(lines) * line_bytes));
    return status;
}

tly_status loader_read_label(struct loader *loader, int64_t position, void *label) {
    const struct order *order = &loader->request.orders[loader->current->order];
    return dataset_read_label(order->dataset, order_example(order, loader->current->step, position),
                              label);
}

static bool queue_holds(const struct queue *queue, int order, int64_t step) {
    return queue->order == order && queue->step == step;
}

static void begin_queue(struct loader *loader, struct queue *queue, int order, int64_t step) {
    if (queue_holds(queue, order, step))
        return;
    queue->rows = 0;
    while (queue->filling)
        pthread_cond_wait(&loader->changed, &loader->lock);
    *queue = (struct queue){.order = order, .step = step, .slots = queue->slots};
    for (int64_t index = 0; index < loader->layout.queue_slots; index++)
        ((struct slot *)(queue->slots + index * loader->layout.slot_bytes))->state = EMPTY;
    if (loader->request.orders[order].dataset->slow)
        queue->rows = order_step_rows(&loader->request.orders[order], step);
}

void loader_begin(struct loader *loader, int index, int64_t step) {
    const struct order *order = &loader->request.orders[index];
    pthread_mutex_lock(&loader->lock);
    if (queue_holds(loader->following, index, step)) {
        struct queue *spent = loader->current;
        loader->current = loader->following;
        loader->following = spent;
    }
    begin_queue(loader, loader->current, index, step);
    if (order->repeats || (step + 1) % order_steps(order) != 0)
        begin_queue(loader, loader->following, index, step + 1);
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
}

// ---- Opening and closing ----

static uint8_t *cut(uint8_t **next, int64_t bytes) {
    *next += bytes;
    return *next - bytes;
}

// Decoders come first, as they alone need to be aligned.
static tly_status reserve(struct loader *loader) {
    const struct loader_memory *layout = &loader->layout;
    TRY(work_buffer_reserve(layout->bytes - layout->workers * READER_THREAD_BYTES,
                            &loader->reservation));
    uint8_t *next = loader->reservation.start;
    if (!next)
        return TLY_OK;
    loader->own_cursor.buffer =
        (struct work_buffer){cut(&next, layout->decoder_bytes), layout->decoder_bytes};
    for (int index = 0; index < layout->workers; index++)
        loader->workers[index] = (struct reader_thread){
            .loader = loader,
            .cursor.buffer = {cut(&next, layout->decoder_bytes), layout->decoder_bytes}};
    for (int owner = 0; owner < MOST_ORDERS; owner++) {
        loader->open_pictures[owner] = next;
        for (int64_t picture = 0; picture < layout->open_pictures[owner]; picture++) {
            struct open_picture *open = (void *)cut(&next, work_buffer_needed(sizeof *open));
            int64_t bytes = cursor_bytes(loader->request.orders[owner].dataset);
            *open = (struct open_picture){PTHREAD_MUTEX_INITIALIZER,
                                          {.buffer = {cut(&next, bytes), bytes}}};
        }
    }
    for (int index = 0; index < QUEUES; index++)
        loader->queues[index].slots = cut(&next, layout->queue_slots * layout->slot_bytes);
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
        struct reader_thread *worker = &loader->workers[loader->started];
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
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .queues = {{.step = -1}, {.step = -1}},
        .current = &made->queues[0],
        .following = &made->queues[1],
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
    for (int index = 0; index < loader->started; index++) {
        pthread_join(loader->workers[index].thread, NULL);
        cursor_close(&loader->workers[index].cursor);
    }
    cursor_close(&loader->own_cursor);
    for (int owner = 0; owner < MOST_ORDERS; owner++)
        for (int64_t picture = 0; picture < loader->layout.open_pictures[owner]; picture++)
            cursor_close(&open_picture_at(loader, owner, picture)->cursor);
    work_buffer_release(&loader->reservation);
    free(loader);
}
