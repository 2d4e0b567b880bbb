#include "kernels/resampling.h"

#include "kernels/vector/streaming.h"

enum { COLUMNS_AT_ONCE = 256 };

// The input pixels of one output pixel. Those with no share are left out, so that a copy is exact.
struct corners {
    int count;
    int64_t offsets[4];
    float shares[4];
};

static inline struct corners corners_of(struct picture input, int64_t image, struct blend down,
                                        struct blend across) {
    struct corners corners = {0};
    if (down.first < 0 || across.first < 0)
        return corners;
    for (int y = 0; y <= (down.share > 0); y++) {
        for (int x = 0; x <= (across.share > 0); x++) {
            corners.offsets[corners.count] =
                ((image * input.height + down.first + y) * input.width + across.first + x) *
                input.channels;
            corners.shares[corners.count++] =
                (y ? down.share : 1 - down.share) * (x ? across.share : 1 - across.share);
        }
    }
    return corners;
}

// Does some channels of the output pixel that starts at `pixel`.
typedef void pixel_step(const struct resampling *, const struct corners *, int64_t pixel,
                        struct span channels);

SPECIALISED void take(const struct resampling *job, const struct corners *corners, int64_t pixel,
                      struct span channels) {
    for (int64_t at = channels.first; at < channels.end; at += LANES) {
        floats sum = broadcast(corners->count > 0 ? 0 : job->fill);
        for (int corner = 0; corner < corners->count; corner++)
            sum += corners->shares[corner] * load_held(job->values, corners->offsets[corner] + at,
                                                       channels.end - at, job->bf16_values);
        store_held(job->result, pixel + at, sum, channels.end - at, job->bf16_result);
    }
}

SPECIALISED void give(const struct resampling *job, const struct corners *corners, int64_t pixel,
                      struct span channels) {
    for (int64_t at = channels.first; at < channels.end; at += LANES) {
        floats gradient = load_held(job->values, pixel + at, channels.end - at, job->bf16_values);
        for (int corner = 0; corner < corners->count; corner++)
            put_held(job->result, corners->offsets[corner] + at, corners->shares[corner] * gradient,
                     channels.end - at, job->bf16_result, true);
    }
}

// `lines` are the output's, counted through the batch.
SPECIALISED void each_pixel(const struct resampling *job, struct span lines, struct span channels,
                            pixel_step *step) {
    struct picture output = job->output;
    for (int64_t left = 0; left < output.width; left += COLUMNS_AT_ONCE) {
        struct blend across[COLUMNS_AT_ONCE];
        int64_t columns = size_min(output.width - left, COLUMNS_AT_ONCE);
        for (int64_t x = 0; x < columns; x++)
            across[x] = job->blend_at(job->context, true, left + x);
        for (int64_t line = lines.first; line < lines.end; line++) {
            struct blend down = job->blend_at(job->context, false, line % output.height);
            int64_t image = line / output.height;
            for (int64_t x = 0; x < columns; x++) {
                struct corners corners = corners_of(job->input, image, down, across[x]);
                step(job, &corners, (line * output.width + left + x) * output.channels, channels);
            }
        }
    }
}

static void forward(void *context, int thread, int threads) {
    const struct resampling job = *(const struct resampling *)context;
    each_pixel(&job, thread_share(job.images * job.output.height, thread, threads),
               (struct span){0, job.output.channels}, take);
}

// Output pixels share input pixels, so threads take images and channels of their own.
static void gradient(void *context, int thread, int threads) {
    const struct resampling job = *(const struct resampling *)context;
    int64_t pixels = job.input.height * job.input.width, height = job.output.height;
    struct work_piece piece = first_piece(job.images, job.input.channels, thread, threads);
    while (next_piece(&piece)) {
        int64_t target = piece.index * pixels * job.input.channels;
        for (int64_t pixel = 0; pixel < pixels && !job.add; pixel++, target += job.input.channels)
            for (int64_t at = piece.channels.first; at < piece.channels.end; at += LANES)
                store_held(job.result, target + at, (floats){0}, piece.channels.end - at,
                           job.bf16_result);
        each_pixel(&job, (struct span){piece.index * height, (piece.index + 1) * height},
                   piece.channels, give);
    }
}

const struct resampling_kernels VARIANT(resampling) = {forward, gradient};
