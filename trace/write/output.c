#include "trace/write/output.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/utf8.h"

static bool may_write(struct output *output) {
    if (!output->exclusive)
        return true;
    pid_t process = getpid();
    output->owner = output->owner ? output->owner : process;
    return output->owner == process;
}

int flush_output(struct output *output) {
    if (output->used > 0 && !may_write(output))
        output->used = 0;
    for (size_t done = 0; done < output->used && !output->error;) {
        ssize_t written = write(output->descriptor, output->buffer + done, output->used - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            output->error = errno;
    }
    output->used = 0;
    return output->error;
}

void put_bytes_in_pieces(struct output *output, const char *bytes, size_t count) {
    while (count > sizeof output->buffer - output->used) {
        size_t space = sizeof output->buffer - output->used;
        memcpy(output->buffer + output->used, bytes, space);
        output->used += space;
        flush_output(output);
        bytes += space;
        count -= space;
    }
    memcpy(output->buffer + output->used, bytes, count);
    output->used += count;
}

void put_line_end(struct output *output) {
    put_text(output, "\n");
    if (output->used > sizeof output->buffer / 2)
        flush_output(output);
}

void put_integer(struct output *output, int64_t value) {
    enum { MOST_DIGITS = 20 };
    char digits[2 * MOST_DIGITS] = "", *end = digits + MOST_DIGITS, *first = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--first = '-';
    memcpy(output_space(output, MOST_DIGITS), first, MOST_DIGITS); // a fixed size needs no call
    output->used += (size_t)(end - first);
}

void put_number(struct output *output, double value) {
    char text[48];
    snprintf(text, sizeof text, "%.9g", value);
    size_t whole = strspn(text, "0123456789+-e");
    put_bytes(output, text, whole);
    if (text[whole]) { // the locale's decimal separator, of any length
        put_text(output, ".");
        put_text(output, text + whole + strcspn(text + whole, "0123456789"));
    }
}

// Returns the first character that is not plain ASCII, or for which the buffer has no space.
static const char *put_plain_start(struct output *output, const char *text) {
    char *next = output->buffer + output->used, *end = output->buffer + sizeof output->buffer;
    for (signed char byte;
         next < end && (byte = (signed char)*text) >= ' ' && byte != '"' && byte != '\\'; text++)
        *next++ = (char)byte;
    output->used = (size_t)(next - output->buffer);
    return text;
}

// Returns the next character.
static const char *put_json_character(struct output *output, const char *text) {
    unsigned char byte = (unsigned char)*text;
    size_t length = utf8_character_length(text);
    if (!length || byte < ' ') {
        char escape[8];
        snprintf(escape, sizeof escape, "\\u%04x", length ? byte : 0xFFFD);
        put_text(output, escape);
        return text + 1;
    }
    if (byte == '"' || byte == '\\')
        put_text(output, "\\");
    put_bytes(output, text, length);
    return text + length;
}

void put_json_string(struct output *output, const char *text) {
    put_text(output, "\"");
    while (*(text = put_plain_start(output, text)))
        text = put_json_character(output, text);
    put_text(output, "\"");
}
