// tensortally report
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/commands/report.h"
#include "cli/options.h"
#include "cli/paths.h"
#include "cli/terminal/output.h"
#include "formats/atomic_file.h"
#include "trace/report/scene.h"

static const struct option_row report_options[] = {
    {"output", OPTION_TEXT, OPTION_FIELD(report), "FILE", "the page to write", .letter = 'o',
     .required = true},
    {"data", OPTION_TEXT, OPTION_FIELD(data), "DATA",
     .help = "plan a model for this data instead of `synthetic`"},
    {0},
};

// Unless the file's name says that it is a model, a refusal gives the reasons against both.
static tly_status write_model_page(const struct options *options, const char *why_no_trace) {
    tly_status status = report_model(options, options->report);
    if (status != TLY_INVALID || text_ends_with(options->model, ".net") ||
        text_ends_with(options->model, ".cfg"))
        return status;
    return FAIL(status, "%s\nAs a model: %s", why_no_trace, tly_error());
}

// Content decides: what is no trace, log or profile is read as a model.
static tly_status write_page(const struct options *options, struct scene *scene) {
    tly_status status = report_read(scene, options->model);
    if (scene->source.unrecognised)
        return write_model_page(options, scene->source.error);
    TRY(status);
    if (options->batch || options->budget || options->optimizer || options->data)
        note("%s is a trace, so the options that describe a model change nothing", options->model);
    return report_save(scene, 1, options->model, options->report);
}

static tly_status run(const void *settings, struct arguments arguments) {
    struct options options = *(const struct options *)settings;
    char room[PATH_MAX];
    options.model = find_model(arguments.items[0], room);
    if (same_file(options.model, options.report))
        return FAIL(TLY_INVALID, "%s: the page would replace the file that it describes",
                    options.report);
    TRY(atomic_file_try(options.report));
    struct scene *scene = calloc(1, sizeof *scene);
    if (!scene)
        return OUT_OF_MEMORY();
    tly_status status = write_page(&options, scene);
    scene_free(scene);
    free(scene);
    if (status == TLY_OK)
        note("wrote %s", options.report);
    return status;
}

const struct command report_command = {
    .name = "report",
    .usage = "TRACE|MODEL -o FILE.html",
    .summary = "Write a page that shows where the memory goes.",
    .details = "The page is one file and works offline. A trace may also be TensorFlow's memory\n"
               "log or PyTorch's profile. A model is not run, so it need not fit: its page sets\n"
               "every policy beside --budget, or beside a budget near the smallest.",
    .example = "tensortally report fashion.net -o fashion.html\n"
               "tensortally report run.jsonl -o run.html",
    .least_arguments = 1,
    .most_arguments = 1,
    .groups = {{NULL, report_options},
               {NULL, model_options},
               {"Memory", memory_options},
               {"Training", training_options},
               {"Kernels", kernel_options}},
    .settings_size = sizeof(struct options),
    .run = run,
};
