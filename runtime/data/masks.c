// Reads every mask once, to find the classes, their shares, and values that are none.
#include <inttypes.h>

#include "base/display.h"
#include "data/pictures/picture.h"
#include "data/sources/source.h"

enum { MOST_TALLIED = 3072, STRAYS_NAMED = 5 };

struct mask_tally {
    int32_t value;
    bool stray;
    int64_t pixels, solid; // a solid pixel has the same value to its left and above
    int64_t first_file, last_file, file_count;
};

struct mask_survey {
    struct dataset *dataset;
    struct cursor *cursor;
    struct mask_tally tallies[MOST_TALLIED]; // in order of value
    int count;
    int64_t pixels;
    int64_t palette_files[256]; // the first to use each index, from 1
    int32_t lines[];            // two
};

static int64_t survey_bytes(const struct dataset *dataset) {
    return size_add(sizeof(struct mask_survey),
                    size_multiply(dataset->request.labels.mask_size.width, 2 * sizeof(int32_t)));
}

static bool is_ignored(const struct dataset *dataset, int32_t value) {
    return value < 0 || value == dataset->request.labels.ignored;
}

// Takes the marks off; -1 if it is ignored. A file's no-data value is, unless it names a class.
static int32_t plain_value(const struct dataset *dataset, int32_t marked) {
    const struct mask_classes *known = dataset->request.labels.known;
    int32_t value = marked & ~(MASK_FRACTION | MASK_NO_DATA);
    if (is_ignored(dataset, value) ||
        (marked & MASK_NO_DATA &&
         !(known && known->count && known->values[mask_nearest_class(known, value)] == value)))
        return -1;
    return value;
}

// A palette's index stands for its colour if the classes are colours.
static int32_t class_value(const struct dataset *dataset, const struct picture_reader *reader,
                           int32_t plain) {
    const uint8_t *colour =
        dataset->masks.classes->by_colour ? picture_palette_colour(reader, plain) : NULL;
    return colour ? mask_value_of_colour(colour) : plain;
}

void masks_classify(const struct dataset *dataset, const struct picture_reader *reader,
                    int64_t count, int32_t *values) {
    int32_t last = -1, class_index = -1;
    for (int32_t *value = values; value < values + count; *value++ = class_index) {
        if (*value == last)
            continue;
        last = *value;
        int32_t plain = plain_value(dataset, last);
        class_index = plain < 0 ? -1
                                : mask_nearest_class(dataset->masks.classes,
                                                     class_value(dataset, reader, plain));
    }
}

// ---- Counting ----

// NULL once the table is full, which takes far more values than any clean masks have.
static struct mask_tally *find_tally(struct mask_survey *survey, int32_t value) {
    struct mask_tally *tally = survey->tallies, *end = tally + survey->count;
    for (struct mask_tally *past = end; tally < past;) {
        struct mask_tally *middle = tally + (past - tally) / 2;
        if (middle->value == value)
            return middle;
        if (middle->value < value)
            tally = middle + 1;
        else
            past = middle;
    }
    if (survey->count == MOST_TALLIED)
        return NULL;
    memmove(tally + 1, tally, (size_t)(end - tally) * sizeof *tally);
    *tally = (struct mask_tally){.value = value};
    survey->count++;
    return tally;
}

static tly_status check_palette(struct mask_survey *survey, int64_t picture, int32_t value,
                                const uint8_t colour[3]) {
    struct mask_classes *classes = survey->dataset->masks.classes;
    int64_t *first = &survey->palette_files[value];
    if (*first && memcmp(classes->palette[value], colour, 3) != 0)
        return FAIL(
            TLY_INVALID,
            "%s: its palette gives %d another colour than that of %s does; --mask-values says "
            "whether the classes are indices, as in 0,1, or colours, as in '#000000,#ff0000'",
            source_name(survey->dataset, PART_MASK, picture).text, value,
            source_name(survey->dataset, PART_MASK, *first - 1).text);
    *first = *first ? *first : picture + 1;
    memcpy(classes->palette[value], colour, 3);
    classes->has_palette = true;
    return TLY_OK;
}

// A run of one value along a line.
static tly_status count_run(struct mask_survey *survey, int64_t picture, int32_t value,
                            int64_t length, int64_t solid) {
    struct dataset *dataset = survey->dataset;
    struct masks *masks = &dataset->masks;
    const struct picture_reader *reader = survey->cursor->parts[PART_MASK].reader;
    bool is_fraction = value & MASK_FRACTION;
    value = plain_value(dataset, value);
    if (value >= 0 && is_fraction && !dataset->request.labels.known)
        return FAIL(TLY_INVALID,
                    "%s: holds fractions, but a class is a whole number; --mask-values 0,1 takes "
                    "each to the nearest",
                    source_name(dataset, PART_MASK, picture).text);
    if (value < 0) {
        masks->shares->ignored += length;
        return TLY_OK;
    }
    if (dataset->request.labels.known) {
        value = class_value(dataset, reader, value);
        int32_t class_index = mask_nearest_class(masks->classes, value);
        masks->shares->by_class[class_index] += length;
        masks->shares->moved += masks->classes->values[class_index] == value ? 0 : length;
        return TLY_OK;
    }
    struct mask_tally *tally = find_tally(survey, value);
    survey->pixels += length;
    if (!tally)
        return TLY_OK;
    tally->pixels += length, tally->solid += solid;
    if (tally->file_count && tally->last_file == picture)
        return TLY_OK;
    tally->first_file = tally->file_count++ ? tally->first_file : picture;
    tally->last_file = picture;
    const uint8_t *colour = picture_palette_colour(reader, value);
    return colour ? check_palette(survey, picture, value, colour) : TLY_OK;
}

