// A folder with images/ and masks/, whose files are paired by name.
#ifndef DATA_SOURCES_PAIRS_H
#define DATA_SOURCES_PAIRS_H

#include "data/sources/listing.h"

// Whether `path` has both folders, in any letter case.
bool pairs_find(const char *path, struct data_name folders[PART_COUNT]);
// Lists both, and gives each picture its partner. A file without one is unusable.
tly_status pairs_list(struct dataset *dataset, struct listing listings[PART_COUNT]);

#endif
