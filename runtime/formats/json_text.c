// Jansson 2.14 does not notice when its buffer for the current token fails to grow. It drops the
// character, and then aborts or reads past the end. So the text is parsed as [0.111...,TEXT]: the
// number makes the buffer as large as any token can be, and can lose a digit without harm.
#include "formats/json_text.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"

enum { PIECES = 5 };

struct source {
    struct piece {
        const char *text; // NULL for digits
        size_t length;
    } pieces[PIECES];
    int current;
};

static size_t read_source(void *buffer, size_t room, void *context) {
    struct source *source = context;
    while (source->current < PIECES && source->pieces[source->current].length == 0)
        source->current++;
    if (source->current == PIECES || errno == ENOMEM)
        return 0;
    struct piece *piece = &source->pieces[source->current];
    size_t length = piece->length < room ? piece->length : room;
    if (piece->text) {
        memcpy(buffer, piece->text, length);
        piece->text += length;
    } else {
        memset(buffer, '1', length);
    }
    piece->length -= length;
    return length;
}

tly_status json_text_parse(const char *text, size_t length, json_t **value) {
    // The buffer grows at odd lengths only, so never for the comma after an even number of digits.
    size_t digits = (length / 2 + 1) * 2;
    struct source source = {{{"[0.", 3}, {NULL, digits}, {",", 1}, {text, length}, {"]", 1}}, 0};
    json_error_t error;
    errno = 0;
    json_t *pair = json_load_callback(read_source, &source, 0, &error);
    *value = json_array_size(pair) == 2 ? json_incref(json_array_get(pair, 1)) : NULL;
    tly_status status = *value ? TLY_OK
                        : pair ? FAIL(TLY_INVALID, "more follows its end")
                        : errno == ENOMEM || source.current < 2
                            ? OUT_OF_MEMORY()
                            : FAIL(TLY_INVALID, "%s", error.text);
    json_decref(pair);
    return status;
}
