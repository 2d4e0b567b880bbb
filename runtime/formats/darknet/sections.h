// A .cfg file, which is [sections] of key=value lines, as it is turned into a graph.
#ifndef FORMATS_DARKNET_SECTIONS_H
#define FORMATS_DARKNET_SECTIONS_H

#include "base/array.h"
#include "graph/graph.h"

enum { MOST_CFG_BYTES = 1 << 20, MOST_SECTION_KEYS = 64 };

// A section's heading, whose value is NULL, or one of its keys.
struct cfg_line {
    char *key;
    const char *value;
    int number;
    bool used;
};

struct cfg {
    tly_graph *graph;
    const char *path;
    ARRAY(struct cfg_line) lines;
    size_t heading; // of the section being read
    // The first failure. After it the functions below do nothing, so callers check only once.
    tly_status status;
};

tly_status cfg_read(struct cfg *cfg);
void cfg_free(struct cfg *cfg);

// The heading after the current section's keys, or the count of lines.
size_t cfg_next_heading(const struct cfg *cfg);

// These read a key of the current section and mark it as used.
const char *cfg_text(struct cfg *cfg, const char *key); // NULL if absent
double cfg_number(struct cfg *cfg, const char *key, double fallback);
#define CFG_NUMBER(cfg, key, fallback) text_of_number(cfg_number(cfg, key, fallback)).text
int64_t cfg_integer(struct cfg *cfg, const char *key, int64_t fallback, int64_t least);
const char *cfg_flag(struct cfg *cfg, const char *key); // "yes" or "no", as a model line has it
struct numbers cfg_numbers(struct cfg *cfg, const char *key);
int cfg_choice(struct cfg *cfg, const char *key, int fallback, const char *const *words);

// Fails at the key's line, or at the heading if the key is NULL or absent.
void cfg_refuse(struct cfg *cfg, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void cfg_warn(struct cfg *cfg, const char *key, const char *message);
// Warns of the keys that nothing read, unless they are among the space-separated `harmless`.
void cfg_warn_unused(struct cfg *cfg, const char *harmless);

// Adds a model line to the graph, on behalf of the current section.
tly_node cfg_add(struct cfg *cfg, const char *kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Adds the sections after [net], which read `input`.
void cfg_add_layers(struct cfg *cfg, tly_node input);

struct list_text {
    char text[MOST_INPUTS * NAME_SIZE];
};
void list_append(struct list_text *list, const char *separator, const char *item);
struct list_text list_of_numbers(const struct numbers *numbers);

#endif
