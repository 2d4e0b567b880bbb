#include "trace/dtype.h"

#include <string.h>

static const struct {
    const char *ours, *tensorflow;
} dtypes[] = {
    {"f32", "DT_FLOAT"}, {"f64", "DT_DOUBLE"}, {"f16", "DT_HALF"},  {"bf16", "DT_BFLOAT16"},
    {"u8", "DT_UINT8"},  {"i8", "DT_INT8"},    {"i16", "DT_INT16"}, {"i32", "DT_INT32"},
    {"i64", "DT_INT64"}, {"bool", "DT_BOOL"},
};

const char *dtype_to_tensorflow(const char *dtype) {
    for (size_t i = 0; dtype && i < sizeof dtypes / sizeof *dtypes; i++)
        if (!strcmp(dtype, dtypes[i].ours))
            return dtypes[i].tensorflow;
    return "DT_UINT8";
}

const char *dtype_from_tensorflow(const char *dtype) {
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (!strcmp(dtype, dtypes[i].tensorflow))
            return dtypes[i].ours;
    return dtype;
}
