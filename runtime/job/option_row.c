#include "job/option_row.h"

#include "base/display.h"
#include "base/error.h"

void option_clear(const struct option_row *row, void *fields) {
    void *field = (char *)fields + row->offset;
    if (row->type == OPTION_INTEGER)
        *(int64_t *)field = (int64_t)row->absent;
    if (row->type == OPTION_NUMBER)
        *(double *)field = row->absent;
}

static tly_status check_range(const struct option_row *row, double value, const char *text) {
    if (value < row->least)
        return FAIL(TLY_INVALID, "%s is less than %s", text, text_of_number(row->least).text);
    if (row->most != 0 && value > row->most)
        return FAIL(TLY_INVALID, "%s is more than %s", text, text_of_number(row->most).text);
    return TLY_OK;
}

static tly_status read_word(const struct option_row *row, const char *text, void *field) {
    int index = text_find_word(text, row->words);
    if (index < 0)
        return FAIL(TLY_INVALID, "unknown value '%s'; %s", text,
                    text_suggest(text, row->words).text);
    *(const char **)field = row->words[index];
    return TLY_OK;
}

tly_status option_read(const struct option_row *row, const char *text, void *fields) {
    void *field = (char *)fields + row->offset;
    struct texts *texts = field;
    text = text ? text : row->type == OPTION_FLAG ? "yes" : "";
    if (!*text)
        return FAIL(TLY_INVALID, "the value is empty");
    switch (row->type) {
    case OPTION_FLAG:
        *(bool *)field = text_same_word(text, "yes");
        if (!*(bool *)field && !text_same_word(text, "no"))
            return FAIL(TLY_INVALID, "'%s' is neither yes nor no", text);
        return TLY_OK;
    case OPTION_TEXT:
        *(const char **)field = text;
        return TLY_OK;
    case OPTION_TEXTS:
        if (texts->count == MOST_REPEATS)
            return FAIL(TLY_INVALID, "given more than %d times", MOST_REPEATS);
        texts->items[texts->count++] = text;
        return TLY_OK;
    case OPTION_INTEGER:
        if (!text_to_integer(text, field))
            return FAIL(TLY_INVALID, "'%s' is not a whole number", text);
        return check_range(row, (double)*(int64_t *)field, text);
    case OPTION_NUMBER:
        if (!text_to_number(text, field))
            return FAIL(TLY_INVALID, "'%s' is not a number", text);
        return check_range(row, *(double *)field, text);
    case OPTION_SIZE:
        TRY(text_to_size(text, field));
        return check_range(row, (double)*(int64_t *)field, text);
    default:
        return read_word(row, text, field);
    }
}

const char *option_text(const struct option_row *row, const void *fields, struct short_text *room) {
    const void *field = (const char *)fields + row->offset;
    switch (row->type) {
    case OPTION_FLAG:
        return *(const bool *)field ? "yes" : NULL;
    case OPTION_NUMBER:
        *room = text_of_number(*(const double *)field);
        return *(const double *)field != row->absent ? room->text : NULL;
    case OPTION_INTEGER:
    case OPTION_SIZE:
        *room = text_of_integer(*(const int64_t *)field);
        return *(const int64_t *)field != (int64_t)row->absent ? room->text : NULL;
    default:
        return *(const char *const *)field;
    }
}

tly_option option_describe(const struct option_row *row, const char *group) {
    return (tly_option){row->name,     row->value, row->help,   group,
                        row->fallback, row->words, row->letter, row->required};
}
