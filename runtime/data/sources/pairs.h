// Pictures and their masks in two folders, paired by name.
#ifndef DATA_SOURCES_PAIRS_H
#define DATA_SOURCES_PAIRS_H

#include "data/sources/listing.h"

#define MASKS_ARE_PICTURES                                                                       \
    "Masks are read from picture files: run lengths or polygons in a table must first be drawn " \
    "as PNGs"

// Whether `path` has images/ and masks/, in any letter case.
bool pairs_find(const char *path, struct data_name folders[PART_COUNT]);
// Lists both, and gives each picture its partner. A file without one is unusable.
tly_status pairs_list(struct dataset *dataset, struct listing listings[PART_COUNT]);

#endif
