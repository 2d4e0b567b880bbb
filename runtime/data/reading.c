// The one path from any source to a row, a mask or a label.
#include "data/pictures/picture.h"
#include "data/sources/source.h"

int64_t cursor_bytes(const struct dataset *dataset) {
    return size_add(work_buffer_needed(dataset->decoder_bytes),
                    work_buffer_needed(dataset->mask_decoder_bytes));
}

void cursor_close(struct cursor *cursor) {
    for (int part = 0; part < PART_COUNT; part++)
        picture_close(cursor->parts[part].reader);
    *cursor = (struct cursor){.buffer = cursor->buffer};
}

tly_status source_fetch(const struct dataset *dataset, struct view view, int64_t picture,
                        struct rectangle rectangle, struct cursor *cursor, void *values) {
    if (cursor->dataset != dataset) {
        cursor_close(cursor);
        cursor->dataset = dataset;
        struct work_buffer rest = cursor->buffer;
        cursor->parts[PART_IMAGE].buffer = (struct work_buffer){
            work_buffer_take(&rest, dataset->decoder_bytes), dataset->decoder_bytes};
        cursor->parts[PART_MASK].buffer = rest;
    }
    return dataset->source->fetch(dataset, view, picture, rectangle,
                                  &cursor->parts[view.mask ? PART_MASK : PART_IMAGE], values);
}

tly_status source_with_cursor(struct dataset *dataset, int64_t bytes, cursor_job *job) {
    struct work_buffer buffer;
    TRY(work_buffer_reserve(size_add(work_buffer_needed(bytes), cursor_bytes(dataset)), &buffer));
    struct cursor cursor = {.buffer = buffer};
    void *memory = work_buffer_take(&cursor.buffer, bytes);
    tly_status status = job(dataset, &cursor, memory);
    cursor_close(&cursor);
    work_buffer_release(&buffer);
    return status;
}

struct shape dataset_shape(const struct dataset *dataset, enum part part) {
    struct pair mask = dataset->request.labels.mask_size;
    return part == PART_IMAGE ? dataset->request.shape : (struct shape){mask.height, mask.width, 1};
}

int64_t dataset_line_bytes(const struct dataset *dataset, enum part part) {
    return (part == PART_MASK ? dataset->label_bytes : dataset->row_bytes) /
           dataset_shape(dataset, part).height;
}

// A model takes floats as they are, so what it would do to bytes is done here.
static void normalize(struct pixel_scale scale, int64_t pixels, int64_t channels, float *values) {
    for (int64_t pixel = 0; pixel < pixels; pixel++)
        for (int64_t channel = 0; channel < channels; channel++, values++) {
            int64_t own = channel < MOST_NUMBERS ? channel : 0;
            *values = *values * (UINT8_MAX * scale.scale[own]) + scale.shift[own];
        }
}

struct pair dataset_mask_margin(const struct dataset *dataset) {
    struct pair frame = dataset->request.labels.mask_frame,
                size = dataset->request.labels.mask_size;
    return frame.height
               ? (struct pair){(frame.height - size.height) / 2, (frame.width - size.width) / 2}
               : (struct pair){0};
}

tly_status dataset_read(const struct dataset *dataset, enum part part, struct piece piece,
                        struct span lines, struct cursor *cursor, void *values) {
    struct shape shape = dataset_shape(dataset, part);
    struct rectangle rectangle = {piece.top + lines.first, piece.left, span_length(lines),
                                  shape.width};
    if (part == PART_MASK) {
        rectangle.top += dataset_mask_margin(dataset).height;
        rectangle.left += dataset_mask_margin(dataset).width;
    }
    int64_t pixels = rectangle.height * rectangle.width;
    int64_t line_bytes = dataset_line_bytes(dataset, part);
    if (keeps_scale(dataset->request.resize))
        memset(values, part == PART_MASK ? -1 : 0, (size_t)(rectangle.height * line_bytes));
    TRY(source_fetch(dataset, source_view(dataset, part), piece.picture, rectangle, cursor,
                     values));
    if (part == PART_MASK)
        masks_classify(dataset, cursor->parts[part].reader, pixels, values);
    else if (dataset->deep && dataset->request.scale.scale)
        normalize(dataset->request.scale, pixels, shape.channels, values);
    return TLY_OK;
}

int64_t stored_mask_bytes(const struct dataset *dataset) {
    enum { RESIZING_BYTES_PER_COLUMN = 32 };
    return size_add(work_buffer_needed(dataset->mask_decoder_bytes),
                    RESIZING_BYTES_PER_COLUMN * dataset->summary.widest + KIB);
}

tly_status dataset_read_stored_mask(const struct dataset *dataset, int64_t picture, int64_t line,
                                    struct cursor *cursor, int32_t *classes) {
    int64_t width = dataset_size(dataset, picture).width;
    struct opened *opened = &cursor->parts[PART_MASK];
    opened->buffer = cursor->buffer;
    TRY(dataset->source->fetch(dataset, source_unscaled_view(dataset, width), picture,
                               (struct rectangle){line, 0, 1, width}, opened, classes));
    masks_classify(dataset, opened->reader, width, classes);
    return TLY_OK;
}

tly_status dataset_read_label(const struct dataset *dataset, int64_t example, void *label) {
    int64_t count = dataset->label_bytes / (int64_t)sizeof(float);
    if (dataset->values)
        memcpy(label, dataset->values + example * count, (size_t)dataset->label_bytes);
    else if (!dataset->labels)
        return dataset->source->read_label(dataset, example, label);
    else if (source_wants(dataset, LABEL_CLASS))
        *(int32_t *)label = dataset->labels[example];
    else
        for (int64_t index = 0; index < count; index++)
            ((float *)label)[index] = (float)(dataset->labels[example] == (count == 1 ? 1 : index));
    return TLY_OK;
}
