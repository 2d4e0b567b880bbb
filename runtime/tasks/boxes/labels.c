// Darknet's label files: a text file for each picture, with `class x y width height` lines.
#include "tasks/boxes/boxes.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"

struct label_file {
    int64_t classes, skipped;
    struct labelled_box *labels;
    int count;
};

static tly_status read_line(void *context, char *line, int number) {
    (void)number;
    struct label_file *file = context;
    float values[5];
    int count = 0;
    line[strcspn(line, "#")] = '\0';
    for (char *rest, *word = strtok_r(line, " \t", &rest); word;
         word = strtok_r(NULL, " \t", &rest), count++) {
        double value;
        if (!text_to_number(word, &value))
            return FAIL(TLY_INVALID, "'%.60s' is not a number; a label is: class x y width height",
                        word);
        if (count < 5)
            values[count] = (float)value;
    }
    if (count == 0)
        return TLY_OK;
    if (count != 5)
        return FAIL(TLY_INVALID, "a label is five numbers, class x y width height, not %d", count);

    struct labelled_box label = {values[0], {values[1], values[2], values[3], values[4]}};
    TRY(labelled_box_check(label, file->classes));
    label.box = box_clip(label.box);
    if (label.box.width <= 0 || label.box.height <= 0)
        file->skipped++;
    else if (file->count == MOST_BOXES)
        return FAIL(TLY_INVALID, "a picture may have at most %d boxes", MOST_BOXES);
    else
        file->labels[file->count++] = label;
    return TLY_OK;
}

tly_status labels_read(const char *path, int64_t classes, struct labelled_box labels[MOST_BOXES],
                       int64_t *skipped) {
    memset(labels, 0, MOST_BOXES * sizeof *labels);
    struct label_file file = {.classes = classes, .labels = labels};
    TRY(text_read_lines(path, MOST_LABEL_BYTES, read_line, &file));
    *skipped += file.skipped;
    return TLY_OK;
}

// Whether there is a file at the picture's path with `length` bytes at `place` replaced by `word`
// and with the extension .txt.
static bool try_path(char path[PATH_MAX], const char *picture, const char *place, size_t length,
                     const char *word) {
    const char *rest = place + length, *dot = strrchr(rest, '.');
    size_t kept = dot && !strchr(dot, '/') ? (size_t)(dot - rest) : strlen(rest);
    int size = snprintf(path, PATH_MAX, "%.*s%s%.*s.txt", (int)(place - picture), picture, word,
                        (int)kept, rest);
    return size < PATH_MAX && access(path, F_OK) == 0;
}

// Darknet replaces the first "images" in the path, which fails under a folder such as ~/images.
// So each is tried, from the last.
static tly_status find_label_file(const char *picture, char path[PATH_MAX]) {
    static const char *const folders[] = {"images", "JPEGImages", "raw"};
    for (size_t place = strlen(picture); place-- > 0;)
        for (size_t i = 0; i < COUNT_OF(folders); i++)
            if (strncmp(picture + place, folders[i], strlen(folders[i])) == 0 &&
                try_path(path, picture, picture + place, strlen(folders[i]), "labels"))
                return TLY_OK;
    if (try_path(path, picture, picture, 0, ""))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%s: it has no label file: neither %s nor the same under 'labels' in place of "
                "'images'. A picture without objects takes an empty one",
                picture, path);
}

static tly_status read_boxes(const void *context, const char *picture, float *row) {
    struct box_labels *labels = (struct box_labels *)context;
    char path[PATH_MAX];
    TRY(find_label_file(picture, path));
    return labels_read(path, labels->classes, (struct labelled_box *)row, &labels->skipped);
}

static void invent_boxes(const void *context, uint64_t key, float *row) {
    const struct box_labels *source = context;
    struct labelled_box *labels = memset(row, 0, MOST_BOXES * sizeof *labels);
    for (uint64_t i = 0, count = 1 + random_mix(key, 0) % 4; i < count; i++) {
        uint64_t box_key = random_mix(key, 1 + i);
        float width = 0.1F + 0.4F * random_unit(random_mix(box_key, 0));
        float height = 0.1F + 0.4F * random_unit(random_mix(box_key, 1));
        labels[i] = (struct labelled_box){
            (float)(random_mix(box_key, 2) % (uint64_t)source->classes),
            {width / 2 + (1 - width) * random_unit(random_mix(box_key, 3)),
             height / 2 + (1 - height) * random_unit(random_mix(box_key, 4)), width, height}};
    }
}

void box_labels_start(struct box_labels *labels, int64_t classes) {
    *labels = (struct box_labels){{labels, read_boxes, invent_boxes}, .classes = classes};
}
