// The pictures that `predict` writes: where they go, and a slide's thumbnail.
#ifndef JOB_PICTURES_H
#define JOB_PICTURES_H

#include "job/job.h"

// FOLDER/NAME.png, for an example's name less its extension.
struct data_name job_picture_path(const struct job *job, const char *folder, int64_t example);
// Makes the folder, and refuses pictures that would replace an input or each other.
tly_status job_prepare_folder(const struct job *job, const char *folder);

// These do nothing unless --draw asks for thumbnails. The first sets job->drawing_bytes.
tly_status job_size_drawing(struct job *job);
tly_status job_draw_attention(const struct job *job, int64_t step);

#endif
