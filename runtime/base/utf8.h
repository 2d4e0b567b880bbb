#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include <stddef.h>

// The length of the character that begins `text`, or 0 if it is not valid UTF-8.
static inline size_t utf8_character_length(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned first = bytes[0];
    if (first < 0x80)
        return 1;
    if (first < 0xC2 || first > 0xF4)
        return 0;
    // The second byte's range shuts out overlong forms, surrogates and all past U+10FFFF.
    unsigned low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    unsigned high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    if (bytes[1] < low || bytes[1] > high)
        return 0;
    size_t length = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
    return length;
}

// Puts a question mark in place of each byte that is not valid UTF-8.
static inline void utf8_repair(char *text) {
    for (; *text; text += utf8_character_length(text))
        if (!utf8_character_length(text))
            *text = '?';
}

#endif
