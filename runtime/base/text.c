#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"

// The C locale is built in: asking for it allocates nothing and cannot fail.
static locale_t plain_locale(void) {
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

bool text_to_integer(const char *text, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll_l(text, &end, 10, plain_locale());
    return end != text && *end == '\0' && errno == 0;
}

bool text_to_number(const char *text, double *value) {
    char *end = NULL;
    *value = strtod_l(text, &end, plain_locale());
    return end != text && *end == '\0' && isfinite(*value);
}

tly_status text_to_size(const char *text, int64_t *bytes) {
    static const char *const units[] = {"",    "B",   "kB",  "MB",  "GB", "TB",
                                        "KiB", "MiB", "GiB", "TiB", "%",  NULL};
    static const double factors[] = {1, 1, 1e3, 1e6, 1e9, 1e12, 0x1p10, 0x1p20, 0x1p30, 0x1p40};
    char *end = NULL;
    long double count = strtold_l(text, &end, plain_locale());
    int unit = text_find_word(end + strspn(end, " "), units);
    if (end == text || unit < 0 || !(count >= 0))
        return FAIL(TLY_INVALID, "'%s' is not a size: write bytes, or such as 512MiB, 6GB or 25%%",
                    text);
    bool share = unit == (int)COUNT_OF(factors);
    if (share && count > 100)
        return FAIL(TLY_INVALID, "'%s' is more than all of the memory", text);
    count *= share ? (long double)machine_memory_limit() / 100 : factors[unit];
    if (count >= 0x1p62L)
        return FAIL(TLY_INVALID, "'%s' is too large a size", text);
    *bytes = llroundl(count);
    return TLY_OK;
}

struct short_text text_of_number(double value) {
    struct short_text result;
    locale_t callers = uselocale(plain_locale());
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(result.text, sizeof result.text, "%.*g", digits, value);
        if (strtod(result.text, NULL) == value)
            break;
    }
    uselocale(callers);
    return result;
}

char *text_trim(char *text) {
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t", text[length - 1]))
        text[--length] = '\0';
    return text;
}

struct short_text text_lower(const char *text) {
    struct short_text lower = {""};
    for (size_t at = 0; text[at] && at + 1 < sizeof lower.text; at++)
        lower.text[at] = (char)tolower_l((unsigned char)text[at], plain_locale());
    return lower;
}

bool text_same_word(const char *left, const char *right) {
    return strcasecmp_l(left, right, plain_locale()) == 0;
}

bool text_ends_with(const char *text, const char *ending) {
    size_t length = strlen(text), tail = strlen(ending);
    return length >= tail && text_same_word(text + length - tail, ending);
}

int text_find_word(const char *word, const char *const *words) {
    for (int index = 0; words && words[index]; index++)
        if (text_same_word(word, words[index]))
            return index;
    return -1;
}

enum { CASE_BIT = 32 };

// Edits between the words' first letters, in any case; swapping two neighbours is one edit.
static size_t edit_distance(const char *left, const char *right) {
    enum { MOST = 48 };
    size_t rows = strnlen(left, MOST), columns = strnlen(right, MOST);
    int64_t edits[MOST + 1][MOST + 1];
    for (size_t row = 0; row <= rows; row++)
        for (size_t column = 0; column <= columns; column++) {
            int64_t best = (int64_t)(row + column);
            if (row > 0 && column > 0) {
                bool differ = (left[row - 1] | CASE_BIT) != (right[column - 1] | CASE_BIT);
                best = size_min(edits[row - 1][column - 1] + differ,
                                size_min(edits[row - 1][column], edits[row][column - 1]) + 1);
            }
            if (row > 1 && column > 1 && left[row - 1] == right[column - 2] &&
                left[row - 2] == right[column - 1])
                best = size_min(best, edits[row - 2][column - 2] + 1);
            edits[row][column] = best;
        }
    return (size_t)edits[rows][columns];
}

static bool abbreviates(const char *start, const char *whole) {
    size_t length = strlen(start);
    return length >= 3 && strncasecmp_l(start, whole, length, plain_locale()) == 0;
}

static bool is_letters(const char *text) {
    while (isalpha_l((unsigned char)*text, plain_locale()))
        text++;
    return !*text;
}

// SIZE_MAX past three typos, or one for every three letters. "conv" is near
// "convolution" too, but not "conv_transpose".
static size_t distance_if_near(const char *word, const char *known) {
    enum { EDIT = 100, MOST_TYPOS = 3 };
    size_t edits = edit_distance(word, known), length = strlen(known);
    if (edits > 1 &&
        (abbreviates(word, known) || (abbreviates(known, word) && is_letters(word + length))))
        return EDIT + edits;
    return edits <= MOST_TYPOS && 3 * edits <= length + 1 ? EDIT * edits : SIZE_MAX;
}

static struct short_text list_choices(const char *const *words) {
    struct short_text result = {"there are none"};
    size_t used = 0;
    for (int index = 0; words[index] && used < sizeof result.text; index++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%s",
                                 index ? ", " : "the choices are ", words[index]);
    return used < sizeof result.text ? result : (struct short_text){"no known one is like it"};
}

int text_nearest(const char *word, const char *const *words) {
    size_t least = SIZE_MAX;
    int nearest = -1;
    for (int index = 0; words[index]; index++) {
        size_t distance = distance_if_near(word, words[index]);
        if (distance < least)
            least = distance, nearest = index;
    }
    return nearest;
}

struct short_text text_suggest(const char *word, const char *const *words) {
    struct short_text result = list_choices(words);
    int nearest = text_nearest(word, words);
    if (nearest >= 0)
        snprintf(result.text, sizeof result.text, "did you mean '%s'?", words[nearest]);
    return result;
}

static tly_status read_whole(FILE *file, int64_t most_bytes, char **text, size_t *size) {
    for (size_t capacity = 4096; !feof(file); capacity *= 2) {
        char *larger = realloc(*text, capacity + 1);
        if (!larger)
            return OUT_OF_MEMORY();
        *text = larger;
        *size += fread(*text + *size, 1, capacity - *size, file);
        if (ferror(file))
            return FAIL(TLY_INVALID, "%s", strerror(errno));
        if ((int64_t)*size > most_bytes)
            return FAIL(TLY_INVALID, "the file is larger than the limit of %lld bytes",
                        (long long)most_bytes);
    }
    return TLY_OK;
}

static tly_status visit_lines(const char *path, char *text, size_t size, line_visitor *visit,
                              void *context) {
    char *end = text + size;
    *end = '\0';
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
        text += 3;
    for (int number = 1; text < end; number++) {
        char *stop = text + strcspn(text, "\r\n");
        if (stop < end && *stop == '\0')
            return FAIL(TLY_INVALID, "%s:%d: not UTF-8 text: it is binary, or saved as UTF-16",
                        path, number);
        char *next = stop + (stop[0] == '\r' && stop[1] == '\n' ? 2 : 1);
        *stop = '\0';
        tly_status status = visit(context, text, number);
        if (status != TLY_OK)
            return FAIL(status, "%s:%d: %s", path, number, tly_error());
        text = next;
    }
    return TLY_OK;
}

tly_status text_read_lines(const char *path, int64_t most_bytes, line_visitor *visit,
                           void *context) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FAIL(TLY_INVALID, "%s: %s", path, strerror(errno));
    char *text = NULL;
    size_t size = 0;
    tly_status status = read_whole(file, most_bytes, &text, &size);
    fclose(file);
    if (status != TLY_OK)
        error_set("%s: %s", path, tly_error());
    else if (text)
        status = visit_lines(path, text, size, visit, context);
    free(text);
    return status;
}
