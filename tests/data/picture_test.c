// The expected pixels are Pillow's, from fixtures/make.py.
#include "data/pictures/picture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <jpeglib.h>

#include "ops/node.h"
#include "tests/support/test.h"

enum { JPEG_TOLERANCE = 4 }; // decoders round, and interpolate colour, in their own ways

static const char *const names[] = {
    "turned1.jpg", "turned2.jpg", "turned3.jpg",     "turned4.jpg", "turned5.jpg",    "turned6.jpg",
    "turned7.jpg", "turned8.jpg", "progressive.jpg", "cmyk.jpg",    "grey.jpg",       "turned6.png",
    "palette.png", "alpha.png",   "bits.png",        "deep.png",    "grey-alpha.png", "deep.pgm",
    "colour.ppm",  "colour.bmp",  "palette.bmp",     "palette.gif",
};

static const char *fixture(const char *name) {
    return formatted("tests/data/fixtures/%s", name);
}

static void assert_pixels(const uint8_t *pixels, struct shape shape, const char *name,
                          int tolerance) {
    size_t size = 0;
    const uint8_t *expected = (const uint8_t *)file_contents(fixture(name), &size);
    assert_int_equal(shape_size(shape), size);
    int64_t total = 0;
    for (size_t index = 0; index < size; index++)
        total += abs(pixels[index] - expected[index]) > tolerance;
    if (total > 0)
        fail_msg("%s: %d values differ", name, (int)total);
}

static tly_status load_bytes(const void *bytes, size_t size) {
    struct bitmap picture;
    tly_status status = picture_load(scratch_bytes("picture.jpg", bytes, size), &picture);
    free(picture.pixels);
    return status;
}

static void assert_refused(const void *bytes, size_t size, const char *cause) {
    assert_status(load_bytes(bytes, size), TLY_INVALID);
    assert_contains(tly_error(), "picture.jpg: ");
    assert_contains(tly_error(), cause);
}

struct bytes {
    uint8_t data[8192];
    size_t size;
};

static struct bytes bytes_of(const char *name) {
    struct bytes bytes = {0};
    const char *contents = file_contents(fixture(name), &bytes.size);
    assert_true(bytes.size < sizeof bytes.data / 2);
    memcpy(bytes.data, contents, bytes.size);
    return bytes;
}

static void every_form_comes_out_as_pillow_shows_it(void **state) {
    (void)state;
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        struct bitmap picture;
        assert_ok(picture_load(fixture(names[index]), &picture));
        assert_pixels(picture.pixels, picture.shape, formatted("%s.rgb", names[index]),
                      strstr(names[index], ".jpg") ? JPEG_TOLERANCE : 0);
        free(picture.pixels);
    }
}

static void assert_resized(struct shape shape, enum input_resize resize, const char *expected) {
    struct picture_facts facts;
    struct view view = {shape, INPUT_REFUSE, .depth = DEPTH_8};
    assert_status(picture_survey(fixture("turned6.png"), view, &facts), TLY_INVALID);
    assert_contains(tly_error(), "is 18x11");
    view.resize = resize;
    assert_ok(picture_survey(fixture("turned6.png"), view, &facts));
    struct work_buffer buffer;
    assert_ok(work_buffer_reserve(facts.decoder_bytes, &buffer));
    uint8_t pixels[1024];
    assert_ok(picture_decode(fixture("turned6.png"), view, buffer, pixels));
    assert_pixels(pixels, shape, expected, 1);
    work_buffer_release(&buffer);
}

static void resizes_as_pillow_does(void **state) {
    (void)state;
    assert_resized((struct shape){5, 4, 3}, INPUT_STRETCH, "shrunk.rgb");
    assert_resized((struct shape){20, 15, 3}, INPUT_STRETCH, "enlarged.rgb");
    assert_resized((struct shape){4, 6, 1}, INPUT_CROP, "cropped.grey");
}

static void no_cut_file_loads(void **state) {
    (void)state;
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        struct bytes whole = bytes_of(names[index]);
        // A BMP ends in padding, and a GIF in a byte after its frame.
        size_t spare = strstr(names[index], ".bmp") ? 2 : strstr(names[index], ".gif") ? 1 : 0;
        for (size_t missing = spare + 1; missing <= whole.size; missing += 1 + missing / 8)
            assert_status(load_bytes(whole.data, whole.size - missing), TLY_INVALID);
    }
}

