// A stretch of a trace, usually one step, operation by operation. The page draws the window in
// which the peak falls.
#pragma once

#include <jansson.h>

#include "trace/query/ledger.h"

enum { MOST_FRAMES = 8000, MOST_LIVES = 12000, OUTSIDE = -1 };

// An operation with all that it allocated, before anything is freed. The page calls it a moment.
struct frame {
    char *op;
    char *details; // the members of a JSON object, which say what it does; or NULL
    enum phase phase;
    int64_t bytes[CATEGORY_COUNT + 1];
    double recomputed_flops;         // of all the rounds that it stands for
    int first_life;                  // those from here on were first seen in this frame or later
    int repeat_length, repeat_times; // 0, or the frames from here on stand for that many rounds
};

struct lifetime {
    struct tensor *tensor;
    int born, died; // frames, or OUTSIDE
};

// Begins as all zeros. Only one window at a time may be open, since it uses the tensors' `user`.
struct step_window {
    struct frame *frames;
    struct lifetime *lives;
    int frame_count, life_count;
    bool gathering; // the last frame has only allocated so far
    bool partial;   // a limit cut it short, or left tensors out

    // A round is the frames that work on one range of images, or one band of them. Devices that
    // share a batch take turns within a round, so only one device's operations tell where it ends.
    char *leading_device;
    int round, previous_round;
    int64_t round_row, round_band;
    bool round_frees_older;
};

// Whether `event` would begin a frame past the limit.
bool window_is_full(const struct step_window *window, const struct event *event);

// Takes an ALLOC, OP or FREE that `ledger` has just applied. False if memory ran out.
bool window_add(struct step_window *window, const struct event *event, const struct ledger *ledger);

void window_close(struct step_window *window);

// Adds to a closed window those of `tensors` that lived through it untouched.
void window_include(struct step_window *window, struct tensor_list tensors);

void window_free(struct step_window *window);
