// Other frameworks' files, which people bring and only those frameworks can read.
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/output.h"
#include "base/text.h"
#include "formats/model_file.h"

#define KERAS_EXPORT "model.export(\"model.onnx\", format=\"onnx\")"

static const struct format {
    const char *name;
    const char *endings[6], *openings[3];
    const char *advice[2]; // by what was wanted
} formats[] = {
    {"a PyTorch file, which only PyTorch can read",
     {".pth", ".pt", ".pth.tar"},
     {"PK\3\4", "\x80\2\x8A\x0A"}, // torch.save's zip archive, and the pickle before that
     {"Export the model with: torch.onnx.export(model, (images,), \"model.onnx\")",
      "Export its weights with: safetensors.torch.save_model(model, \"weights.safetensors\")"}},
    {"a Keras or HDF5 file",
     {".keras", ".h5", ".hdf5"},
     {"\x89HDF"},
     {"Export the model with: " KERAS_EXPORT,
      "Export the model, weights and all, with: " KERAS_EXPORT}},
    {"a safetensors file, which holds weights and no model",
     {".safetensors"},
     {NULL},
     {"Name the model first, and this file after --weights, --init or --resume"}},
};

// Names come first, since a .keras file is a zip archive too.
static const struct format *recognise(const char *path, const char *opening) {
    const struct format *format, *end = formats + COUNT_OF(formats);
    for (format = formats; format < end; format++)
        for (const char *const *ending = format->endings; *ending; ending++)
            if (text_ends_with(path, *ending))
                return format;
    if (text_ends_with(path, ".zip") || text_ends_with(path, ".npz"))
        return NULL;
    for (format = formats; format < end; format++)
        if (text_find_word(opening, format->openings) >= 0)
            return format;
    return NULL;
}

tly_status foreign_explain(const char *path, enum wanted_file wanted) {
    char opening[5] = "";
    output_read_start(path, opening, sizeof opening - 1);
    const struct format *format = output_identity(path) ? recognise(path, opening) : NULL;
    if (format && format->advice[wanted])
        error_set("%s: is %s. %s", path, format->name, format->advice[wanted]);
    return TLY_INVALID;
}
