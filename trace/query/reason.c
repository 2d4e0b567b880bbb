// Why a tensor lives as long as it does.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "trace/query/ledger.h"

void sentence_add(struct sentence *sentence, const char *format, ...) {
    char *end = sentence->text + strlen(sentence->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(end, sizeof sentence->text - (size_t)(end - sentence->text), format, arguments);
    va_end(arguments);
    for (size_t length; *end && (length = utf8_character_length(end));)
        end += length;
    *end = '\0';
}

struct sentence layer_words(const struct event_operation *operation) {
    struct sentence words = {""};
    for (size_t i = 0; i < operation->layer_count; i++)
        sentence_add(&words, "%s%s", i ? ", " : "", operation->layers[i]);
    return words;
}

struct sentence moment_words(const struct moment *moment) {
    struct sentence words = {""};
    const char *op = moment->op ? moment->op : "", *phase = phase_names[moment->phase];
    if (moment->phase == PHASE_SETUP || moment->phase == PHASE_TEARDOWN)
        sentence_add(&words, "%s", phase);
    else if (moment->phase == PHASE_UNKNOWN)
        sentence_add(&words, "%s", *op ? op : "an unnamed operation");
    else if (*op)
        sentence_add(&words, "%s's %s step", op, phase);
    else
        sentence_add(&words, "the %s phase", phase);
    return words;
}

// For traces that carry no sentences: only what the events themselves show.
static void add_inferred_reason(struct sentence *reason, const struct tensor *tensor) {
    const struct moment *end = tensor->last_read.line ? &tensor->last_read : &tensor->freed;
    const char *kept_for = tensor->about.kept_for;
    bool made_forward = tensor->made.phase == PHASE_FORWARD || tensor->made.phase == PHASE_LOAD;
    if (!tensor->freed.line && kept_for)
        sentence_add(reason, "it is kept for %s, and the trace ends before it is freed", kept_for);
    else if (!tensor->freed.line)
        sentence_add(reason, "the trace shows no free for it");
    else if (tensor->freed.phase == PHASE_TEARDOWN)
        sentence_add(reason, "it is kept for the whole run");
    else if (made_forward && end->phase == PHASE_BACKWARD)
        sentence_add(reason, "%s needs it, so it is held from the forward pass",
                     moment_words(end).text);
    else if (tensor->last_read.line || kept_for)
        sentence_add(reason, "%s is the last to read it",
                     tensor->last_read.line ? moment_words(end).text : kept_for);
    else if (*end->op)
        sentence_add(reason, "it is held until %s", moment_words(end).text);
    else
        sentence_add(reason, "the log shows when it is freed, but not who reads it");
}

struct sentence tensor_reason(const struct tensor *tensor) {
    struct sentence reason = {""};
    if (tensor->about.why || tensor->read_why)
        sentence_add(&reason, "%s", tensor->about.why ? tensor->about.why : tensor->read_why);
    else
        add_inferred_reason(&reason, tensor);
    return reason;
}
