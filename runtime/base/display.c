#include "base/display.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/arithmetic.h"
#include "base/error.h"

struct short_text text_of_bytes(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct short_text result = {"over 8 EiB"};
    double value = (double)bytes;
    int unit = 0;
    for (; fabs(value) >= 1024; unit++)
        value /= 1024;
    int decimals = unit == 0 ? 0 : fabs(value) < 10 ? 2 : 1;
    if (bytes != TOO_LARGE)
        snprintf(result.text, sizeof result.text, "%.*f %s", decimals, value, units[unit]);
    return result;
}

struct short_text text_of_count(int64_t count) {
    struct short_text result = {""};
    char digits[24], *end = result.text;
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    for (int index = 0; index < length; index++) {
        if (index > (count < 0) && (length - index) % 3 == 0)
            *end++ = ',';
        *end++ = digits[index];
    }
    return result;
}

struct short_text text_of_integer(int64_t value) {
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%" PRId64, value);
    return result;
}

const char *plural(int64_t count) {
    return count == 1 ? "" : "s";
}

struct short_text text_of_duration(double seconds) {
    struct short_text result;
    if (seconds < 1)
        snprintf(result.text, sizeof result.text, "%.*f ms", seconds < 0.01 ? 3 : 1, seconds * 1e3);
    else if (seconds < 60)
        snprintf(result.text, sizeof result.text, "%.1f s", seconds);
    else if (seconds < 3600)
        snprintf(result.text, sizeof result.text, "%.0fm%02.0fs", floor(seconds / 60),
                 floor(fmod(seconds, 60)));
    else
        snprintf(result.text, sizeof result.text, "%.0fh%02.0fm", floor(seconds / 3600),
                 floor(fmod(seconds / 60, 60)));
    return result;
}

int print_text(FILE *stream, const char *text, size_t size) {
    int columns = 0;
    for (size_t at = 0; at < size;) {
        int32_t character;
        ptrdiff_t length =
            utf8proc_iterate((const uint8_t *)text + at, (ptrdiff_t)(size - at), &character);
        // json_name has made any stray byte U+FFFD. wcwidth needs a UTF-8 locale.
        int width = length > 0 && character != 0xFFFD ? wcwidth(character) : -1;
        if (stream)
            fwrite(width < 0 ? "?" : text + at, 1, width < 0 ? 1 : (size_t)length, stream);
        columns += abs(width);
        at += (size_t)size_max(length, 1);
    }
    return columns;
}

void print_name(FILE *stream, const char *name) {
    print_text(stream, name, strlen(name));
}

json_t *json_name(const char *bytes) {
    char *clean = malloc(3 * strlen(bytes) + 1), *end = clean;
    if (!clean)
        return NULL;
    for (size_t length; *bytes; bytes += length ? length : 1) {
        length = utf8_character_length(bytes);
        end = length ? mempcpy(end, bytes, length) : stpcpy(end, "\uFFFD");
    }
    json_t *string = json_stringn(clean, (size_t)(end - clean));
    free(clean);
    return string;
}

json_t *json_figure(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

tly_status print_json(FILE *stream, json_t *value) {
    if (!value)
        return OUT_OF_MEMORY();
    int failed = json_dumpf(value, stream, JSON_STYLE | JSON_ENCODE_ANY);
    json_decref(value);
    return failed && !ferror(stream) ? OUT_OF_MEMORY() : TLY_OK;
}

void vprint_note(FILE *stream, const char *format, va_list arguments) {
    char message[2 * ERROR_MESSAGE_SIZE];
    vsnprintf(message, sizeof message, format, arguments);
    for (char *rest = message; rest;) {
        print_name(stream, strsep(&rest, "\n"));
        fputc('\n', stream);
    }
}

void print_note(FILE *stream, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_note(stream, format, arguments);
    va_end(arguments);
}

struct shell_word text_for_shell(const char *path) {
    static const char harmless[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./";
    const char *quote = path[strspn(path, harmless)] ? "'" : "";
    struct shell_word word;
    char *end = stpcpy(stpcpy(word.text, quote), path[0] == '-' ? "./" : "");
    for (; *path && end + 6 < word.text + sizeof word.text; path++)
        end = *path == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, path, 1);
    stpcpy(end, quote);
    return *path ? (struct shell_word){"PATH"} : word;
}
