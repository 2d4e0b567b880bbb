// Arrays: records of one shape at regular places in a file, as IDX, CIFAR and safetensors have
// them.
#pragma once

#include "data/sources/source.h"
#include "formats/safetensors.h"

enum { MOST_IMAGE_FILES = 5 };

struct records {
    struct data_name path;
    int descriptor;
    enum stored_type type; // any but bytes is read as floats
    int64_t count;
    int64_t offset, stride; // of the first record in bytes, and from one to the next in values
    struct shape shape;
    bool planar; // a channel at a time
};

// Each format's opener finds the records, and hands them to one of these. The first two keep a
// descriptor of their own. A data set's images may lie in several files, each added in turn.
tly_status records_add_images(struct dataset *dataset, const struct records *images);
tly_status records_add_masks(struct dataset *dataset, const struct records *masks);
// Gives the last examples their classes.
tly_status records_read_labels(struct dataset *dataset, const struct records *labels);
void records_close(const struct records *records); // unless its descriptor is -1

// Goes through records of one integer each.
typedef tly_status integer_visitor(struct dataset *dataset, const struct records *integers,
                                   int64_t index, int64_t value);
tly_status records_visit(struct dataset *dataset, const struct records *integers,
                         integer_visitor *visit);
