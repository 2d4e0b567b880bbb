// What a TIFF's tags say about its pixels: pages, levels, palettes and missing data.
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

#include "base/arithmetic.h"
#include "data/pictures/picture.h"
#include "tests/support/command.h"

enum { TILE = 16 };

// One grey page. Its left half holds `left` and its right half `right`.
struct page {
    int height, width, bits;
    float left, right;
    const char *description, *no_data;
    bool tiled, first_tile_only, white_is_zero, blue, has_child;
    int padded_from; // the column from which it holds 0, or 0
};

static void describe(TIFF *file, struct page page) {
    static const TIFFFieldInfo no_data = {TIFFTAG_GDAL_NODATA, -1, -1, TIFF_ASCII,
                                          FIELD_CUSTOM,        1,  0,  "NoData"};
    TIFFSetField(file, TIFFTAG_IMAGELENGTH, page.height);
    TIFFSetField(file, TIFFTAG_IMAGEWIDTH, page.width);
    TIFFSetField(file, TIFFTAG_BITSPERSAMPLE, page.bits);
    TIFFSetField(file, TIFFTAG_SAMPLEFORMAT,
                 page.bits == 32 ? SAMPLEFORMAT_IEEEFP : SAMPLEFORMAT_UINT);
    TIFFSetField(file, TIFFTAG_PHOTOMETRIC,
                 page.blue            ? PHOTOMETRIC_PALETTE
                 : page.white_is_zero ? PHOTOMETRIC_MINISWHITE
                                      : PHOTOMETRIC_MINISBLACK);
    TIFFSetField(file, page.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP,
                 page.tiled ? TILE : page.height);
    if (page.tiled)
        TIFFSetField(file, TIFFTAG_TILEWIDTH, TILE);
    uint16_t black[256] = {0}, ramp[256];
    for (int index = 0; index < 256; index++)
        ramp[index] = (uint16_t)(index * 257);
    if (page.blue)
        TIFFSetField(file, TIFFTAG_COLORMAP, black, black, ramp);
    if (page.description)
        TIFFSetField(file, TIFFTAG_IMAGEDESCRIPTION, page.description);
    if (page.no_data) {
        TIFFMergeFieldInfo(file, &no_data, 1);
        TIFFSetField(file, TIFFTAG_GDAL_NODATA, page.no_data);
    }
    if (page.has_child)
        TIFFSetField(file, TIFFTAG_SUBIFD, 1, (uint64_t[]){0});
}

static void write_page(TIFF *file, struct page page) {
    describe(file, page);
    int width = page.tiled ? TILE : page.width, count = width * (page.tiled ? TILE : page.height);
    uint32_t blocks = page.tiled && !page.first_tile_only ? TIFFNumberOfTiles(file) : 1;
    float *block = calloc((size_t)count, sizeof *block);
    for (uint32_t number = 0; number < blocks; number++) {
        for (int at = 0; at < count; at++) {
            int x = (int)number % (int)divide_up(page.width, width) * width + at % width;
            float value = page.padded_from && x >= page.padded_from ? 0
                          : 2 * x < page.width                      ? page.left
                                                                    : page.right;
            if (page.bits == 8)
                ((uint8_t *)block)[at] = (uint8_t)value;
            else if (page.bits == 16)
                memcpy((char *)block + 2 * at, &(uint16_t){(uint16_t)value}, 2);
            else
                block[at] = value;
        }
        assert_true((page.tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip)(
                        file, number, block, count * page.bits / 8) > 0);
    }
    free(block);
    assert_true(TIFFWriteDirectory(file));
}

static void write_pages(const char *name, const struct page *pages, size_t count) {
    TIFF *file = TIFFOpen(scratch_text(name, ""), "w");
    for (size_t index = 0; index < count; index++)
        write_page(file, pages[index]);
    TIFFClose(file);
}

#define WRITE(name, ...)                                  \
    write_pages(name, (const struct page[]){__VA_ARGS__}, \
                COUNT_OF(((const struct page[]){__VA_ARGS__})))
#define PAGE(side, depth, left_value, right_value, ...) \
    { side, side, depth, .left = (left_value), .right = (right_value), __VA_ARGS__ }

// What a model with that input line sees of a.tif, times `scale`.
static const char *seen(const char *input, double scale, const char *options) {
    scratch_text("see.net", formatted("input %s\n", input));
    const json_t *values = json_object_get(
        json_line(tensortally(0, "predict see.net a.tif --json %s", options).output, 0), "output");
    const char *text = "";
    for (size_t at = 0; at < json_array_size(values); at++)
        text = formatted("%s%s%.0f", text, at ? " " : "",
                         scale * json_number_value(json_array_get(values, at)));
    return text;
}

static const char *refusal(const char *input, const char *options) {
    scratch_text("see.net", formatted("input %s\n", input));
    return tensortally(2, "predict see.net a.tif %s", options).errors;
}

static void write_stack(const char *description) {
    WRITE("a.tif", PAGE(4, 8, 10, 10, .description = description), PAGE(4, 8, 120, 120, ),
          PAGE(4, 8, 250, 250, ));
}

