// The records are protocol buffers as text. No key has two meanings, so nesting need not be kept.
#include "trace/read/record.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/utf8.h"
#include "trace/dtype.h"

#define BLANKS " \t\r"

static const char *const record_names[RECORD_OTHER] = {
    "MemoryLogStep",          "MemoryLogTensorAllocation",
    "MemoryLogTensorOutput",  "MemoryLogTensorDeallocation",
    "MemoryLogRawAllocation", "MemoryLogRawDeallocation"};

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static bool is_octal(char character) {
    return character >= '0' && character <= '7';
}

// `*cursor` is just past a backslash.
static char unescape(char **cursor) {
    if (!is_octal(**cursor)) {
        char letter = *(*cursor)++;
        return (char)(letter == 'n' ? '\n' : letter == 't' ? '\t' : letter == 'r' ? '\r' : letter);
    }
    int byte = 0;
    for (int digits = 0; digits < 3 && is_octal(**cursor); digits++)
        byte = byte * 8 + *(*cursor)++ - '0';
    return (char)byte;
}

// Both end their token in place and move the cursor past it. NULL if the line ends too soon.
static char *take_string(char **cursor) {
    char *string = *cursor + 1, *from = string, *to = string;
    while (*from && *from != '"') {
        char character = *from++;
        if (character == '\\' && *from)
            character = unescape(&from);
        *to++ = character;
    }
    if (!*from)
        return NULL;
    *to = '\0';
    *cursor = from + 1;
    return string;
}

static char *take_token(char **cursor) {
    char *token = *cursor + strspn(*cursor, BLANKS);
    *cursor = token;
    if (*token == '"')
        return take_string(cursor);
    *cursor += strcspn(token, BLANKS);
    if (**cursor)
        *(*cursor)++ = '\0';
    return *token ? token : NULL;
}

// An address may need all 64 bits; it then comes out negative, as an unknown offset does.
static bool to_integer(const char *text, int64_t *value) {
    bool negative = *text == '-';
    uint64_t magnitude = 0;
    const char *digit = text + negative;
    for (; is_digit(*digit); digit++)
        if (__builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, (uint64_t)(*digit - '0'), &magnitude))
            return false;
    *value = (int64_t)(negative ? -magnitude : magnitude);
    return !*digit && digit > text + negative;
}

static void open_message(struct event_tensor *tensor, const char *key) {
    const int most_rank = COUNT_OF(tensor->shape);
    if (!strcmp(key, "shape"))
        tensor->rank = 0;
    else if (!strcmp(key, "dim") && tensor->rank >= 0)
        tensor->rank = tensor->rank < most_rank ? tensor->rank + 1 : -1;
}

static bool set_field(struct record *record, const char *key, char *value) {
    struct event_tensor *tensor = &record->tensor;
    utf8_repair(value);
    if (!strcmp(key, "size:"))
        return tensor->rank < 1 || to_integer(value, &tensor->shape[tensor->rank - 1]);
    if (!strcmp(key, "step_id:"))
        return to_integer(value, &record->step);
    if (!strcmp(key, "index:"))
        return to_integer(value, &record->index);
    if (!strcmp(key, "ptr:"))
        return to_integer(value, &record->address);
    if (!strcmp(key, "allocation_id:"))
        return to_integer(value, &tensor->id);
    if (!strcmp(key, "requested_bytes:") || !strcmp(key, "num_bytes:"))
        return to_integer(value, &tensor->bytes);
    if (!strcmp(key, "kernel_name:") || !strcmp(key, "operation:"))
        record->maker = value;
    else if (!strcmp(key, "allocator_name:"))
        tensor->device = value;
    else if (!strcmp(key, "dtype:"))
        tensor->dtype = dtype_from_tensorflow(value);
    else if (!strcmp(key, "deferred:"))
        record->deferred = !strcmp(value, "true");
    return true;
}

bool record_parse(char *text, struct record *record) {
    *record = (struct record){
        .maker = "",
        .tensor = {
            .dtype = "", .device = "", .rank = -1, .offset = -1, .category = CATEGORY_UNKNOWN}};
    const char *previous = take_token(&text);
    while (previous && record->kind < RECORD_OTHER &&
           strcmp(previous, record_names[record->kind]) != 0)
        record->kind++;
    int depth = 0;
    for (char *token; previous && (token = take_token(&text)); previous = token) {
        size_t length = strlen(token);
        if (!strcmp(token, "{")) {
            open_message(&record->tensor, previous);
            depth++;
        } else if (depth == 0) {
            return false;
        } else if (token[0] == '}') { // other output may follow the last one directly
            if (--depth == 0)
                return true;
        } else if (length && token[length - 1] == ':') {
            char *value = take_token(&text);
            if (!value || !set_field(record, token, value))
                return false;
        }
    }
    return false;
}

// Reads at most ten digits that end at `*end`, and the separator before them if one is asked for.
static bool take_digits_before(const char *text, size_t *end, char separator, int64_t *value,
                               int64_t *scale) {
    *value = 0;
    for (*scale = 1; *end && is_digit(text[*end - 1]) && *scale < 10000000000; *scale *= 10)
        *value += (text[--*end] - '0') * *scale;
    return *scale > 1 && (!separator || (*end && text[--*end] == separator));
}

int64_t record_time_ns(const char *prefix, size_t length) {
    const int64_t second = 1000000000;
    for (size_t stamp_end = length; stamp_end; stamp_end--) {
        if (stamp_end < length && is_digit(prefix[stamp_end]))
            continue;
        size_t at = stamp_end;
        int64_t fraction, scale, seconds, minutes, hours, unused;
        if (take_digits_before(prefix, &at, '.', &fraction, &scale) && scale <= second &&
            take_digits_before(prefix, &at, ':', &seconds, &unused) &&
            take_digits_before(prefix, &at, ':', &minutes, &unused) &&
            take_digits_before(prefix, &at, '\0', &hours, &unused))
            // Before it is set up, Abseil writes seconds since 1970 in place of the time of day.
            return (hours * 3600 + minutes * 60 + seconds) % 86400 * second +
                   fraction * (second / scale);
    }
    return -1;
}
