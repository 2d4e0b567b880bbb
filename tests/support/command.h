// For tests of the command: running it in the scratch folder, reading its JSON, and data to give
// it.
#pragma once

#include <jansson.h>

#include "tests/support/test.h"

// A sanitizer's own memory hides ours and varies, so tests of exact budgets skip themselves there.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif

// Runs `tensortally ARGUMENTS` in the scratch folder, where $MODELS is demos/models, and fails the
// test unless it exits with `status`.
struct outcome tensortally(int status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Line `index` of JSON Lines; -1 is the last. The value lives until the program ends.
const json_t *json_line(const char *text, int index);
int line_count(const char *text);
// Both fail the test if the key is missing.
int64_t integer_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);

// Writes `count` grey pictures FOLDER/N.pgm, of `side` by `side` pixels: noise around `brightness`.
void scratch_pictures(const char *folder, int count, int side, int brightness);
// A PGM of one channel, or a PPM of three.
const char *scratch_picture(const char *name, int height, int width, int channels,
                            const uint8_t *pixels);
// The largest difference between two checkpoints' tensors, relative to the larger of 1 and each
// value.
double checkpoint_distance(const char *first, const char *second);
