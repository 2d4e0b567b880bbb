// A table with a picture or a bag on each row, and its labels.
#ifndef DATA_SOURCES_TABLE_H
#define DATA_SOURCES_TABLE_H

#include "data/sources/listing.h"

struct label_table;
// Lists the pictures, each with its row as partner, and sets the dataset's classes. A row with a
// fault is unusable. Free the table either way.
tly_status table_list(struct dataset *dataset, struct listing *listing, struct label_table **table);
// Room for the labels and groups of dataset->examples, and then one example's.
tly_status table_make_labels(const struct label_table *table, struct dataset *dataset);
void table_give_label(const struct label_table *table, int64_t row, struct dataset *dataset,
                      int64_t example);
void table_free(struct label_table *table); // NULL is allowed

#endif
