// The commands that work on a model.
#include "cli/command.h"

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

const struct command plan_command = {
    .name = "plan",
    .usage = "MODEL [OPTIONS]",
    .summary = "Say what memory a model needs, without running it.",
    .example = "tensortally plan resnet50.net --budget 1GiB --max-batch",
    .first_options = OPTIONS("data", "mode", "max-batch", "curve", "batch", "input", "optimizer",
                             "policy", "budget", "trace", "report", "json"),
    .takes_model = true,
};

const struct command train_command = {
    .name = "train",
    .usage = "MODEL --data DATA [OPTIONS]",
    .summary = "Train a model, within a memory budget if one is given.",
    .example = "tensortally train photos.net --data pictures --validation 0.2 --epochs 20 \\\n"
               "    --budget 512MiB --save my.safetensors",
    .first_options = OPTIONS("data", "batch", "normalize", "head", "target", "validation", "epochs",
                             "lr", "freeze", "save", "resume", "budget"),
    .takes_model = true,
};

const struct command eval_command = {
    .name = "eval",
    .usage = "MODEL --weights FILE --data DATA [OPTIONS]",
    .summary = "Measure a trained model's loss and accuracy.",
    .example = "tensortally eval photos.net --weights my.safetensors --data held-out",
    .first_options = OPTIONS("weights", "data", "validation", "normalize", "target", "budget",
                             "predictions", "json"),
    .takes_model = true,
};

const struct command predict_command = {
    .name = "predict",
    .usage = "MODEL [--weights FILE] IMAGE|FOLDER|FILE.safetensors ... [OPTIONS]",
    .summary = "Run a model on pictures, and print its predictions.",
    .example = "tensortally predict photos.net --weights my.safetensors cat.jpg holiday/",
    .first_options =
        OPTIONS("weights", "normalize", "names", "budget", "draw", "masks", "predictions", "json"),
    .arguments = TWO_OR_MORE_ARGUMENTS,
    .takes_model = true,
};

const struct command convert_command = {
    .name = "convert",
    .usage = "MODEL [--weights FILE] -o OUT.onnx|OUT.net|OUT.safetensors",
    .summary = "Write a model as ONNX, as lines to edit, or as bare weights.",
    .details = "OUT.net comes with OUT.safetensors if there are weights. OUT.safetensors holds\n"
               "weights and running statistics alone, under PyTorch's names.",
    .example = "tensortally convert resnet.onnx --weights my.safetensors -o tuned.onnx\n"
               "tensortally convert resnet.onnx -o resnet.net",
    .takes_model = true,
};

const struct command report_command = {
    .name = "report",
    .usage = "TRACE|MODEL -o FILE.html",
    .summary = "Write a page that shows where the memory goes.",
    .details = "The page is one file and works offline. A trace may also be TensorFlow's memory\n"
               "log or PyTorch's profile. A model is not run, so it need not fit: its page sets\n"
               "every policy beside --budget, or beside a budget near the smallest.",
    .example = "tensortally report fashion.net -o fashion.html\n"
               "tensortally report run.jsonl -o run.html",
    .first_options =
        OPTIONS("output", "data", "batch", "optimizer", "policy", "budget", "overwrite"),
    .takes_model = true,
    .writes_page = true,
};
