// A .cfg file, which is [sections] of key=value lines, as it is turned into a graph.
#pragma once

#include <setjmp.h>

#include "base/array.h"
#include "base/text.h"
#include "formats/model_file.h"
#include "graph/graph.h"

// A section's heading, whose value is NULL, or one of its keys.
struct cfg_line {
    const char *key, *value;
    int number;
    bool used;
};

struct cfg {
    tly_graph *graph;
    ARRAY(struct cfg_line) lines;
    struct map texts;    // that the lines point to
    size_t heading, end; // the lines of the section being read
    jmp_buf on_failure;  // where any of the functions below goes, with `status`
    tly_status status;

    ARRAY(const struct node *) outputs; // of each section so far
    const struct node *top;             // what the next layer reads
    struct line_text shown;             // the names of the layers that `predict` shows
    bool has_loss, is_fork;
};

void cfg_check(struct cfg *cfg, tly_status status);
void cfg_read(struct cfg *cfg);         // the lines of graph->path
bool cfg_next_section(struct cfg *cfg); // false after the last

// These read a key of the current section and mark it as used.
const char *cfg_text(struct cfg *cfg, const char *key); // NULL if absent
double cfg_number(struct cfg *cfg, const char *key, double fallback);
int64_t cfg_integer(struct cfg *cfg, const char *key, int64_t fallback, int64_t least);
struct numbers cfg_numbers(struct cfg *cfg, const char *key);
int cfg_choice(struct cfg *cfg, const char *key, int fallback, const char *const *words);
struct line_text text_of_numbers(const struct numbers *numbers);

// Fails at the key's line, or at the heading if the key is NULL or absent.
_Noreturn void cfg_refuse(struct cfg *cfg, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void cfg_warn(struct cfg *cfg, const char *key, const char *message);
// Warns of the keys that nothing read, unless they are among the space-separated `harmless`.
void cfg_warn_unused(struct cfg *cfg, const char *harmless);

// Adds a model line. Braces stand for a key of the section, with its default: {size=1} is a whole
// number, {scale=1.0} any number, and {flip} yes or no. A layer reads `top` unless it says from=,
// and becomes `top` unless it is a loss.
void cfg_add(struct cfg *cfg, const char *format, ...) __attribute__((format(printf, 2, 3)));

void cfg_add_layers(struct cfg *cfg); // the sections after [net]
