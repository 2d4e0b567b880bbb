// A mask's values as people write them, and the class that each is nearest to.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "data/masks.h"
#include "data/view.h"

static int64_t channel_of(int32_t value, int channel) {
    return value & MASK_COLOUR ? value >> 8 * channel & 0xFF : value;
}

int64_t mask_distance(int32_t value, int32_t other) {
    int64_t sum = 0;
    for (int channel = 0; channel < 3; channel++) {
        int64_t difference = channel_of(value, channel) - channel_of(other, channel);
        sum += difference * difference;
    }
    return sum;
}

int32_t mask_nearest_class(const struct mask_classes *classes, int32_t value) {
    if (value < classes->count && classes->values[value] == value)
        return value;
    int32_t best = 0;
    for (int32_t index = 1; index < classes->count && classes->values[best] != value; index++)
        if (mask_distance(value, classes->values[index]) <
            mask_distance(value, classes->values[best]))
            best = index;
    return best;
}

struct short_text mask_value_text(const struct mask_classes *classes, int32_t value) {
    struct short_text result;
    if (value & MASK_COLOUR || (classes->by_colour && value <= UINT8_MAX))
        snprintf(result.text, sizeof result.text, "#%06x",
                 (unsigned)(value & MASK_COLOUR ? value ^ MASK_COLOUR : value * 0x010101));
    else
        snprintf(result.text, sizeof result.text, "%d", value);
    return result;
}

void mask_classes_print(FILE *stream, const struct mask_classes *classes) {
    for (int index = 0; index < classes->count; index++) {
        int32_t value = classes->values[index];
        fprintf(stream, "%s%s", index ? "," : "", mask_value_text(classes, value).text);
        if (classes->has_palette && value <= UINT8_MAX)
            fprintf(stream, "=#%02x%02x%02x", classes->palette[value][0],
                    classes->palette[value][1], classes->palette[value][2]);
    }
}

static bool read_colour(const char **text, uint8_t colour[3]) {
    if (**text != '#' || strspn(*text + 1, "0123456789abcdefABCDEF") != 6)
        return false;
    unsigned long packed = strtoul(*text + 1, NULL, 16);
    for (int channel = 0; channel < 3; channel++)
        colour[channel] = (uint8_t)(packed >> 8 * (2 - channel));
    *text += 7;
    return true;
}

static bool read_value(const char **text, struct mask_classes *classes, int32_t *value) {
    uint8_t colour[3];
    size_t digits = strspn(*text, "0123456789");
    if (read_colour(text, colour)) {
        *value = mask_value_of_colour(colour);
        return classes->by_colour = true;
    }
    if (digits == 0 || digits > 7)
        return false;
    *value = (int32_t)strtol(*text, NULL, 10);
    *text += digits;
    if (**text != '=')
        return true;
    ++*text;
    return classes->has_palette =
               *value <= UINT8_MAX && read_colour(text, classes->palette[*value]);
}

tly_status mask_classes_read(const char *text, struct mask_classes *classes) {
    *classes = (struct mask_classes){0};
    do {
        text += strspn(text, " ");
        const char *start = text;
        if (classes->count == MOST_MASK_CLASSES)
            return FAIL(TLY_INVALID, "there are more than %d", MOST_MASK_CLASSES);
        int32_t *value = &classes->values[classes->count++];
        if (!read_value(&text, classes, value) || !strchr(",", *(text += strspn(text, " "))))
            return FAIL(TLY_INVALID,
                        "'%.*s' is neither a whole number nor a colour such as #ff8000",
                        (int)strcspn(start, ","), start);
        for (const int32_t *earlier = classes->values; earlier < value; earlier++)
            if (*earlier == *value)
                return FAIL(TLY_INVALID, "%s is given twice",
                            mask_value_text(classes, *value).text);
    } while (*text++);
    return TLY_OK;
}
