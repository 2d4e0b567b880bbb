#include <string.h>

#include "ops/darknet/box.h"
#include "tasks/boxes/boxes.h"
#include "tests/support/test.h"

enum { HEIGHT = 40, WIDTH = 64, ROWS = 50 };

// A white rectangle that touches no edge, and its box.
static void draw_example(uint8_t pixels[HEIGHT][WIDTH], struct labelled_box *labels) {
    memset(pixels, 0, sizeof(uint8_t[HEIGHT][WIDTH]));
    for (int y = 20; y < 30; y++)
        memset(&pixels[y][8], 255, 16);
    memset(labels, 0, MOST_BOXES * sizeof *labels);
    labels[0] = (struct labelled_box){1, {0.25F, 0.625F, 0.25F, 0.25F}};
}

static void boxes_stay_on_their_objects(void **state) {
    (void)state;
    uint8_t pixels[HEIGHT][WIDTH], spare[HEIGHT * WIDTH];
    struct labelled_box labels[MOST_BOXES];
    struct jitter jitter = {{HEIGHT, WIDTH, 1}, TLY_U8, 0.2F, 7, spare, 0};
    int mirrored = 0, clipped = 0;
    for (int row = 0; row < ROWS; row++) {
        draw_example(pixels, labels);
        jitter_picture(&jitter, row, pixels);
        jitter_boxes(&jitter, row, labels);
        double area = 0, x = 0, y = 0;
        for (int down = 0; down < HEIGHT; down++)
            for (int across = 0; across < WIDTH; across++) {
                double share = pixels[down][across] / 255.0 / (HEIGHT * WIDTH);
                area += share;
                x += share * (across + 0.5) / WIDTH;
                y += share * (down + 0.5) / HEIGHT;
            }
        struct box box = labels[0].box;
        assert_int_equal(labelled_box_count(labels), 1);
        assert_float_equal(box.x, (float)(x / area), 0.003);
        assert_float_equal(box.y, (float)(y / area), 0.003);
        assert_float_equal(box.width * box.height, area, 0.003);
        mirrored += box.x > 0.5F;
        clipped += box.x <= box.width / 2;
    }
    assert_in_range(mirrored, ROWS / 4, 3 * ROWS / 4);
    assert_true(clipped > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(boxes_stay_on_their_objects)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
