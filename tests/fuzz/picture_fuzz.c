// The guards, and stb_image behind them.
#include "data/pictures/picture.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const char *path = fuzz_path(bytes, size);
    struct picture_facts facts;
    if (picture_inspect(path, &facts) != TLY_OK || facts.decoder_bytes > 2 * MIB)
        return 0;
    struct shape shape = {5, 7, 1 + (int64_t)(size % MOST_PICTURE_CHANNELS)};
    uint8_t pixels[5 * 7 * MOST_PICTURE_CHANNELS];
    // From malloc, so that the sanitizer watches its ends.
    struct room room = {.bytes =
                            facts.decoder_bytes + resize_bytes(facts.height, facts.width, shape)};
    room.start = malloc((size_t)room.bytes);
    if (picture_read(path, shape, size % 3 ? RESIZE_STRETCH : RESIZE_CROP, room, pixels) ==
        TLY_NO_MEMORY)
        abort(); // the header's figure must be enough
    free(room.start);
    return 0;
}
