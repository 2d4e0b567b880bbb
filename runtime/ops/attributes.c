#include "ops/attributes.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"

enum { MOST_KEYS = 48, VALUE_SIZE = 1024 };

struct entry {
    const struct attribute *attribute;
    void *field;
    const char *given;
};

// Leaves one space between words, and none around '=' or ','.
static void tidy_spaces(char *text) {
    char *end = text;
    bool gap = false;
    for (const char *letter = text; *letter; letter++) {
        if (strchr(" \t\r\n", *letter)) {
            gap = true;
            continue;
        }
        if (gap && end > text && !strchr("=,", end[-1]) && !strchr("=,", *letter))
            *end++ = ' ';
        *end++ = *letter;
        gap = false;
    }
    *end = '\0';
}

static tly_status check_range(const struct attribute *attribute, double value) {
    if (value < attribute->least)
        return FAIL(TLY_INVALID, "it must be at least %s", text_of_number(attribute->least).text);
    if (value > attribute->most)
        return FAIL(TLY_INVALID, "it must be at most %s", text_of_number(attribute->most).text);
    return TLY_OK;
}

static tly_status read_integer(const struct attribute *attribute, const char *text,
                               int64_t *value) {
    if (text_to_integer(text, value))
        return check_range(attribute, (double)*value);
    if (*text && text[strspn(text, "0123456789")] == '\0')
        return check_range(attribute, 1e300);
    if (attribute->words)
        return FAIL(TLY_INVALID, "not a whole number or a known word; %s",
                    text_suggest(text, attribute->words).text);
    return FAIL(TLY_INVALID, "'%s' is not a whole number", text);
}

static tly_status read_number(const struct attribute *attribute, const char *text, double *value) {
    if (!text_to_number(text, value))
        return FAIL(TLY_INVALID, "'%s' is not a number%s", text,
                    strchr(text, ',') ? "; decimals take a point" : "");
    return check_range(attribute, *value);
}

// Reads `count` sides from AxBxC. Short of three, one number stands for all.
static tly_status read_sides(const struct attribute *attribute, char *text, int count,
                             int64_t sides[3]) {
    int word = text_find_word(text, attribute->words), found = 0;
    if (word >= 0)
        sides[found++] = -1 - word;
    else if ((*text < '0' || *text > '9') && *text != '-')
        TRY(read_integer(attribute, text, &sides[found++]));
    else
        while (text && found < count)
            TRY(read_integer(attribute, strsep(&text, "xX"), &sides[found++]));
    if (count == 3 && (found < 3 || text))
        return FAIL(TLY_INVALID, "write height x width x channels, such as 28x28x1");
    if (found == 2 && count == 2 && text)
        return FAIL(TLY_INVALID, "write one number, or height x width, such as 3x5");
    if (found == 1)
        sides[1] = sides[0];
    return TLY_OK;
}

static tly_status read_four_sides(const struct attribute *attribute, char *text,
                                  struct sides *field) {
    int64_t sides[4] = {0};
    if (!strchr(text, ',')) {
        TRY(read_sides(attribute, text, 2, sides));
        *field = (struct sides){sides[0], sides[1], sides[0], sides[1]};
        return TLY_OK;
    }
    int found = 0;
    while (text && found < 4)
        TRY(read_integer(attribute, strsep(&text, ","), &sides[found++]));
    if (text || found < 4)
        return FAIL(TLY_INVALID, "write one number, height x width, or top,left,bottom,right");
    *field = (struct sides){sides[0], sides[1], sides[2], sides[3]};
    return TLY_OK;
}

static tly_status read_numbers(const struct attribute *attribute, char *text,
                               struct numbers *numbers) {
    for (numbers->count = 0; text; numbers->count++) {
        if (numbers->count == MOST_NUMBERS)
            return FAIL(TLY_INVALID, "more than %d numbers", MOST_NUMBERS);
        TRY(read_number(attribute, strsep(&text, ","), &numbers->values[numbers->count]));
    }
    return TLY_OK;
}

static tly_status read_choice(const char *text, const char *const *words, int *choice) {
    *choice = text_find_word(text, words);
    return *choice >= 0 ? TLY_OK
                        : FAIL(TLY_INVALID, "unknown word; %s", text_suggest(text, words).text);
}

