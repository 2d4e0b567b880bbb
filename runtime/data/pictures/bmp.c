// stb_image reads zeros past the end of a BMP, so its length is checked against its header.
#include <stdlib.h>

#include "data/pictures/format.h"

enum { FILE_HEADER_BYTES = 14, OS2_HEADER_BYTES = 12 };

tly_status survey_bmp(struct survey *survey) {
    uint8_t header[30];
    TRY(survey_read(survey, header, sizeof header));
    int64_t pixels_start = little_endian(header + 10, 4);
    int64_t header_bytes = little_endian(header + 14, 4);
    int64_t bits = little_endian(header + 28, 2);
    if (header_bytes == OS2_HEADER_BYTES)
        return FAIL(TLY_INVALID, "OS/2's form of BMP is not supported");
    if (pixels_start < FILE_HEADER_BYTES + header_bytes)
        return DAMAGED("its pixels begin inside its header");
    int64_t height = (int32_t)little_endian(header + 22, 4); // negative if the top row is first
    TRY(survey_set_size(survey, llabs(height), (int32_t)little_endian(header + 18, 4)));

    uint8_t compression[4];
    TRY(survey_read(survey, compression, sizeof compression));
    if (little_endian(compression, 4) != 0 && little_endian(compression, 4) != 3)
        return FAIL(TLY_INVALID, "compressed BMP is not supported");
    int64_t line = divide_up(survey->width * bits, 8);
    if (pixels_start + round_up(line, 4) * (survey->height - 1) + line > survey->file_bytes)
        return CUT_SHORT();
    survey->work_bytes = survey->height * survey->width * 4;
    return TLY_OK;
}
