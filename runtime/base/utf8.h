#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include <stddef.h>
#include <utf8proc.h>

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

#endif
