// Every picture format, as a picture and as a mask.
#include <string.h>
#include <zlib.h>

#include "data/pictures/format.h"
#include "data/pictures/picture.h"
#include "tests/fuzz/fuzz.h"

// Otherwise no changed PNG would get past its checksums.
static const char *path_with_sums_mended(const uint8_t *bytes, size_t size) {
    uint8_t *copy = memcpy(malloc(size + 1), bytes, size);
    for (size_t at = 8; at + 12 <= size && copy[1] == 'P';) {
        size_t length = (size_t)big_endian(copy + at, 4);
        if (length > size - at - 12)
            break;
        uint32_t sum = __builtin_bswap32((uint32_t)crc32_z(0, copy + at + 4, length + 4));
        memcpy(copy + at + 8 + length, &sum, sizeof sum);
        at += length + 12;
    }
    const char *path = fuzz_path(copy, size);
    free(copy);
    return path;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const char *path = path_with_sums_mended(bytes, size);
    struct view view = {{5, 7, 1 + (int64_t)(size % MOST_PICTURE_CHANNELS)},
                        size % 3 ? INPUT_STRETCH : INPUT_CROP,
                        size % 5 ? DEPTH_8 : DEPTH_FLOAT,
                        .mask = size % 7 == 0};
    struct picture_facts facts;
    if (picture_survey(path, view, &facts) != TLY_OK || facts.decoder_bytes > 4 * MIB ||
        facts.height * facts.width > MIB)
        return 0;
    float pixels[5 * 7 * MOST_PICTURE_CHANNELS];
    // From malloc, so that the sanitizer watches its ends.
    struct work_buffer buffer = {malloc((size_t)facts.decoder_bytes), facts.decoder_bytes};
    if (picture_decode(path, view, buffer, pixels) == TLY_NO_MEMORY)
        abort(); // the header's figure must be enough
    free(buffer.start);
    return 0;
}
