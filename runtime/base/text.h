// Numbers and words as people type them, the same in every locale.
#pragma once

#include <stdbool.h>
#include <utf8proc.h>

#include "tensortally.h"

// Each takes the whole text or returns false.
bool text_to_integer(const char *text, int64_t *value);
bool text_to_number(const char *text, double *value); // finite numbers only

// "4096", "512MiB", "6GB", "1.5 GiB", or "25%" of the memory that this process may use.
tly_status text_to_size(const char *text, int64_t *bytes);

// Small strings returned by value, for use as printf arguments: text_of_number(0.1).text.
struct short_text {
    char text[192];
};
struct short_text text_of_number(double value); // the shortest that reads back the same
struct short_text text_lower(const char *text); // A to Z only, as text_same_word compares

char *text_trim(char *text); // cuts off spaces and tabs at both ends, in place
bool text_same_word(const char *left, const char *right);  // in any letter case
bool text_ends_with(const char *text, const char *ending); // likewise
// `words` ends with NULL. The index of `word` in any letter case, or -1.
int text_find_word(const char *word, const char *const *words);
int text_nearest(const char *word, const char *const *words); // a typo or two away, or -1
// For a message: "did you mean 'conv'?" if one of `words` is near, or else a short list of them.
struct short_text text_suggest(const char *word, const char *const *words);

// Calls `visit` with each line of a UTF-8 text file, without its BOM or line end, numbered from 1.
// `visit` may change the line. A failure's message gets "path:line: " put before it.
typedef tly_status line_visitor(void *context, char *line, int number);
tly_status text_read_lines(const char *path, int64_t most_bytes, line_visitor *visit,
                           void *context);

// The length of the character that begins `text`, or 0 if it is not valid UTF-8.
static inline size_t utf8_character_length(const char *text) {
    const uint8_t *bytes = (const uint8_t *)text;
    ptrdiff_t length = *bytes < 0x80 ? 1 : utf8proc_iterate(bytes, -1, &(int32_t){0});
    return length > 0 ? (size_t)length : 0;
}

// Puts a question mark in place of each byte that is not valid UTF-8.
static inline void utf8_repair(char *text) {
    for (; *text; text += utf8_character_length(text))
        if (!utf8_character_length(text))
            *text = '?';
}
