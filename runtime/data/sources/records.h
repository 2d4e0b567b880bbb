// Images of one shape at regular places in a file, as IDX, CIFAR and safetensors have them.
#ifndef DATA_SOURCES_RECORDS_H
#define DATA_SOURCES_RECORDS_H

#include "data/sources/source.h"
#include "formats/safetensors.h"

struct records {
    int descriptor;
    const char *path;
    int64_t offset, stride; // of the first image in bytes, and from one to the next in values
    struct shape shape;
    bool planar; // a channel at a time
    // If the values are not bytes, they are read from these as floats.
    const struct safetensors *file;
    const struct stored_tensor *tensor;
};

// Checks that the images can become that part of a row, and sets what that takes.
tly_status records_adapt(const struct records *records, enum part part, struct dataset *dataset);
tly_status records_fetch(const struct records *records, const struct dataset *dataset,
                         enum part part, int64_t index, struct rectangle rectangle,
                         struct opened *opened, void *values);
// Reads `count` images into the fingerprint, and unless `hashes` is NULL, each into its own hash.
tly_status records_fingerprint(const struct records *records, int64_t count, uint64_t *hashes,
                               struct dataset *dataset);

#endif
