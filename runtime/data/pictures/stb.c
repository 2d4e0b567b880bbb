// stb_image, compiled from its header so that it takes its memory from a room.
#include <string.h>

#include "data/pictures/format.h"

static _Thread_local struct {
    struct room *room;
    uint8_t *latest; // the only block that can grow where it is
} heap;

// Zeroed, so that what a damaged file leaves unwritten does not depend on the picture before.
static void *heap_grow(void *block, size_t old_bytes, size_t bytes) {
    if (block && block != heap.latest)
        return NULL;
    struct room rest = *heap.room;
    if (block)
        rest = (struct room){block, rest.bytes + (rest.start - heap.latest)};
    uint8_t *start = bytes <= INT32_MAX ? room_take(&rest, (int64_t)bytes) : NULL;
    if (!start)
        return NULL;
    size_t kept = block ? old_bytes : 0;
    memset(start + kept, 0, bytes - kept);
    *heap.room = rest;
    return heap.latest = start;
}

#define STBI_MALLOC(bytes) heap_grow(NULL, 0, bytes)
#define STBI_REALLOC_SIZED(block, old_bytes, bytes) heap_grow(block, old_bytes, bytes)
#define STBI_FREE(block) ((void)(block))
#define STBI_ASSERT(condition) ((void)0)
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_LINEAR
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>

static tly_status take_result(uint8_t *pixels, const int size[3], struct raster *raster) {
    if (!pixels) {
        const char *reason = stbi_failure_reason();
        if (reason && strcmp(reason, "outofmem") == 0)
            return DAMAGED("it holds more than its header says");
        return DAMAGED(reason ? reason : "it cannot be decoded");
    }
    raster->pixels = pixels;
    raster->shape = (struct shape){size[0], size[1], size[2]};
    return TLY_OK;
}

tly_status decode_with_stb(const struct survey *survey, struct room *room, struct raster *raster) {
    heap.room = room;
    int size[3];
    return take_result(stbi_load_from_file(survey->file, &size[1], &size[0], &size[2], 0), size,
                       raster);
}

// When a scan ends early, stb_image makes the rest up from zero bits, or stops at a restart, and
// says nothing. So after the last scan we supply the zeros, and count them: a whole scan looks
// ahead into them, but uses none. Counting the transformed blocks tells if it stopped.
static _Thread_local struct {
    FILE *file;
    const stbi__jpeg *jpeg;
    void (*transform)(stbi_uc *pixels, int stride, short coefficients[64]);
    int64_t bytes_left, zero_bits, blocks;
    bool scans_ended, image_ended, invented;
} watch;

static int supply_bytes(void *unused, char *bytes, int room) {
    (void)unused;
    if (watch.bytes_left > 0) {
        int count = (int)fread(bytes, 1, (size_t)size_min(room, watch.bytes_left), watch.file);
        watch.bytes_left -= count;
        return count;
    }
    if (!watch.scans_ended) {
        watch.zero_bits += 8;
        *bytes = 0;
        return 1;
    }
    static const uint8_t end_of_image[] = {0xFF, 0xD9};
    memcpy(bytes, end_of_image, sizeof end_of_image);
    watch.image_ended = true;
    return sizeof end_of_image;
}

static void skip_bytes(void *unused, int count) {
    (void)unused;
    fseeko(watch.file, count, SEEK_CUR);
    watch.bytes_left -= count;
}

// stb_image asks only outside a scan, while it looks for a marker.
static int is_at_end(void *unused) {
    (void)unused;
    const stbi__context *context = watch.jpeg->s;
    if (!watch.scans_ended && watch.bytes_left <= 0 &&
        context->img_buffer == context->img_buffer_end) {
        watch.scans_ended = true;
        watch.invented = watch.zero_bits > watch.jpeg->code_bits;
    }
    return watch.image_ended || !context->read_from_callbacks;
}

static void count_block(stbi_uc *pixels, int stride, short coefficients[64]) {
    watch.blocks++;
    watch.transform(pixels, stride, coefficients);
}

tly_status decode_jpeg(const struct survey *survey, struct room *room, struct raster *raster) {
    heap.room = room;
    stbi__jpeg *jpeg = STBI_MALLOC(sizeof *jpeg);
    if (!jpeg)
        return OUT_OF_MEMORY();
    stbi__setup_jpeg(jpeg);
    memset(&watch, 0, sizeof watch);
    watch.file = survey->file;
    watch.bytes_left = survey->scans_end;
    watch.jpeg = jpeg;
    watch.transform = jpeg->idct_block_kernel;
    jpeg->idct_block_kernel = count_block;
    stbi__context context;
    stbi__start_callbacks(&context, &(stbi_io_callbacks){supply_bytes, skip_bytes, is_at_end},
                          NULL);
    jpeg->s = &context;

    int size[3];
    TRY(take_result(load_jpeg_image(jpeg, &size[1], &size[0], &size[2], 0), size, raster));
    int64_t blocks = 0;
    for (int index = 0; index < context.img_n; index++)
        blocks += divide_up(jpeg->img_comp[index].x, 8) * divide_up(jpeg->img_comp[index].y, 8);
    return watch.invented || watch.blocks < blocks ? CUT_SHORT() : TLY_OK;
}
