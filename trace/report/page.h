// One HTML file that needs nothing else: the files in page/, with the scenes as JSON among them.
#ifndef TRACE_REPORT_PAGE_H
#define TRACE_REPORT_PAGE_H

#include <stdio.h>

#include "trace/report/scene.h"

// It is written a scene at a time, so that only one need be in memory. A failed write shows in
// ferror(file).
struct page {
    FILE *file;
    int scene_count;
    bool out_of_memory;
};

struct page page_begin(FILE *file, json_t *title);           // takes over `title`, a JSON string
void page_add(struct page *page, const struct scene *scene); // page/types.d.ts describes the JSON
// The same in two parts, so that threads can do the first. False if memory ran out.
bool scene_to_json(const struct scene *scene, char **text, size_t *size);
void page_add_json(struct page *page, const char *text, size_t size);
void page_end(struct page *page);

// page.c: page.html up to the data, or from there on.
void page_write_frame(FILE *file, bool after_data);

#endif