static void a_cut_jpeg_is_not_mended_by_an_end_marker(void **state) {
    (void)state;
    const char *const jpegs[] = {"large.jpg", "restarts.jpg", "progressive.jpg",
                                 "progressive-restarts.jpg", "grey.jpg"};
    for (size_t index = 0; index < COUNT_OF(jpegs); index++) {
        struct bytes jpeg = bytes_of(jpegs[index]);
        assert_ok(load_bytes(jpeg.data, jpeg.size + 100)); // data after the end is harmless
        memcpy(jpeg.data + jpeg.size - 2, (uint8_t[]){0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 0xD9}, 9);
        assert_ok(load_bytes(jpeg.data, jpeg.size + 7)); // and so is padding before it
        for (size_t size = jpeg.size - 1; size > jpeg.size / 2; size--) {
            jpeg.data[size - 2] = 0xFF;
            jpeg.data[size - 1] = 0xD9;
            assert_status(load_bytes(jpeg.data, size), TLY_INVALID);
        }
    }
}

static void an_overfull_huffman_table_is_found_anywhere(void **state) {
    (void)state;
    enum { CODES = 2 * 255, LENGTH = 2 + 17 + CODES };
    // After stray bytes and fill bytes, which a decoder passes over.
    const uint8_t table[4 + LENGTH] = {0,           0xFF,         0xFF,       0xC4,
                                       LENGTH >> 8, LENGTH & 255, [21] = 255, 255};
    struct bytes jpeg = bytes_of("progressive.jpg");
    int places = 0;
    for (size_t at = 4; at + 1 < jpeg.size; at++) {
        uint8_t marker = jpeg.data[at + 1];
        if (jpeg.data[at] != 0xFF || (marker != 0xC4 && marker != 0xDA && marker != 0xD9))
            continue;
        struct bytes bad = jpeg;
        memcpy(bad.data + at, table, sizeof table);
        memcpy(bad.data + at + sizeof table, jpeg.data + at, jpeg.size - at);
        assert_refused(bad.data, jpeg.size + sizeof table, "Huffman table");
        places++;
    }
    assert_true(places > 10);
}

static void says_what_a_file_is(void **state) {
    (void)state;
#define REFUSED(text, cause) assert_refused(text, sizeof(text) - 1, cause)
    REFUSED("", "empty");
    REFUSED("\n<!DOCTYPE html><title>404</title>", "web page");
    REFUSED("some notes", "not a picture");
    REFUSED("II*\0\10\0\0\0", "TIFF");
    REFUSED("RIFF\0\0\0\0WEBPVP8 ", "WebP");
    REFUSED("\0\0\0\30ftypheic\0\0\0\0", "HEIC");
    REFUSED("P5 60000 60000 255 ", "too large");
    REFUSED("\xFF\xD8\xFF\xC0\0\13\10\xEA\x60\xEA\x60\1\1\x11\0\xFF\xDA\0\10\1\1\0\0\x3F\0",
            "too large");

    struct bytes png = bytes_of("alpha.png");
    png.data[png.size / 2] ^= 1;
    assert_refused(png.data, png.size, "CRC error");

    struct picture_facts facts;
    assert_int_equal(mkfifo(scratch_path("pipe.png"), 0600), 0);
    assert_status(picture_survey(scratch_path("pipe.png"), (struct view){0}, &facts), TLY_INVALID);
}

static void assert_first_pixel(const void *bytes, size_t size, const uint8_t expected[3]) {
    struct bitmap picture;
    assert_ok(picture_load(scratch_bytes("odd", bytes, size), &picture));
    assert_memory_equal(picture.pixels, expected, 3);
    free(picture.pixels);
}

static void odd_but_valid_bitmaps_load(void **state) {
    (void)state;
    // Two pixels. In 32 bits without masks the fourth byte means nothing, though only one has it.
    const struct {
        uint8_t header, bits, gap, compression, colours;
    } forms[] = {{40, 24, 16, 0, 0},
                 {40, 24, 8, 0, 2},
                 {56, 32, 0, 3, 0},
                 {40, 32, 0, 0, 0},
                 {124, 32, 0, 0, 0}};
    for (size_t index = 0; index < COUNT_OF(forms); index++) {
        uint8_t start = (uint8_t)(14 + forms[index].header + forms[index].gap);
        uint8_t file[160] = {'B',
                             'M',
                             [10] = start,
                             [14] = forms[index].header,
                             [18] = 2,
                             [22] = 1,
                             [26] = 1,
                             [28] = forms[index].bits,
                             [30] = forms[index].compression,
                             [46] = forms[index].colours};
        file[56] = file[59] = file[62] = forms[index].compression ? 255 : 0;
        memcpy(file + start, (const uint8_t[]){10, 30, 220, 0, 1, 2, 3, 200}, 8);
        assert_first_pixel(file, start + 8U, (const uint8_t[]){220, 30, 10});
    }
    // A screen of 2x1, whose only frame is its second pixel.
    static const char gif[] = "GIF89a\2\0\1\0\x80\1\0"
                              "\0\0\0\xDC\x1E\x0A"
                              ",\1\0\0\0\1\0\1\0\0"
                              "\2\2\x44\1\0;";
    assert_first_pixel(gif, sizeof gif - 1, (const uint8_t[]){220, 30, 10});
}

