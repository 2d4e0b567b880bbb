// Places the buffers of each CSV file (id,lower,upper,size, as MiniMalloc's problems are written,
// with `upper` not included) and prints the arena's size over the lower bound.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"
#include "plan/placer.h"

enum { MOST_BUFFERS = 100000, EFFORT = 500000000 };

static struct placed_buffer buffers[MOST_BUFFERS];

static tly_status read_buffer(void *context, char *line, int number) {
    int *count = context;
    if (number == 1 || !*line)
        return TLY_OK;
    int64_t fields[3];
    strsep(&line, ",");
    for (int i = 0; i < 3; i++)
        if (!line || !text_to_integer(strsep(&line, ","), &fields[i]) || fields[i] < 0)
            return FAIL(TLY_INVALID, "expected id,lower,upper,size");
    if (fields[0] >= fields[1] || fields[1] > INT32_MAX || *count == MOST_BUFFERS)
        return FAIL(TLY_INVALID, "a lifetime is empty or too late, or there are too many");
    buffers[(*count)++] = (struct placed_buffer){(int)fields[0], (int)fields[1] - 1, fields[2], 0};
    return TLY_OK;
}

static tly_status measure(const char *path) {
    int count = 0;
    TRY(text_read_lines(path, 64 * MIB, read_buffer, &count));
    int64_t bound = 0, greedy, searched;
    for (int i = 0; i < count; i++) {
        int64_t live = 0;
        for (int j = 0; j < count; j++)
            if (buffers[j].first <= buffers[i].first && buffers[i].first <= buffers[j].last)
                live = size_add(live, buffers[j].bytes);
        bound = size_max(bound, live);
    }
    TRY(place(buffers, count, 0, &greedy));
    int64_t start = machine_nanoseconds();
    TRY(place(buffers, count, EFFORT, &searched));
    printf("%7d %7.3f %9.3f %8.3f  %s\n", count, (double)greedy / (double)bound,
           (double)searched / (double)bound, (double)(machine_nanoseconds() - start) / 1e9, path);
    return TLY_OK;
}

int main(int count, char **arguments) {
    puts("buffers  greedy  searched  seconds  file");
    for (int i = 1; i < count; i++) {
        tly_status status = measure(arguments[i]);
        if (status != TLY_OK) {
            fprintf(stderr, "%s\n", tly_error());
            return (int)status;
        }
    }
    return 0;
}
