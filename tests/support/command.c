#include "tests/support/command.h"

#include <math.h>

#include "formats/safetensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

struct outcome tensortally(int status, const char *format, ...) {
    char words[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    struct outcome outcome =
        shell("MODELS=$PWD/demos/models; cd \"$SCRATCH\" && \"$TENSORTALLY\" %s", words);
    if (outcome.status != status)
        fail_msg("tensortally %s: exit %d, not %d\n%s", words, outcome.status, status,
                 outcome.errors);
    return outcome;
}

int line_count(const char *text) {
    int count = 0;
    for (; (text = strchr(text, '\n')); text++)
        count++;
    return count;
}

const json_t *json_line(const char *text, int index) {
    static json_t *kept;
    for (int skip = index < 0 ? line_count(text) + index : index; skip > 0 && *text; skip--)
        text = strchrnul(text, '\n') + 1;
    json_t *value = json_loadb(text, strcspn(text, "\n"), 0, NULL);
    if (!value)
        fail_msg("not a line of JSON: %.300s", text);
    if (!kept)
        kept = json_array();
    json_array_append_new(kept, value);
    return value;
}

int64_t integer_at(const json_t *object, const char *key) {
    if (!json_is_integer(json_object_get(object, key)))
        fail_msg("no integer at %s", key);
    return json_integer_value(json_object_get(object, key));
}

double number_at(const json_t *object, const char *key) {
    if (!json_is_number(json_object_get(object, key)))
        fail_msg("no number at %s", key);
    return json_number_value(json_object_get(object, key));
}

void scratch_pictures(const char *folder, int count, int side, int brightness) {
    uint64_t state = random_mix_text(0, folder);
    char *file = malloc((size_t)side * (size_t)side + 32);
    assert_non_null(file);
    for (int picture = 0; picture < count; picture++) {
        int size = sprintf(file, "P5\n%d %d\n255\n", side, side);
        for (int pixel = 0; pixel < side * side; pixel++)
            file[size++] = (char)(brightness + draw_integer(&state, -20, 20));
        scratch_bytes(formatted("%s/%d.pgm", folder, picture), file, (size_t)size);
    }
    free(file);
}

const char *scratch_picture(const char *name, int height, int width, int channels,
                            const uint8_t *pixels) {
    const char *header = formatted("P%d %d %d 255\n", channels == 1 ? 5 : 6, width, height);
    const char *path = scratch_text(name, header);
    FILE *file = fopen(path, "ab");
    assert_non_null(file);
    assert_int_equal(fwrite(pixels, (size_t)width * (size_t)channels, (size_t)height, file),
                     height);
    assert_int_equal(fclose(file), 0);
    return path;
}

double checkpoint_distance(const char *first, const char *second) {
    struct safetensors files[2];
    assert_ok(safetensors_open(scratch_path(first), &files[0]));
    assert_ok(safetensors_open(scratch_path(second), &files[1]));
    assert_true(files[0].tensor_count > 0 && files[0].tensor_count == files[1].tensor_count);
    double largest = 0;
    for (int64_t index = 0; index < files[0].tensor_count; index++)
        for (int64_t at = 0; stored_type_is_float(files[0].tensors[index].type) &&
                             at < files[0].tensors[index].count;
             at++) {
            float values[2];
            for (int side = 0; side < 2; side++)
                assert_ok(safetensors_read_floats(&files[side], &files[side].tensors[index], at, 1,
                                                  &values[side]));
            assert_true(isfinite(values[0] - values[1]));
            largest = fmax(largest, fabsf(values[0] - values[1]) / fmaxf(1, fabsf(values[0])));
        }
    safetensors_close(&files[0]);
    safetensors_close(&files[1]);
    return largest;
}
