// The folders at the top of a listing, as classes.
#ifndef DATA_SOURCES_CLASSES_H
#define DATA_SOURCES_CLASSES_H

#include "data/sources/listing.h"

// Gives each its label: its place in the request's names, or else in sorted order. Whole numbers
// sort by value, and are their own labels if the model has those outputs and some to spare.
tly_status classes_number(struct dataset *dataset, struct listing *listing);
tly_status classes_check_none_empty(const struct dataset *dataset, const struct listing *listing);
// If the request's classes are called by numbers, makes an array's label the class of that name,
// and is false if there is none.
bool classes_match_number(const struct dataset_request *request, int64_t *label);

#endif
