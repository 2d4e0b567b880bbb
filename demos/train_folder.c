// Trains a model on a folder of pictures, a subfolder for each class, inside a memory budget:
//     cc train_folder.c $(pkg-config --cflags --libs tensortally)
//     ./a.out photos.net pictures 256MiB
#include <stdio.h>
#include <tensortally.h>

// Results come as the lines that `tensortally train --json` prints.
static tly_status print(void *context, tly_news kind, const char *text, size_t size) {
    (void)context;
    if (kind != TLY_PROGRESS)
        fwrite(text, 1, size, kind == TLY_RESULT ? stdout : stderr);
    return TLY_OK;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s MODEL FOLDER BUDGET\n", argv[0]);
        return TLY_INVALID;
    }
    const char *options[][2] = {{"model", argv[1]},    {"data", argv[2]},
                                {"budget", argv[3]},   {"epochs", "3"},
                                {"validation", "0.2"}, {"save", "trained.safetensors"}};
    tly_job *job;
    tly_status status = tly_job_create("train", &job);
    for (size_t i = 0; status == TLY_OK && i < sizeof options / sizeof *options; i++)
        status = tly_job_set(job, options[i][0], options[i][1]);
    tly_job_listen(job, print, NULL);
    if (status == TLY_OK)
        status = tly_job_run(job, NULL, 0);
    if (status != TLY_OK)
        fprintf(stderr, "%s\n", tly_error());
    tly_job_free(job);
    return (int)status;
}
