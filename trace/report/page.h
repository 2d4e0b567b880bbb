// One HTML file that needs nothing else: the files in page/, with the scenes as JSON among them.
// It is written a scene at a time, so that only one need be in memory.
#ifndef TRACE_REPORT_PAGE_H
#define TRACE_REPORT_PAGE_H

#include <stdio.h>

#include "trace/report/scene.h"

// False means that memory ran out. A failed write shows in ferror(file).
bool page_begin(FILE *file, const char *title);
bool page_add(FILE *file, const struct scene *scene); // page/types.d.ts describes the JSON
void page_end(FILE *file);

#endif