static tly_status count_line(struct mask_survey *survey, int64_t picture, const int32_t *line,
                             const int32_t *above, int64_t width) {
    for (int64_t start = 0, end = 1; start < width; start = end++) {
        int64_t solid = 0;
        for (; end < width && line[end] == line[start]; end++)
            solid += above && above[end] == line[start];
        TRY(count_run(survey, picture, line[start], end - start, solid));
    }
    return TLY_OK;
}

static tly_status count_mask(struct mask_survey *survey, int64_t picture) {
    const struct dataset *dataset = survey->dataset;
    struct pair most = dataset->request.labels.mask_size;
    // Shrinking could hide stray values, but an array has none.
    struct view view = dataset->masks.numbered ? source_view(dataset, PART_MASK)
                                               : source_unscaled_view(dataset, most.width);
    struct pair size = keeps_scale(view.resize) ? dataset_size(dataset, picture) : most;
    for (int64_t top = 0; top < size.height; top += most.height)
        for (int64_t left = 0; left < size.width; left += most.width)
            for (int64_t y = top; y < size_min(top + most.height, size.height); y++) {
                int32_t *line = survey->lines + y % 2 * most.width,
                        *above = survey->lines + (y + 1) % 2 * most.width;
                struct rectangle part = {y, left, 1, size_min(most.width, size.width - left)};
                TRY(source_fetch(dataset, view, picture, part, survey->cursor, line));
                TRY(count_line(survey, picture, line, y > top ? above : NULL, part.width));
            }
    return TLY_OK;
}

// ---- Choosing the classes ----

// Smoothing leaves rare values that form no areas. With `shaded`, a value is also stray if it lies
// within a few grey levels of a commoner one, as JPEG leaves them.
static bool is_stray(const struct mask_survey *survey, const struct mask_tally *tally,
                     bool shaded) {
    enum { RARE = 100, THIN = 10, SHADES = 8 };
    if (tally->pixels * RARE < survey->pixels && tally->solid * THIN < tally->pixels)
        return true;
    for (const struct mask_tally *other = survey->tallies;
         shaded && other < survey->tallies + survey->count; other++)
        if (other->pixels > tally->pixels &&
            mask_distance(other->value, tally->value) <= 3 * SHADES * SHADES)
            return true;
    return false;
}

static tly_status refuse_strays(const struct mask_survey *survey) {
    const struct dataset *dataset = survey->dataset;
    const struct mask_classes *classes = dataset->masks.classes;
    char text[ERROR_MESSAGE_SIZE] = "";
    FILE *stream = fmemopen(text, sizeof text - 1, "w");
    if (!stream)
        return OUT_OF_MEMORY();
    int strays = 0;
    for (const struct mask_tally *tally = survey->tallies; tally < survey->tallies + survey->count;
         tally++)
        if (tally->stray && strays++ < STRAYS_NAMED)
            fprintf(stream, "%s%s in %.100s", strays > 1 ? ", " : "",
                    mask_value_text(classes, tally->value).text,
                    basename(source_name(dataset, PART_MASK, tally->first_file).text));
    fprintf(stream,
            "%s), as smoothing or JPEG leaves them. Name the classes, with any of these that is "
            "one, and other values go to the nearest: --mask-values %s",
            strays > STRAYS_NAMED ? " and more" : "", classes->by_colour ? "'" : "");
    mask_classes_print(stream, classes);
    fputs(classes->by_colour ? "'" : "", stream);
    fclose(stream);
    return FAIL(TLY_INVALID, "%s: the masks have stray values (%s", dataset->request.path, text);
}

