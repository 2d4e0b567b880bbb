// One HTML file that needs nothing else: the files in page/, with the scenes as JSON among them.
#ifndef TRACE_REPORT_PAGE_H
#define TRACE_REPORT_PAGE_H

#include <stdio.h>

#include "trace/report/scene.h"

// `title` is a JSON string. False if memory ran out; a failed write shows in ferror(file).
bool page_write(FILE *file, json_t *title, const struct scene *scenes, size_t scene_count);

// The JSON alone, safe inside a script element. page/types.d.ts describes it.
bool page_write_data(FILE *file, json_t *title, const struct scene *scenes, size_t scene_count);

#endif
