// Grad-CAM: where in a picture the evidence for a class lies. The last feature map is weighted,
// channel by channel, by the mean gradient of the class's score.
#ifndef TASKS_EVIDENCE_H
#define TASKS_EVIDENCE_H

#include "tasks/task.h"

// For the descriptor of a task whose outputs are scores for the whole picture.
tly_status evidence_open(struct model *model, const struct settings *settings);
tly_status evidence_bytes(const struct model *model, const struct dataset *dataset, int64_t *bytes);
tly_status evidence_begin(struct predictions *predictions);
tly_status evidence_draw(struct predictions *predictions, int64_t output); // with --draw
void evidence_free(struct predictions *predictions);

#endif
