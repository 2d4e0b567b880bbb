// File names as users give them.
#ifndef BASE_PATHS_H
#define BASE_PATHS_H

#include <limits.h>
#include <stdbool.h>

// Whether writing to one would replace the other. Either may be NULL, or not exist yet.
bool same_file(const char *first, const char *second);

// `name`, or if that is a bare name and no file here, the example model so called, in `buffer`.
const char *find_model(const char *name, char buffer[PATH_MAX]);

#endif
