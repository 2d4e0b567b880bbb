// Finds the picture, or the bag's folder, that a table's cell names. The cell may lack the
// extension, and may differ from the file's name in letter case or in Unicode form.
#ifndef DATA_SOURCES_FINDER_H
#define DATA_SOURCES_FINDER_H

#include "data/sources/source.h"

struct finder {
    struct dataset *dataset;
    struct data_name folder; // that paths start from, ending with a slash; or empty
    bool exact;              // do not try other spellings, which takes an index of the folder
    struct map indexes;      // by folder: a map from each name_key to the file's own name
};

enum match { MATCH_NONE, MATCH_SEVERAL, MATCH_LOOSE, MATCH_EXACT }; // from worst to best

tly_status finder_match(struct finder *finder, const char *cell, struct data_name *path,
                        enum match *match);
// Fails unless there is just one. The message names neither the table nor the line.
tly_status finder_find(struct finder *finder, const char *cell, struct data_name *path);
void finder_close(struct finder *finder);

#endif
