// The folders at the top of a listing, as classes.
#ifndef DATA_SOURCES_CLASSES_H
#define DATA_SOURCES_CLASSES_H

#include "data/sources/listing.h"

// Gives each its label: its place in sorted order, or in the request's names.
tly_status classes_number(struct dataset *dataset, struct listing *listing);
// For classes in sorted order.
tly_status classes_check_none_empty(const struct dataset *dataset);

#endif