static tly_status read_value(const struct attribute *attribute, const char *text, void *field) {
    static const char *const answers[] = {"no", "yes", "false", "true", "0", "1", NULL};
    if (attribute->type == ATTRIBUTE_TEXT) {
        *(const char **)field = text;
        return TLY_OK;
    }
    char copy[VALUE_SIZE];
    if (strlen(text) >= sizeof copy)
        return FAIL(TLY_INVALID, "longer than %d bytes", VALUE_SIZE - 1);
    memcpy(copy, text, strlen(text) + 1);
    int64_t sides[3] = {0};
    int choice = text_find_word(text, attribute->words);
    switch (attribute->type) {
    case ATTRIBUTE_INTEGER:
        *(int64_t *)field = -1 - choice;
        return choice >= 0 ? TLY_OK : read_integer(attribute, text, field);
    case ATTRIBUTE_PAIR:
        TRY(read_sides(attribute, copy, 2, sides));
        *(struct pair *)field = (struct pair){sides[0], sides[1]};
        return TLY_OK;
    case ATTRIBUTE_SIDES:
        return read_four_sides(attribute, copy, field);
    case ATTRIBUTE_SHAPE:
        TRY(read_sides(attribute, copy, 3, sides));
        *(struct shape *)field = (struct shape){sides[0], sides[1], sides[2]};
        return TLY_OK;
    case ATTRIBUTE_NUMBER:
        return read_number(attribute, text, field);
    case ATTRIBUTE_NUMBERS:
        return read_numbers(attribute, copy, field);
    case ATTRIBUTE_FLAG:
        TRY(read_choice(text, answers, &choice));
        *(bool *)field = choice % 2;
        return TLY_OK;
    default:
        return read_choice(text, attribute->words, field);
    }
}

// Gives a word of the line to its entry. `keys` lists the entries' keys.
static tly_status assign_word(char *word, const char *subject, struct entry *entries,
                              const char *const *keys) {
    char *equals = strchr(word, '=');
    if (!equals) {
        for (int index = 0; keys[index]; index++)
            if (entries[index].attribute->bare && !entries[index].given) {
                entries[index].given = word;
                return TLY_OK;
            }
        return FAIL(TLY_INVALID, "%s: unexpected '%.60s': write key=value", subject, word);
    }
    *equals = '\0';
    int index = text_find_word(word, keys);
    if (index < 0)
        return FAIL(TLY_INVALID, "%s has no key '%.60s'; %s", subject, word,
                    text_suggest(word, keys).text);
    if (entries[index].given)
        return FAIL(TLY_INVALID, "%s: %s is given twice", subject, keys[index]);
    if (!equals[1])
        return FAIL(TLY_INVALID, "%s: %s= has no value", subject, keys[index]);
    entries[index].given = equals + 1;
    return TLY_OK;
}

static tly_status read_entry(const struct entry *entry, const char *subject) {
    const struct attribute *attribute = entry->attribute;
    const char *text = entry->given ? entry->given : attribute->fallback;
    if (!text)
        return FAIL(TLY_INVALID, attribute->bare ? "%s needs its %s" : "%s needs %s=", subject,
                    attribute->key);
    if (*text && read_value(attribute, text, entry->field) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: %s%c%.60s: %s", subject, attribute->key,
                    attribute->bare ? ' ' : '=', text, tly_error());
    return TLY_OK;
}

static tly_status check_keys_apply(const struct entry *entries, int count, const char *subject) {
    for (const struct entry *kind = entries; kind < entries + count; kind++) {
        if (!kind->attribute->bare || kind->attribute->type != ATTRIBUTE_CHOICE)
            continue;
        int choice = *(const int *)kind->field;
        for (const struct entry *entry = entries; entry < entries + count; entry++) {
            unsigned only_with = entry->attribute->only_with;
            if (entry->given && only_with && !(only_with >> choice & 1))
                return FAIL(TLY_INVALID, "%s= means nothing for %s %s", entry->attribute->key,
                            subject, kind->attribute->words[choice]);
        }
    }
    return TLY_OK;
}

tly_status attributes_read(char *text, const char *subject, const struct attribute_set *sets,
                           int set_count) {
    struct entry entries[MOST_KEYS];
    const char *keys[MOST_KEYS + 1] = {0};
    int count = 0;
    for (const struct attribute_set *set = sets; set < sets + set_count; set++)
        for (const struct attribute *row = set->table; row && row->key && count < MOST_KEYS;
             row++) {
            entries[count] = (struct entry){row, (char *)set->fields + row->offset, NULL};
            keys[count++] = row->key;
        }
    tidy_spaces(text);
    char *rest = NULL;
    for (char *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        TRY(assign_word(word, subject, entries, keys));
    for (int index = 0; index < count; index++)
        TRY(read_entry(&entries[index], subject));
    return check_keys_apply(entries, count, subject);
}
