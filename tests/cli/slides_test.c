// TIFF files, and pictures that are never whole in memory.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

#include "base/arithmetic.h"
#include "data/pictures/picture.h"
#include "tests/support/command.h"

struct form {
    const char *mode;
    int height, width, channels, bits;
    int tile; // 0 for strips
    int compression;
    bool planar;
};

// Glass, but for a block of tissue.
static int shade(int y, int x, int channel) {
    return y / 64 == 1 && x / 64 >= 2 ? (y * 7 + x * 3 + channel * 50) % 256 : 240;
}

static void put_sample(struct form form, void *block, int at, int value) {
    if (form.bits == 8)
        ((uint8_t *)block)[at] = (uint8_t)value;
    else if (form.bits == 16)
        ((uint16_t *)block)[at] = (uint16_t)(value * 257);
    else
        ((float *)block)[at] = (float)value / 255;
}

static void write_level(TIFF *file, struct form form) {
    int height = form.tile ? form.tile : 5, width = form.tile ? form.tile : form.width,
        samples = form.planar ? 1 : form.channels;
    TIFFSetField(file, TIFFTAG_IMAGELENGTH, form.height);
    TIFFSetField(file, TIFFTAG_IMAGEWIDTH, form.width);
    TIFFSetField(file, TIFFTAG_SAMPLESPERPIXEL, form.channels);
    TIFFSetField(file, TIFFTAG_BITSPERSAMPLE, form.bits);
    TIFFSetField(file, TIFFTAG_SAMPLEFORMAT,
                 form.bits == 32 ? SAMPLEFORMAT_IEEEFP : SAMPLEFORMAT_UINT);
    TIFFSetField(file, TIFFTAG_PHOTOMETRIC,
                 form.channels == 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
    TIFFSetField(file, TIFFTAG_PLANARCONFIG,
                 form.planar ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
    TIFFSetField(file, TIFFTAG_COMPRESSION, form.compression);
    TIFFSetField(file, form.tile ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, height);
    if (form.tile)
        TIFFSetField(file, TIFFTAG_TILEWIDTH, width);
    void *block = malloc((size_t)height * (size_t)width * (size_t)samples * sizeof(float));
    uint32_t number = 0;
    for (int plane = 0; plane < form.channels; plane += samples)
        for (int top = 0; top < form.height; top += height)
            for (int left = 0; left < form.width; left += width, number++) {
                int count = (form.tile ? height : (int)size_min(height, form.height - top)) *
                            width * samples;
                for (int at = 0; at < count; at++)
                    put_sample(form, block, at,
                               shade(top + at / samples / width, left + at / samples % width,
                                     plane + at % samples));
                assert_true((form.tile ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip)(
                                file, number, block, (tmsize_t)count * form.bits / 8) > 0);
            }
    free(block);
    assert_true(TIFFWriteDirectory(file));
}

static void write_tiff(const char *name, struct form form, int levels) {
    TIFF *file = TIFFOpen(scratch_text(name, ""), form.mode);
    for (int level = 0; level < levels; level++, form.height /= 2, form.width /= 2) {
        TIFFSetField(file, TIFFTAG_SUBFILETYPE, level ? FILETYPE_REDUCEDIMAGE : 0);
        write_level(file, form);
    }
    TIFFClose(file);
}

static void assert_reads_back(struct form form, int level) {
    int height = form.height >> level, width = form.width >> level;
    scratch_text("pixels.net", formatted("input %dx%dx%d resize=refuse level=%d\n", height, width,
                                         form.channels, level));
    const json_t *values = json_object_get(
        json_line(tensortally(0, "predict pixels.net form.tif --json").output, 0), "output");
    assert_int_equal(json_array_size(values), height * width * form.channels);
    for (int at = 0; at < height * width * form.channels; at++)
        if (fabs(255 * json_number_value(json_array_get(values, (size_t)at)) -
                 shade(at / width % height, at % width, at / width / height)) > 1e-3)
            fail_msg("%d bits, %d channels, tiles of %d: value %d differs", form.bits,
                     form.channels, form.tile, at);
}

static void every_form_reads_back(void **state) {
    (void)state;
    const struct form forms[] = {
        {"w", 75, 141, 3, 8, 0, COMPRESSION_LZW, false},
        {"wb", 75, 141, 1, 16, 32, COMPRESSION_ADOBE_DEFLATE, false},
        {"w8", 75, 141, 3, 16, 16, COMPRESSION_PACKBITS, true},
        {"w", 75, 141, 6, 32, 0, COMPRESSION_NONE, true},
        {"w8b", 75, 141, 5, 8, 48, COMPRESSION_ADOBE_DEFLATE, false},
    };
    for (size_t index = 0; index < COUNT_OF(forms); index++) {
        write_tiff("form.tif", forms[index], 1);
        assert_reads_back(forms[index], 0);
    }
    assert_int_equal(shell("truncate -s -200 $SCRATCH/form.tif").status, 0);
    assert_contains(tensortally(2, "predict pixels.net form.tif").errors, "form.tif: ");
    write_tiff("form.tif", forms[1], 1);
    TIFF *stack = TIFFOpen(scratch_path("form.tif"), "a");
    write_level(stack, forms[1]);
    TIFFClose(stack);
    scratch_text("pixels.net", "input 4x4x1\n");
    assert_contains(tensortally(2, "predict pixels.net form.tif").errors, "--page");
    write_tiff("form.tif", (struct form){"w", 8, 8, 1, 32, 0, COMPRESSION_NONE, false}, 1);
    assert_int_equal(shell("cd $SCRATCH && mkdir -p soft/images soft/masks && cp form.tif "
                           "soft/images && cp form.tif soft/masks")
                         .status,
                     0);
    scratch_text("soft.net", "input 8x8x1\nconv classes size=1\nloss pixel_softmax\n");
    assert_contains(tensortally(2, "train soft.net --data soft").errors, "holds fractions");
    struct form pyramid = {"w", 160, 300, 1, 8, 32, COMPRESSION_LZW, false};
    write_tiff("form.tif", pyramid, 2);
    assert_reads_back(pyramid, 1);
    scratch_text("pixels.net", "input 4x4x1 level=2\n");
    assert_contains(tensortally(2, "predict pixels.net form.tif").errors, "level");
}

static void a_slide_is_a_bag_of_its_tissue(void **state) {
    (void)state;
    write_tiff("slides/a/one.tif", (struct form){"w", 200, 300, 3, 8, 48, COMPRESSION_LZW, false},
               1);
    write_tiff("slides/b/glass.tif", (struct form){"w", 60, 130, 3, 8, 0, COMPRESSION_LZW, false},
               1);
    scratch_text(
        "tiles.net",
        "input 64x64x3 resize=tiles\nmaxpool global\nbag attention gated=yes\ndense classes\n");
    assert_contains(tensortally(0, "train tiles.net --data slides --save tiles.safetensors").errors,
                    "4 tiles in 2 bags");
    const json_t *line = json_line(
        tensortally(0, "predict tiles.net --weights tiles.safetensors slides/a --json --draw drawn")
            .output,
        0);
    const json_t *tiles = json_object_get(line, "tiles");
    assert_int_equal(json_array_size(tiles), 3);
    double attention = 0;
    for (size_t index = 0; index < 3; index++) {
        assert_int_equal(integer_at(json_array_get(tiles, index), "x"),
                         ((const int[]){128, 192, 236})[index]);
        assert_int_equal(integer_at(json_array_get(tiles, index), "y"), 64);
        attention += number_at(json_array_get(tiles, index), "attention");
    }
    assert_true(fabs(attention - 1) < 1e-6);
    struct bitmap drawn;
    assert_ok(picture_load(scratch_path("drawn/one.png"), &drawn));
    assert_true(drawn.shape.width == 300 && drawn.pixels[0] == 240);
    free(drawn.pixels);
}

static void a_picture_larger_than_the_budget_trains(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    write_tiff("large/a/one.tif",
               (struct form){"w", 4096, 3072, 3, 8, 256, COMPRESSION_PACKBITS, false}, 1);
    write_tiff("large/b/one.tif",
               (struct form){"w", 4096, 3072, 3, 8, 0, COMPRESSION_PACKBITS, false}, 1);
    scratch_text("large.net", "batch 1\noptimizer sgd lr=0.1\ninput 4096x3072x3\nconv 4 size=5 "
                              "stride=4\nrelu\nconv 4 stride=2\navgpool global\ndense classes\n");
    const char *run =
        tensortally(0,
                    "train large.net --data large --budget 32MiB --json --save bands.safetensors")
            .output;
    assert_in_range(integer_at(json_line(run, -1), "process_peak_bytes"), 1,
                    32 * MIB); // the picture is 36
    tensortally(0, "train large.net --data large --save uncut.safetensors");
    assert_true(checkpoint_distance("bands.safetensors", "uncut.safetensors") < 1e-5);
    tensortally(3, "train large.net --data large --budget 32MiB --no-split");

    assert_int_equal(shell("cd $SCRATCH/large/b && rm one.tif && echo P5 8000 6000 255 >'a b.pgm' "
                           "&& truncate -s +48000000 'a b.pgm'")
                         .status,
                     0);
    assert_contains(tensortally(3, "train large.net --data large --budget 32MiB").errors,
                    "vips tiffsave 'large/b/a b.pgm' 'large/b/a b.tif' --tile");
}

// Under a budget the reader turns the picture. Behind a layer that does nothing, the model must.
static void augmentation_draws_the_same_in_bands(void **state) {
    (void)state;
    write_tiff("turned/images/a.tif",
               (struct form){"w", 512, 512, 3, 8, 64, COMPRESSION_LZW, false}, 1);
    write_tiff("turned/images/b.tif", (struct form){"w", 512, 512, 3, 8, 0, COMPRESSION_LZW, false},
               1);
    write_tiff("turned/masks/a.tif", (struct form){"w", 512, 512, 1, 8, 64, COMPRESSION_LZW, false},
               1);
    write_tiff("turned/masks/b.tif", (struct form){"w", 512, 512, 1, 8, 0, COMPRESSION_LZW, false},
               1);
    const char *model = "batch 2\noptimizer sgd lr=0.05\ninput 512x512x3\n%srandom_flip "
                        "axis=both\nrandom_turn\nrandom_contrast\nconv 4 pad=same\nstandardize\n"
                        "random_contrast\ndropout\nconv classes pad=same\nloss pixel_softmax\n";
    const char *train = "--data turned --mask-values 0,240 --steps 3 --seed 3 --threads 1";
    scratch_text("turns.net", formatted(model, ""));
    scratch_text("plain.net", formatted(model, "random_brightness 0\n"));
    tensortally(0, "train plain.net %s --save plain", train);
    tensortally(0, "train turns.net %s --save turns --pool-size 700KiB", train); // a picture is 768
    assert_true(checkpoint_distance("plain", "turns") < 1e-5);
}

static void the_price_of_batch_norm_is_told(void **state) {
    (void)state;
    const char *block = "conv 16 pad=same\nbatchnorm\nrelu\n";
    scratch_text("norm.net",
                 formatted("batch 1\ninput 1024x1024x3\n%s%s%s%s%savgpool global\ndense 2\n", block,
                           block, block, block, block));
    assert_contains(tensortally(0, "plan norm.net --pool-size 32MiB").errors,
                    "With --freeze batchnorm it is much cheaper");
    assert_null(strstr(tensortally(0, "plan norm.net").errors, "--freeze"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_reads_back),
        cmocka_unit_test(a_slide_is_a_bag_of_its_tissue),
        cmocka_unit_test(a_picture_larger_than_the_budget_trains),
        cmocka_unit_test(augmentation_draws_the_same_in_bands),
        cmocka_unit_test(the_price_of_batch_norm_is_told),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