static tly_status choose_classes(struct mask_survey *survey) {
    struct masks *masks = &survey->dataset->masks;
    struct mask_classes *classes = masks->classes;
    // Classes numbered 0, 1, 2 lie close together by design, and only their "ignore" value is
    // large. If the second largest value is large too, the values are grey levels.
    enum { LEAST_SHADE = 200, SPARSE = 8 };
    struct mask_tally *tallies = survey->tallies, *end = tallies + survey->count;
    bool shaded = !classes->has_palette && survey->count > 2 &&
                  end[-2].value >= size_min(LEAST_SHADE, SPARSE * survey->count);
    // 0 and 255 in an array are grey levels, not the first and last of 256 classes.
    masks->numbered &= survey->count == 0 ||
                       end[-1].value < size_max(survey->dataset->request.classes,
                                                size_max(LEAST_SHADE, SPARSE * survey->count));
    int strays = 0;
    for (struct mask_tally *tally = tallies; tally < end; tally++)
        strays += tally->stray = !masks->numbered && is_stray(survey, tally, shaded);
    for (struct mask_tally *tally = tallies; tally < end; tally++) {
        // Vessels and dots are thin too. They are one value, whereas smoothing leaves several.
        bool is_everywhere = tally->file_count > 1 && 2 * tally->file_count > survey->dataset->rows;
        if (tally->stray && strays == 1 && (survey->count == 2 || is_everywhere))
            tally->stray = false, strays = 0;
        if (tally->stray)
            continue;
        if ((masks->numbered ? tally->value : classes->count) >= MOST_MASK_CLASSES)
            return FAIL(TLY_INVALID, "%s: the masks have more than the limit of %d classes",
                        survey->dataset->request.path, MOST_MASK_CLASSES);
        for (; masks->numbered && classes->count < tally->value; classes->count++)
            classes->values[classes->count] = classes->count;
        masks->shares->by_class[classes->count] = tally->pixels;
        classes->values[classes->count++] = tally->value;
        classes->by_colour |= (tally->value & MASK_COLOUR) != 0;
    }
    if (survey->count == 0)
        return FAIL(TLY_INVALID, "%s: every pixel of the masks is ignored",
                    survey->dataset->request.path);
    return strays ? refuse_strays(survey) : TLY_OK;
}

static tly_status name_classes(struct dataset *dataset) {
    const struct mask_classes *classes = dataset->masks.classes;
    classes_clear(dataset);
    for (int index = 0; index < classes->count; index++)
        TRY(classes_add(dataset, mask_value_text(classes, classes->values[index]).text));
    if (classes->count <= source_most_classes(dataset))
        return TLY_OK;
    return FAIL(
        TLY_INVALID,
        "%s: the masks have %d values, from %s to %s, but the model has outputs for %" PRId64
        ". `conv classes` takes its size from the data; --mask-values names the classes, and the "
        "loss's ignore= leaves one out",
        dataset->request.path, classes->count, dataset->class_names[0],
        dataset->class_names[classes->count - 1], dataset->request.classes);
}

// Training's masks may be surveyed after evaluation's are opened, so this is done twice.
static void take_known_classes(struct dataset *dataset) {
    const struct mask_classes *known = dataset->request.labels.known;
    struct mask_classes *classes = dataset->masks.classes;
    *classes = *known;
    classes->count = 0;
    for (int index = 0; index < known->count; index++)
        if (!is_ignored(dataset, known->values[index]))
            classes->values[classes->count++] = known->values[index];
}

static tly_status survey_all(struct dataset *dataset, struct cursor *cursor, void *memory) {
    struct mask_survey *survey = memory;
    survey->dataset = dataset;
    survey->cursor = cursor;
    for (int64_t picture = 0; picture < dataset->rows; picture++) {
        tly_status status = count_mask(survey, picture);
        // A damaged file is for dataset_prepare to report, or to leave out.
        TRY(status == TLY_INVALID && dataset->request.skip_unusable ? TLY_OK : status);
    }
    return dataset->request.labels.known ? TLY_OK : choose_classes(survey);
}

tly_status masks_survey(struct dataset *dataset) {
    if (dataset->masks.surveyed)
        return TLY_OK;
    dataset->masks.surveyed = true;
    if (dataset->request.labels.known)
        take_known_classes(dataset);
    if (dataset->request.labels.known && dataset->masks.classes->count == 0)
        return FAIL(TLY_INVALID, "--mask-values names only the value that is ignored");
    TRY(source_with_cursor(dataset, survey_bytes(dataset), survey_all));
    return name_classes(dataset);
}

tly_status masks_open(struct dataset *dataset) {
    struct masks *masks = &dataset->masks;
    const struct mask_classes *known = dataset->request.labels.known;
    masks->classes = calloc(1, sizeof *masks->classes);
    masks->shares = calloc(1, sizeof *masks->shares);
    if (!masks->classes || !masks->shares)
        return OUT_OF_MEMORY();
    dataset->index_bytes +=
        (int64_t)(sizeof *masks->classes + sizeof *masks->shares) + survey_bytes(dataset);
    if (known) {
        take_known_classes(dataset);
        return name_classes(dataset);
    }
    if (!masks->surveyed)
        return dataset->request.classes || (dataset->request.most_bytes &&
                                            cursor_bytes(dataset) > dataset->request.most_bytes)
                   ? TLY_OK
                   : masks_survey(dataset);
    for (; masks->classes->count < size_min(dataset->classes, MOST_MASK_CLASSES);
         masks->classes->count++)
        masks->classes->values[masks->classes->count] = masks->classes->count;
    return TLY_OK;
}
