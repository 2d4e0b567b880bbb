// Where the pictures that `predict` writes go.
#include "tasks/task.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "data/sources/source.h"

static bool has_files(const struct dataset *dataset) {
    return dataset->source->name != NULL;
}

static bool spans_folders(const struct dataset *dataset) {
    struct data_name first = dataset_example_name(dataset, 0);
    struct data_name last = dataset_example_name(dataset, dataset->examples - 1);
    *basename(first.text) = *basename(last.text) = '\0';
    return strcmp(first.text, last.text) != 0;
}

struct data_name picture_file_path(const struct dataset *dataset, const char *folder,
                                   int64_t example) {
    struct data_name input = dataset_example_name(dataset, example);
    const char *name = basename(has_files(dataset) ? input.text : dataset->request.path),
               *dot = strrchr(name, '.');
    int length = (int)(dot ? (size_t)(dot - name) : strlen(name));
    // Pictures in several folders may have the same names.
    enum label_kind kind = dataset->request.labels.kind;
    if (kind == LABEL_FILES ||
        (kind != LABEL_MASK && !dataset->request.bags && spans_folders(dataset)))
        return name_format("%s/%" PRId64 "-%.*s.png", folder, example + 1, length, name);
    return has_files(dataset)
               ? name_format("%s/%.*s.png", folder, length, name)
               : name_format("%s/%.*s-%" PRId64 ".png", folder, length, name, example);
}

static tly_status claim_path(const struct dataset *dataset, const char *folder, int64_t example,
                             struct map *taken) {
    struct data_name path = picture_file_path(dataset, folder, example);
    bool is_new;
    int64_t *owner = map_insert(taken, text_key(basename(path.text)), sizeof *owner, &is_new);
    if (!owner)
        return OUT_OF_MEMORY();
    if (!is_new)
        return FAIL(TLY_INVALID, "%s and %s would both be written as %s",
                    dataset_example_name(dataset, *owner).text,
                    dataset_example_name(dataset, example).text, path.text);
    *owner = example;
    return TLY_OK;
}

static tly_status prepare_folder(const struct dataset *dataset, const char *folder) {
    struct map taken = {0};
    tly_status status = TLY_OK;
    for (int64_t example = 0; status == TLY_OK && example < dataset->examples; example++)
        status = claim_path(dataset, folder, example, &taken);
    map_free(&taken);
    if (status == TLY_OK && mkdir(folder, 0777) != 0 && !path_is_folder(folder))
        return FAIL(TLY_FAILED, "%s: the folder cannot be made, or a file has its name", folder);
    return status;
}

tly_status picture_folders_prepare(const struct dataset *dataset, const struct settings *settings) {
    if (settings->masks)
        TRY(prepare_folder(dataset, settings->masks));
    if (settings->draw)
        TRY(prepare_folder(dataset, settings->draw));
    if (settings->masks && settings->draw && same_folder(settings->masks, settings->draw))
        return FAIL(TLY_INVALID,
                    "--masks and --draw write files of the same names, so give two folders");
    return TLY_OK;
}

// Okabe and Ito's colours, which colour-blind readers can tell apart; black text reads on each.
const uint8_t *class_colour(int class_index) {
    static const uint8_t colours[][3] = {{230, 159, 0},  {86, 180, 233},  {0, 158, 115},
                                         {240, 228, 66}, {204, 121, 167}, {213, 94, 0}};
    return colours[(size_t)class_index % COUNT_OF(colours)];
}

// At the picture's own size, unless the model sees only its middle.
static struct view drawn_view(const struct dataset *dataset) {
    struct view view = source_view(dataset, PART_IMAGE);
    if (view.resize != INPUT_CROP)
        view.shape.height = view.shape.width = 0;
    return view;
}

tly_status picture_drawing_bytes(const struct model *model, const struct dataset *dataset,
                                 int64_t *most) {
    (void)model;
    for (int64_t example = 0; example < dataset->examples; example++) {
        int64_t bytes = 0;
        // A picture that cannot be read is reported, or skipped, when the data is checked.
        if (thumbnail_bytes(dataset_example_name(dataset, example).text, drawn_view(dataset),
                            &bytes) == TLY_OK)
            *most = size_max(*most, bytes);
    }
    return TLY_OK;
}

tly_status picture_draw(const struct predictions *predictions, struct thumbnail_request request) {
    const struct example *example = &predictions->example;
    const struct dataset *dataset = example->order->dataset;
    struct data_name picture = example_name(example);
    request.slide = picture.text;
    request.view = drawn_view(dataset);
    return thumbnail_write(
        picture_file_path(dataset, predictions->settings->draw, example_index(example)).text,
        &request);
}
