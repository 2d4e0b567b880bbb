#include "trace/reader.h"

#include <string.h>

#include "trace/read/input.h"
#include "trace/schema.h"

const char *const trace_format_names[4] = {"tensortally", "tensorflow", "pytorch", "snapshot"};

enum { OPENING_BYTES = 1 << 16 };

#define BLANKS " \t\r\n"

// A TensorFlow log has no fixed beginning, and the program's other output may look like JSON.
static enum trace_format format_of(const char *opening) {
    if (opening[0] == '\x80' && opening[1] >= 2 && opening[1] <= 5) // a pickle, and its protocol
        return FORMAT_SNAPSHOT;
    const char *text = opening + strspn(opening, BLANKS);
    const char *line_end = text + strcspn(text, "\n");
    const char *header = strstr(text, "\"" TRACE_FORMAT "\"");
    const char *event = strstr(text, "\"event\"");
    if (text[0] == '{' && header && header < line_end)
        return FORMAT_NATIVE;
    if (strstr(text, TENSORFLOW_LABEL))
        return FORMAT_TENSORFLOW;
    if (text[0] == '{' && (strstr(text, "\"traceEvents\"") || strstr(text, "\"schemaVersion\"")))
        return FORMAT_PYTORCH;
    if (text[0] == '[' && text[1 + strspn(text + 1, BLANKS)] == '{')
        return FORMAT_PYTORCH;
    bool filtered_trace = text[0] == '{' && event && event < line_end &&
                          (strstr(text, "\"alloc\"") || strstr(text, "\"free\""));
    return filtered_trace ? FORMAT_NATIVE : FORMAT_TENSORFLOW;
}

static void read_any(struct input *input) {
    const char *opening = input->buffer;
    if (!strncmp(opening, "\xFF\xFE", 2) || !strncmp(opening, "\xFE\xFF", 2)) {
        input_reject(input, "it is UTF-16 text; convert it with: iconv -f UTF-16 -t UTF-8");
        return;
    }
    if (!strncmp(opening, "\xEF\xBB\xBF", 3))
        input->start = 3;
    input->source->format = format_of(opening + input->start);
    if (input->source->format == FORMAT_NATIVE)
        read_native(input);
    else if (input->source->format == FORMAT_PYTORCH)
        read_pytorch(input);
    else if (input->source->format == FORMAT_SNAPSHOT)
        read_snapshot(input);
    else
        read_tensorflow(input);
    if (input->truncated && !input->source->cut_line)
        input->source->cut_line = input->line + 1;
}

enum trace_status trace_read(const char *path, event_visitor *visit, void *context,
                             struct trace_source *source) {
    *source = (struct trace_source){0};
    struct input input = {.path = path, .visit = visit, .context = context, .source = source};
    if (input_open(&input) && input_fill(&input, OPENING_BYTES))
        read_any(&input);
    input_close(&input);
    return input.status;
}
