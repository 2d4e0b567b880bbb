// Picture files as a viewer shows them: upright, and on white where they are transparent. Every
// message names the file.
#pragma once

#include "data/resize.h"

// A TIFF is read in pieces. The other formats are decoded whole, and have the lower limits.
#define MOST_TIFF_PIXELS (INT64_C(1) << 36)
enum { MOST_PICTURE_SIDE = 1 << 20, MOST_WHOLE_PIXELS = 1 << 30, MOST_BANDS = 1024 };

// By its extension, in any case, or by its first bytes if it has none. Formats that cannot be read
// count too, so that they are named rather than left out.
bool picture_is_likely(const char *path);

// What the header says. Fails if the picture cannot be given that view.
struct picture_facts {
    int64_t height, width; // upright, at the view's level, before resizing
    enum depth depth;      // the least that loses nothing
    float white;           // the sample that becomes 1
    bool whole;            // all of it is decoded on opening
    int64_t decoder_bytes; // the buffer that opening takes, at any depth
    int64_t library_bytes; // of a decoder's code, resident from the survey on, once in a process
};
tly_status picture_survey(const char *path, struct view view, struct picture_facts *facts);

// The reader lives in `buffer`, and serves one thread at a time.
struct picture_reader;
tly_status picture_open(const char *path, struct view view, struct work_buffer buffer,
                        struct picture_reader **reader);
// Writes a rectangle of the view, channels last. Where it overhangs the picture, `pixels` is left
// as it was. Going down the picture is quickest, and may overlap by 128 lines at no cost.
tly_status picture_fetch(struct picture_reader *reader, struct rectangle part, void *pixels);
// Red, green and blue, if a mask's values are a palette's indices; or NULL, as for a NULL reader.
const uint8_t *picture_palette_colour(const struct picture_reader *reader, int32_t index);
void picture_close(struct picture_reader *reader); // NULL is allowed

// Opens, fetches the whole view and closes. With NULL for `pixels`, only decodes all of the file.
tly_status picture_decode(const char *path, struct view view, struct work_buffer buffer,
                          void *pixels);

// "a tiled TIFF is read in pieces; make one with: ...", for a picture too large to decode whole.
struct picture_advice {
    char text[1200];
};
struct picture_advice picture_tiling_advice(const char *path);

// A picture in 8-bit colour at its own size. The caller frees `pixels`.
struct bitmap {
    struct shape shape;
    uint8_t *pixels;
};
tly_status picture_load(const char *path, struct bitmap *picture);
tly_status picture_write_png(const char *path, const struct bitmap *picture);

// Writes a PNG all at once or not at all, asking for its lines from the top down.
struct png_request {
    struct shape shape;          // of 1 to 4 channels
    enum depth depth;            // 8, or 16 in the machine's byte order
    const uint8_t (*palette)[3]; // 256 colours for one 8-bit channel, or NULL
    tly_status (*fill_line)(void *context, int64_t row, void *line);
    void *context;
};
tly_status picture_write_lines(const char *path, const struct png_request *request);
int64_t picture_writer_bytes(int64_t width); // the heap that writing takes
