// Other frameworks' files, which people bring and only those frameworks can read.
#ifndef FORMATS_FOREIGN_H
#define FORMATS_FOREIGN_H

#include "tensortally.h"

enum wanted_file { WANTED_MODEL, WANTED_WEIGHTS };

// For a file that was just refused. If it is of a known format, the message becomes that format's
// name and the line that exports what was wanted. Returns TLY_INVALID.
tly_status foreign_explain(const char *path, enum wanted_file wanted);

#endif
