// Walks a PNG's chunks, checking the sums that stb_image skips.
#include <string.h>
#include <zlib.h>

#include "data/pictures/format.h"

enum { SIGNATURE_BYTES = 8, HEADER_BYTES = 13, PIECE_BYTES = 60 * KIB };
enum { PALETTE = 1, COLOUR = 2, ALPHA = 4 }; // the bits of a colour type

struct png {
    struct survey *survey;
    int depth, colour_type;
    bool interlaced, transparent;
    int64_t compressed_bytes;

    int64_t length; // of the chunk at hand
    uint8_t type[4];
    uint8_t piece[sizeof EXIF_PREFIX + PIECE_BYTES];
};

static bool chunk_is(const struct png *png, const char *type) {
    return memcmp(png->type, type, sizeof png->type) == 0;
}

// Leaves the last piece of the chunk after the prefix.
static tly_status read_chunk(struct png *png) {
    uint8_t *piece = png->piece + sizeof EXIF_PREFIX;
    uLong sum = crc32_z(0, png->type, sizeof png->type);
    for (int64_t left = png->length; left > 0; left -= PIECE_BYTES) {
        TRY(survey_read(png->survey, piece, size_min(left, PIECE_BYTES)));
        sum = crc32_z(sum, piece, (size_t)size_min(left, PIECE_BYTES));
    }
    uint8_t stored[4];
    TRY(survey_read(png->survey, stored, sizeof stored));
    return (int64_t)sum == big_endian(stored, 4) ? TLY_OK : DAMAGED("a checksum is wrong");
}

static tly_status read_header(struct png *png) {
    if (!chunk_is(png, "IHDR") || png->length != HEADER_BYTES)
        return DAMAGED("it does not begin with its header");
    TRY(read_chunk(png));
    const uint8_t *header = png->piece + sizeof EXIF_PREFIX;
    png->depth = header[8];
    png->colour_type = header[9];
    png->interlaced = header[12] != 0;
    if (png->depth == 0 || png->depth > 16)
        return DAMAGED("its bit depth is wrong");
    return survey_set_size(png->survey, big_endian(header + 4, 4), big_endian(header, 4));
}

// Cameras put the orientation first, so the start of a long block is enough.
static tly_status read_exif(struct png *png) {
    int64_t length = size_min(png->length, PIECE_BYTES);
    TRY(survey_read(png->survey, png->piece + sizeof EXIF_PREFIX, length));
    TRY(survey_exif(png->survey, png->piece, length + (int64_t)sizeof EXIF_PREFIX));
    return survey_skip(png->survey, png->length - length + 4);
}

static tly_status read_other_chunk(struct png *png) {
    if (chunk_is(png, "CgBI"))
        return FAIL(TLY_INVALID, "Apple's CgBI form of PNG is not supported");
    if (chunk_is(png, "eXIf") && !png->compressed_bytes)
        return read_exif(png);
    png->transparent |= chunk_is(png, "tRNS");
    png->compressed_bytes += chunk_is(png, "IDAT") ? png->length : 0;
    bool essential = !(png->type[0] & 0x20);
    return essential && png->survey->whole ? read_chunk(png)
                                           : survey_skip(png->survey, png->length + 4);
}

// stb_image holds every stage at once, and grows the first two by doubling.
static int64_t work_bytes(const struct png *png) {
    const struct survey *survey = png->survey;
    int64_t pixels = survey->height * survey->width;
    bool indexed = png->colour_type & PALETTE;
    int64_t stored =
        indexed ? 1 : (png->colour_type & COLOUR ? 3 : 1) + !!(png->colour_type & ALPHA);
    int64_t samples = pixels * (stored + (png->transparent && !indexed));

    int64_t compressed = 2 * survey->file_bytes + 4 * KIB;
    int64_t line = divide_up(survey->width * png->depth, 8) * stored + 1;
    int64_t inflated = 2 * (line + 8) * (survey->height + 8);
    int64_t unfiltered = samples * (png->depth == 16 ? 2 : 1) * (png->interlaced ? 2 : 1);
    int64_t converted = indexed ? pixels * (3 + png->transparent) : png->depth == 16 ? samples : 0;
    return compressed + inflated + unfiltered + converted + 16 * line;
}

tly_status survey_png(struct survey *survey) {
    struct png png = {.survey = survey, .piece = EXIF_PREFIX};
    TRY(survey_skip(survey, SIGNATURE_BYTES));
    do {
        uint8_t length[4];
        TRY(survey_read(survey, length, sizeof length));
        TRY(survey_read(survey, png.type, sizeof png.type));
        png.length = big_endian(length, 4);
        TRY(png.depth || chunk_is(&png, "CgBI") ? read_other_chunk(&png) : read_header(&png));
    } while (!chunk_is(&png, "IEND") && (survey->whole || !chunk_is(&png, "IDAT")));
    survey->work_bytes = work_bytes(&png);
    return TLY_OK;
}
