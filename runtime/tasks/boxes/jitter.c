// Darknet's augmentation for detectors: each edge of a picture moves in or out, half of the
// pictures are mirrored, and the boxes go along. It sits between the loader and the session,
// since a layer could not move the labels.
#include "tasks/boxes/boxes.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

// What is shown along one axis, in fractions of the picture. A negative length mirrors it.
struct shown {
    float start, length;
};

static struct shown draw_shown(const struct jitter *jitter, int64_t row, bool across) {
    uint64_t key = random_mix(random_mix(jitter->key, (uint64_t)(jitter->first_row + row)), across);
    float start = jitter->amount * (2 * random_unit(random_mix(key, 0)) - 1);
    float end = 1 + jitter->amount * (2 * random_unit(random_mix(key, 1)) - 1);
    bool mirrored = across && random_mix(key, 2) % 2;
    return mirrored ? (struct shown){end, start - end} : (struct shown){start, end - start};
}

// The two source pixels on either side of a target pixel. Past its edges a picture repeats them.
struct neighbours {
    int64_t before, after;
    float share; // of the second
};

static struct neighbours neighbours_of(struct shown view, int64_t pixel, int64_t size) {
    float place = view.start * (float)size + view.length * ((float)pixel + 0.5F) - 0.5F;
    place = place > 0 ? place : 0;
    int64_t before = size_min((int64_t)place, size - 1);
    return (struct neighbours){before, size_min(before + 1, size - 1), place - (float)before};
}

static float value_at(const struct jitter *jitter, int64_t at) {
    return jitter->type == TLY_U8 ? (float)jitter->spare[at] : ((const float *)jitter->spare)[at];
}

static float blend(const struct jitter *jitter, int64_t line, struct neighbours pixels) {
    float before = value_at(jitter, line + pixels.before * jitter->shape.channels);
    return before +
           pixels.share * (value_at(jitter, line + pixels.after * jitter->shape.channels) - before);
}

void jitter_picture(const struct jitter *jitter, int64_t row, void *pixels) {
    struct shape shape = jitter->shape;
    struct shown down = draw_shown(jitter, row, false), across = draw_shown(jitter, row, true);
    memcpy(jitter->spare, pixels,
           (size_t)shape_size(shape) * (jitter->type == TLY_U8 ? 1 : sizeof(float)));
    for (int64_t y = 0, at = 0; y < shape.height; y++) {
        struct neighbours lines = neighbours_of(down, y, shape.height);
        int64_t above = lines.before * shape.width * shape.channels;
        int64_t below = lines.after * shape.width * shape.channels;
        for (int64_t x = 0; x < shape.width; x++) {
            struct neighbours columns = neighbours_of(across, x, shape.width);
            for (int64_t channel = 0; channel < shape.channels; channel++) {
                float upper = blend(jitter, above + channel, columns);
                float lower = blend(jitter, below + channel, columns);
                float value = upper + lines.share * (lower - upper);
                if (jitter->type == TLY_U8)
                    ((uint8_t *)pixels)[at++] = (uint8_t)(value + 0.5F);
                else
                    ((float *)pixels)[at++] = value;
            }
        }
    }
}

void jitter_boxes(const struct jitter *jitter, int64_t row, struct labelled_box *labels) {
    struct shown down = draw_shown(jitter, row, false), across = draw_shown(jitter, row, true);
    int count = labelled_box_count(labels), kept = 0;
    for (int i = 0; i < count; i++) {
        struct box box = labels[i].box;
        box = box_clip((struct box){(box.x - across.start) / across.length,
                                    (box.y - down.start) / down.length,
                                    box.width / fabsf(across.length), box.height / down.length});
        if (box.width > 0 && box.height > 0)
            labels[kept++] = (struct labelled_box){labels[i].class_index, box};
    }
    memset(labels + kept, 0, (size_t)(count - kept) * sizeof *labels);
}
