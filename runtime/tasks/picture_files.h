// Where the pictures that `predict` writes go.
#ifndef TASKS_PICTURE_FILES_H
#define TASKS_PICTURE_FILES_H

#include "data/pictures/thumbnail.h"
#include "tasks/task.h"

// FOLDER/NAME.png, for an example's name less its extension; for a detector, FOLDER/N-NAME.png.
struct data_name picture_file_path(const struct dataset *dataset, const char *folder,
                                   int64_t example);
// Makes the folders of --draw and --masks, and refuses pictures that would replace each other.
tly_status picture_folders_prepare(const struct dataset *dataset, const struct settings *settings);
const uint8_t *class_colour(int class_index); // red, green and blue

// For --draw: the current example's picture, with what `request` puts on it.
tly_status picture_draw(const struct predictions *predictions, struct thumbnail_request request);
tly_status picture_drawing_bytes(const struct model *model, const struct dataset *dataset,
                                 int64_t *bytes);

#endif
