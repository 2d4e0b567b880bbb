// Scaling pictures of more than 8 bits. A 12-bit camera fills a sixteenth of a 16-bit file's range,
// and floats have no range at all, so it is measured on the training set.
#ifndef DATA_RANGES_H
#define DATA_RANGES_H

#include "data/dataset.h"

tly_status ranges_read(struct dataset *dataset);    // takes the request's, if it gives any
tly_status ranges_measure(struct dataset *dataset); // unless they are given, or not needed
// As the request takes them. The caller frees the text; NULL if memory ran out.
char *ranges_text(const struct dataset *dataset);

#endif
