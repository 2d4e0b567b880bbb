// The container, every tensor in it, and the same file as a data set.
#include "formats/safetensors.h"
#include "tests/fuzz/dataset.h"

static void read_ends(const struct safetensors *file, const struct stored_tensor *tensor) {
    enum { MOST = 16 };
    float floats[MOST];
    int64_t count = size_min(tensor->count, MOST);
    int64_t first = tensor->count - count;
    if (safetensors_read_floats(file, tensor, first, count, floats) != TLY_OK &&

        tensor->type <= STORED_F64)
        abort(); // what the header promised must be there
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    write_named("data.safetensors", bytes, size);
    struct safetensors file;
    if (safetensors_open(named_path("data.safetensors").text, &file) == TLY_OK) {
        for (int64_t index = 0; index < file.tensor_count; index++)
            read_ends(&file, &file.tensors[index]);
        fuzz_dataset("data.safetensors", safetensors_find(&file, "bags") != NULL, LABEL_CLASS);
        safetensors_close(&file);
    }
    unlink(named_path("data.safetensors").text);
    return 0;
}