static struct bytes encoded_noise(void) {
    enum { SIDE = 16 };
    struct bytes bytes = {0};
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct encoder = {.err = jpeg_std_error(&errors)};
    uint8_t *start = bytes.data, line[3 * SIDE];
    unsigned long size = sizeof bytes.data;
    jpeg_create_compress(&encoder);
    jpeg_mem_dest(&encoder, &start, &size);
    encoder.image_width = encoder.image_height = SIDE;
    encoder.input_components = 3, encoder.in_color_space = JCS_RGB;
    jpeg_set_defaults(&encoder);
    jpeg_start_compress(&encoder, TRUE);
    for (uint64_t seed = 1; encoder.next_scanline < SIDE;) {
        for (size_t at = 0; at < sizeof line; at++)
            line[at] = (uint8_t)draw_integer(&seed, 0, 255);
        jpeg_write_scanlines(&encoder, (JSAMPROW[]){line}, 1);
    }
    jpeg_finish_compress(&encoder);
    jpeg_destroy_compress(&encoder);
    bytes.size = size;
    return bytes;
}

// A webcam leaves out the Huffman tables, since they are the standard's.
static void odd_but_valid_jpegs_load(void **state) {
    (void)state;
    struct bytes plain = encoded_noise();
    struct bitmap expected;
    assert_ok(picture_load(scratch_bytes("plain.jpg", plain.data, plain.size), &expected));
    for (int strays = 0; strays < 2; strays++) {
        struct bytes odd = {{0xFF, 0xD8}, 2};
        size_t at = 2, dropped = 0;
        for (size_t length; plain.data[at + 1] != 0xDA; at += length) {
            length = 2 + 256U * plain.data[at + 2] + plain.data[at + 3];
            bool drops = !strays && plain.data[at + 1] == 0xC4;
            memcpy(odd.data + odd.size, plain.data + at, drops ? 0 : length);
            odd.size += drops ? 0 : length + (strays && plain.data[at + 1] == 0xC0 ? 3 : 0);
            dropped += drops;
        }
        assert_true(strays || dropped > 0);
        memcpy(odd.data + odd.size, plain.data + at, plain.size - at);
        struct bitmap picture;
        assert_ok(
            picture_load(scratch_bytes("odd.jpg", odd.data, odd.size + plain.size - at), &picture));
        assert_memory_equal(picture.pixels, expected.pixels, (size_t)shape_size(expected.shape));
        free(picture.pixels);
    }
    free(expected.pixels);
}

static void a_written_png_reads_back(void **state) {
    (void)state;
    static uint8_t noise[150 * 101 * 3];
    uint64_t seed = 1;
    for (size_t index = 0; index < sizeof noise; index++)
        noise[index] = (uint8_t)draw_integer(&seed, 0, 255);
    struct bitmap written = {{150, 101, 3}, noise};
    struct bitmap read;
    assert_ok(picture_write_png(scratch_path("noise.png"), &written));
    assert_ok(picture_load(scratch_path("noise.png"), &read));
    assert_memory_equal(&read.shape, &written.shape, sizeof read.shape);
    assert_memory_equal(read.pixels, noise, sizeof noise);
    free(read.pixels);
    assert_status(picture_write_png("/dev/full", &written), TLY_FAILED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_comes_out_as_pillow_shows_it),
        cmocka_unit_test(resizes_as_pillow_does),
        cmocka_unit_test(no_cut_file_loads),
        cmocka_unit_test(a_cut_jpeg_is_not_mended_by_an_end_marker),
        cmocka_unit_test(an_overfull_huffman_table_is_found_anywhere),
        cmocka_unit_test(says_what_a_file_is),
        cmocka_unit_test(odd_but_valid_bitmaps_load),
        cmocka_unit_test(odd_but_valid_jpegs_load),
        cmocka_unit_test(a_written_png_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
