#include "tests/support/test.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/random.h"

static struct kept {
    struct kept *next;
    char text[];
} * kept_strings;

static char *keep(size_t size) {
    struct kept *kept = calloc(1, sizeof *kept + size + 1);
    if (!kept)
        abort();
    kept->next = kept_strings;
    kept_strings = kept;
    return kept->text;
}

void check_status(tly_status status, tly_status expected, const char *file, int line) {
    if (status != expected) {
        print_error("status %d, not %d: %s\n", status, expected, tly_error());
        _fail(file, line);
    }
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (!strstr(text, part)) {
        print_error("\"%s\" is not in: %s\n", part, text);
        _fail(file, line);
    }
}

static const char *format_list(const char *format, va_list arguments) {
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    if (length < 0)
        abort();
    char *copy = memcpy(keep((size_t)length), text, (size_t)length);
    free(text);
    return copy;
}

const char *formatted(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

static char folder[] = "/tmp/tensortally-test-XXXXXX";

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name) {
    static int made;
    if (!made++) {
        assert_non_null(mkdtemp(folder));
        setenv("SCRATCH", folder, 1);
        atexit(remove_folder);
    }
    return formatted("%s/%s", folder, name);
}

const char *scratch_bytes(const char *name, const void *bytes, size_t size) {
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(scratch_path(formatted("%.*s", (int)(slash - name), name)), 0700);
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *scratch_text(const char *name, const char *text) {
    return scratch_bytes(name, text, strlen(text));
}

const char *file_contents(const char *path, size_t *size) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    size_t length = (size_t)status.st_size;
    char *bytes = keep(length);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(bytes, 1, length, file), length);
    fclose(file);
    if (size)
        *size = length;
    return bytes;
}

struct outcome shell(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *command = format_list(format, arguments);
    va_end(arguments);
    const char *output = scratch_path(".output"), *errors = scratch_path(".errors");
    int status = system(formatted("(%s\n) </dev/null >%s 2>%s", command, output, errors));
    return (struct outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                            file_contents(output, NULL), file_contents(errors, NULL)};
}

int64_t draw_integer(uint64_t *state, int64_t low, int64_t high) {
    return low + (int64_t)(random_mix(0, (*state)++) % (uint64_t)(high - low + 1));
}

float draw_float(uint64_t *state) {
    return 2 * random_unit(random_mix(0, (*state)++)) - 1;
}