static void pages_are_channels_only_if_nothing_says_otherwise(void **state) {
    (void)state;
    const char *const channels[] = {NULL, "ImageJ=1.5\nimages=3\nchannels=3\n",
                                    "<OME><Pixels SizeC=\"3\" SizeZ=\"1\"/></OME>"};
    const char *const others[] = {"ImageJ=1.5\nimages=3\nslices=3\n",
                                  "<OME><Pixels SizeC=\"1\" SizeT=\"3\"/></OME>",
                                  "{\"shape\": [3, 4, 4], \"axes\": \"ZYX\"}"};
    for (size_t index = 0; index < COUNT_OF(channels); index++) {
        write_stack(channels[index]);
        assert_string_equal(seen("1x1x3", 255, ""), "10 120 250");
        assert_contains(refusal("1x1x1", ""), "--page");
        assert_contains(refusal("1x1x2", ""), "--page");
        write_stack(others[index]);
        assert_contains(refusal("1x1x3", ""), "--page");
        assert_string_equal(seen("1x1x1", 255, "--page 2"), "250");
        assert_contains(refusal("1x1x1", "--page 3"), "its last is page 2");
    }
    WRITE("a.tif", PAGE(4, 8, 10, 10, .description = channels[1]));
    assert_contains(refusal("1x1x3", ""), "ImageJ's own layout");
}

static void every_kind_of_pyramid_gives_its_levels(void **state) {
    (void)state;
    WRITE("a.tif", PAGE(32, 8, 1, 1, .has_child = true), PAGE(16, 8, 10, 10, ),
          PAGE(32, 8, 2, 2, .has_child = true), PAGE(16, 8, 20, 20, ));
    assert_string_equal(seen("1x1x2", 255, ""), "1 2");
    assert_string_equal(seen("1x1x2 level=1", 255, ""), "10 20");
    assert_string_equal(seen("1x1x1 level=1", 255, "--page 1"), "20");
    WRITE("a.tif", {224, 112, 8, 10, 10, .tiled = true},
          {112, 64, 8, 20, 20, .tiled = true, .padded_from = 56},
          {64, 32, 8, 30, 30, .tiled = true, .padded_from = 28});
    assert_string_equal(seen("1x2x1 level=1", 255, ""), "20 20");
    assert_string_equal(seen("1x2x1 level=2", 255, ""), "30 30");
}

static void a_display_palette_does_not_change_a_measurement(void **state) {
    (void)state;
    WRITE("a.tif", {1, 2, 8, 85, 255, .blue = true});
    assert_string_equal(seen("1x2x1", 255, ""), "85 255");
    assert_string_equal(seen("1x2x3", 255, ""), "0 0 0 0 85 255");
}

