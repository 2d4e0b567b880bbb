// Binary PGM and PPM. stb_image ignores their largest value, misreads 16-bit ones and accepts cut
// ones, and what is left once that is guarded against is the whole format.
#include <string.h>

#include "data/pictures/format.h"

struct pnm {
    struct shape shape;
    int64_t white;
};

// Also takes the one character after the number. 0 if there is none.
static int64_t read_number(FILE *file) {
    int next = getc_unlocked(file);
    for (bool comment = false; next > 0; next = getc_unlocked(file)) {
        comment = next == '#' || (comment && next != '\n' && next != '\r');
        if (!comment && !strchr(" \t\r\n", next))
            break;
    }
    int64_t value = 0;
    for (; next >= '0' && next <= '9'; next = getc_unlocked(file))
        value = size_add(size_multiply(value, 10), next - '0');
    return value;
}

static tly_status read_header(FILE *file, struct pnm *pnm) {
    getc_unlocked(file);
    pnm->shape.channels = getc_unlocked(file) == '6' ? 3 : 1;
    pnm->shape.width = read_number(file);
    pnm->shape.height = read_number(file);
    pnm->white = read_number(file);
    return pnm->white >= 1 && pnm->white <= UINT16_MAX ? TLY_OK : DAMAGED("its header is wrong");
}

tly_status survey_pnm(struct survey *survey) {
    struct pnm pnm;
    TRY(read_header(survey->file, &pnm));
    TRY(survey_set_size(survey, pnm.shape.height, pnm.shape.width));
    survey->work_bytes = survey->height * survey->width * pnm.shape.channels;
    return survey_skip(survey, survey->work_bytes * (pnm.white > UINT8_MAX ? 2 : 1));
}

tly_status decode_pnm(const struct survey *survey, struct room *room, struct raster *raster) {
    FILE *file = survey->file;
    struct pnm pnm;
    TRY(read_header(file, &pnm));
    int64_t count =
        size_multiply(size_multiply(pnm.shape.height, pnm.shape.width), pnm.shape.channels);
    raster->shape = pnm.shape;
    raster->pixels = room_take(room, count);
    if (!raster->pixels)
        return OUT_OF_MEMORY();
    if (pnm.white == UINT8_MAX)
        return fread(raster->pixels, (size_t)count, 1, file) == 1 ? TLY_OK : CUT_SHORT();
    for (int64_t index = 0; index < count; index++) {
        int64_t value = getc_unlocked(file);
        if (pnm.white > UINT8_MAX)
            value = value * 256 + getc_unlocked(file);
        raster->pixels[index] =
            (uint8_t)((size_min(value, pnm.white) * 255 + pnm.white / 2) / pnm.white);
    }
    return feof(file) || ferror(file) ? CUT_SHORT() : TLY_OK;
}
