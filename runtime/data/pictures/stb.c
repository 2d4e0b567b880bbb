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

tly_status decode_with_stb(FILE *file, struct room *room, struct raster *raster) {
    heap.room = room;
    int size[3];
    return take_result(stbi_load_from_file(file, &size[1], &size[0], &size[2], 0), size, raster);
}

// When a scan ends early, stb_image makes the rest up from zero bits or leaves it out, and says
// nothing. Counting the blocks that it transforms tells both.
static _Thread_local struct {
    const stbi__jpeg *jpeg;
    void (*transform)(stbi_uc *pixels, int stride, short coefficients[64]);
    int64_t blocks, blocks_after_end;
    bool invented;
} watch;

static void count_block(stbi_uc *pixels, int stride, short coefficients[64]) {
    enum { MOST_BUFFERED_BLOCKS = 32 }; // it reads 32 bits ahead, and a block takes at least two
    watch.blocks++;
    bool ended = watch.jpeg->nomore && !STBI__RESTART(watch.jpeg->marker);
    watch.blocks_after_end = ended ? watch.blocks_after_end + 1 : 0;
    watch.invented |= !watch.jpeg->progressive && watch.blocks_after_end > MOST_BUFFERED_BLOCKS;
    watch.transform(pixels, stride, coefficients);
}

tly_status decode_jpeg(FILE *file, struct room *room, struct raster *raster) {
    heap.room = room;
    stbi__context context;
    stbi__start_file(&context, file);
    stbi__jpeg *jpeg = STBI_MALLOC(sizeof *jpeg);
    if (!jpeg)
        return OUT_OF_MEMORY();
    jpeg->s = &context;
    stbi__setup_jpeg(jpeg);
    memset(&watch, 0, sizeof watch);
    watch.jpeg = jpeg;
    watch.transform = jpeg->idct_block_kernel;
    jpeg->idct_block_kernel = count_block;

    int size[3];
    TRY(take_result(load_jpeg_image(jpeg, &size[1], &size[0], &size[2], 0), size, raster));
    int64_t blocks = 0;
    for (int index = 0; index < context.img_n; index++)
        blocks += divide_up(jpeg->img_comp[index].x, 8) * divide_up(jpeg->img_comp[index].y, 8);
    return watch.invented || watch.blocks < blocks ? CUT_SHORT() : TLY_OK;
}
