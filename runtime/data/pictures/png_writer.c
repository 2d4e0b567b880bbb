// Writes a PNG a line at a time. stb_image_write holds the picture twice more, and aborts when
// memory runs out.
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "base/error.h"
#include "data/pictures/picture.h"

static void write_chunk(FILE *file, const char *type, const void *bytes, size_t count) {
    uint32_t length = htonl((uint32_t)count);
    uint32_t sum = htonl((uint32_t)crc32_z(crc32_z(0, (const Bytef *)type, 4), bytes, count));
    fwrite(&length, sizeof length, 1, file);
    fwrite(type, 4, 1, file);
    fwrite(bytes, 1, count, file);
    fwrite(&sum, sizeof sum, 1, file);
}

static void write_compressed(FILE *file, z_stream *stream, uint8_t *bytes, int64_t count,
                             int flush) {
    uint8_t piece[32 * KIB];
    stream->next_in = bytes;
    stream->avail_in = (uInt)count;
    do {
        stream->next_out = piece;
        stream->avail_out = sizeof piece;
        deflate(stream, flush);
        if (stream->avail_out < sizeof piece)
            write_chunk(file, "IDAT", piece, sizeof piece - stream->avail_out);
    } while (stream->avail_out == 0);
}

static tly_status write_file(const char *path, const struct picture *picture, z_stream *stream) {
    FILE *file = fopen(path, "wbe");
    if (!file)
        return FAIL(TLY_FAILED, "%s: %s", path, strerror(errno));
    static const uint8_t colour_types[MOST_PICTURE_CHANNELS] = {0, 4, 2, 6};
    struct shape shape = picture->shape;
    uint32_t size[] = {htonl((uint32_t)shape.width), htonl((uint32_t)shape.height)};
    uint8_t header[13] = {[8] = 8, [9] = colour_types[shape.channels - 1]};
    memcpy(header, size, sizeof size);
    fputs("\x89PNG\r\n\x1A\n", file);
    write_chunk(file, "IHDR", header, sizeof header);

    int64_t line = shape.width * shape.channels;
    for (int64_t row = 0; row < shape.height; row++) {
        write_compressed(file, stream, &(uint8_t){0}, 1, Z_NO_FLUSH); // no filter
        write_compressed(file, stream, picture->pixels + row * line, line,
                         row + 1 < shape.height ? Z_NO_FLUSH : Z_FINISH);
    }
    write_chunk(file, "IEND", "", 0);
    bool failed = ferror(file);
    if (fclose(file) != 0 || failed)
        return FAIL(TLY_FAILED, "%s: %s", path, strerror(errno));
    return TLY_OK;
}

tly_status picture_write_png(const char *path, const struct picture *picture) {
    z_stream stream = {0};
    if (deflateInit(&stream, Z_BEST_SPEED) != Z_OK)
        return OUT_OF_MEMORY();
    tly_status status = write_file(path, picture, &stream);
    deflateEnd(&stream);
    return status;
}
