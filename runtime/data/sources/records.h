// 8-bit images of one shape at regular places in files, as IDX, CIFAR-10 and safetensors have them.
#ifndef DATA_SOURCES_RECORDS_H
#define DATA_SOURCES_RECORDS_H

#include "data/sources/source.h"

struct records {
    int descriptor;
    const char *path;
    int64_t offset, stride; // of the first image, and from one to the next
    struct shape shape;
    bool planar; // a channel at a time
};

// Checks that the images can become the model's input, and sets what that takes.
tly_status records_adapt(const struct records *records, struct dataset *dataset);
tly_status records_read(const struct records *records, const struct dataset *dataset, int64_t index,
                        struct room room, uint8_t *pixels);
tly_status records_fingerprint(const struct records *records, int64_t bytes,
                               struct dataset *dataset);

#endif
