// Where transparent huge pages are `always`, touching one byte of a stack, the heap or OpenBLAS's
// buffer can make 2 MiB resident. Most of those mappings are not ours to advise, so a budget turns
// huge pages off for the whole process, except while a pool takes pages that it will use in full.
#ifndef BASE_HUGE_PAGES_H
#define BASE_HUGE_PAGES_H

#include <stdbool.h>

// Each is called with true and later with false, from any thread; the pairs may overlap.
void huge_pages_forbid(bool begin);
void huge_pages_make_exception(bool begin);

#endif