static void pixels_without_data_are_filled(void **state) {
    (void)state;
    WRITE("a.tif", PAGE(2, 32, -9999, 8, .no_data = "-9999"));
    assert_string_equal(seen("1x2x1", 1, ""), "0 8");
    assert_string_equal(seen("1x1x1", 1, ""), "4");
    WRITE("a.tif", PAGE(2, 32, NAN, 8, .no_data = "nan"));
    assert_string_equal(seen("1x2x1", 1, ""), "0 8");
    WRITE("a.tif", PAGE(2, 16, 65535, 8, .no_data = "65535"));
    assert_string_equal(seen("1x2x1", 65535, ""), "0 8");
    WRITE("a.tif", PAGE(2, 8, 255, 8, .no_data = "255"));
    assert_string_equal(seen("1x2x1", 255, ""), "0 8");
    WRITE("a.tif", PAGE(2, 32, -FLT_MAX, 8, .no_data = "-3.40282e+38"));
    assert_string_equal(seen("1x2x1", 1, ""), "0 8");
    WRITE("a.tif", PAGE(2, 32, NAN, 8, ));
    assert_contains(refusal("1x2x1", ""), "not finite");

    TIFF *file = TIFFOpen(scratch_text("a.tif", ""), "w");
    describe(file, (struct page){1, 2, 8, .no_data = "255"});
    TIFFSetField(file, TIFFTAG_SAMPLESPERPIXEL, 3);
    TIFFSetField(file, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    TIFFSetField(file, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB);
    assert_true(TIFFWriteEncodedStrip(file, 0, (uint8_t[]){255, 255, 255, 255, 7, 9}, 6) > 0);
    TIFFClose(file);
    assert_string_equal(seen("1x2x3", 255, ""), "0 255 0 7 0 9");
}

static const char *mask_shares(struct page mask, const char *options) {
    WRITE("pairs/images/a.tif", PAGE(32, 8, 0, 200, ));
    WRITE("pairs/masks/a.tif", mask);
    scratch_text("masks.net", "input 32x32x1\nconv 3 size=1\nloss pixel_softmax\n");
    return tensortally(0, "train masks.net --data pairs --steps 1 %s", options).errors;
}

static void a_mask_means_what_its_tags_say(void **state) {
    (void)state;
    assert_contains(
        mask_shares((struct page)PAGE(32, 8, 0, 0, .white_is_zero = true), "--mask-values 0,255"),
        "mask value 255  100.00%");
    struct page sparse = PAGE(32, 8, 1, 1, .no_data = "7", .tiled = true, .first_tile_only = true);
    assert_contains(mask_shares(sparse, ""), "ignored       75.00%");
    assert_contains(mask_shares(sparse, "--mask-values 1,7"), "mask value 7  75.00%");
    sparse.bits = 32;
    sparse.no_data = "nan";
    assert_contains(mask_shares(sparse, ""), "ignored       75.00%");
}

// Trains a model that passes its input on, and returns what it then sees of a.tif.
static const char *seen_after_training(const char *input, int bits, float low, float high) {
    WRITE("deep/a/0.tif", PAGE(2, bits, low, 9999, .no_data = "9999"));
    WRITE("deep/b/0.tif", PAGE(2, bits, high, high, ));
    WRITE("a.tif", PAGE(2, bits, (low + high) / 2, high, ));
    scratch_text("deep.net", formatted("input %s name=in\ndense classes\n", input));
    tensortally(0, "train deep.net --data deep --save deep.safetensors");
    tensortally(0, "train deep.net --data deep --init deep.safetensors --save again.safetensors");
    const json_t *values = json_object_get(
        json_line(
            tensortally(0, "predict deep.net --weights again.safetensors --until in a.tif --json")
                .output,
            0),
        "output");
    return formatted("%.2f %.2f", json_number_value(json_array_get(values, 0)),
                     json_number_value(json_array_get(values, 1)));
}

static void deep_pictures_are_scaled_by_the_range_that_they_use(void **state) {
    (void)state;
    assert_string_equal(seen_after_training("1x2x1", 16, 0, 4094), "0.50 1.00");
    assert_string_equal(seen_after_training("1x2x1", 16, 32000, 33000), "0.50 1.00");
    assert_string_equal(seen_after_training("1x2x1", 32, -1000, 3000), "0.50 1.00");
    assert_string_equal(seen_after_training("1x2x1 mean=0.5 std=0.25", 32, 1e-5F, 3e-5F),
                        "0.00 2.00");
    assert_string_equal(seen_after_training("1x2x1", 32, 0.1F, 0.9F), "0.50 0.90");
    assert_string_equal(seen_after_training("1x2x1 mean=100 std=50", 32, 100, 300), "2.00 4.00");
    assert_string_equal(seen("1x2x1", 100, "--pixel-range 100:500"), "25 50");
    assert_contains(refusal("1x2x1", "--pixel-range 5:5"), "LOW:HIGH");
}

static int64_t bytes_read_by_this_process(void) {
    FILE *counters = fopen("/proc/self/io", "r");
    char line[64] = "";
    if (!counters)
        skip();
    assert_non_null(fgets(line, sizeof line, counters));
    fclose(counters);
    return strtoll(line + strlen("rchar:"), NULL, 10);
}

// Bands come from the bottom up under a vertical flip.
static void a_long_strip_is_not_decoded_again_for_each_band(void **state) {
    (void)state;
    enum { SIDE = 3072, BAND = 32 };
    TIFF *file = TIFFOpen(scratch_text("long.tif", ""), "w");
    describe(file, (struct page)PAGE(SIDE, 8, 0, 0, ));
    TIFFSetField(file, TIFFTAG_COMPRESSION, COMPRESSION_PACKBITS);
    uint8_t *lines = malloc((size_t)SIDE * BAND);
    for (uint32_t y = 0; y < SIDE; y++)
        assert_int_equal(TIFFWriteScanline(file, memset(lines, (int)y % 251, SIDE), y, 0), 1);
    TIFFClose(file);

    struct view view = {.shape.channels = 1, .depth = DEPTH_8};
    struct picture_facts facts;
    struct work_buffer buffer;
    struct picture_reader *reader = NULL;
    assert_ok(picture_survey(scratch_path("long.tif"), view, &facts));
    assert_ok(work_buffer_reserve(facts.decoder_bytes, &buffer));
    assert_ok(picture_open(scratch_path("long.tif"), view, buffer, &reader));
    int64_t before = bytes_read_by_this_process();
    for (int top = SIDE - BAND; top >= 0; top -= BAND) {
        assert_ok(picture_fetch(reader, (struct rectangle){top, 0, BAND, SIDE}, lines));
        for (int y = 0; y < BAND; y++)
            assert_int_equal(lines[y * SIDE + SIDE - 1], (top + y) % 251);
    }
    // Most lines came from the scratch copy, and each only once.
    assert_in_range(bytes_read_by_this_process() - before, SIDE * SIDE / 2, 2 * SIDE * SIDE);
    picture_close(reader);
    work_buffer_release(&buffer);
    free(lines);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_are_channels_only_if_nothing_says_otherwise),
        cmocka_unit_test(every_kind_of_pyramid_gives_its_levels),
        cmocka_unit_test(a_display_palette_does_not_change_a_measurement),
        cmocka_unit_test(pixels_without_data_are_filled),
        cmocka_unit_test(a_mask_means_what_its_tags_say),
        cmocka_unit_test(deep_pictures_are_scaled_by_the_range_that_they_use),
        cmocka_unit_test(a_long_strip_is_not_decoded_again_for_each_band),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
