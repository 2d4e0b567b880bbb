#include "kernels/normalization.h"

#include "kernels/vector/staging.h"

// Half of a vector of floats, widened.
typedef double doubles __attribute__((vector_size(4 * LANES), aligned(8), may_alias));

static inline doubles widen(floats values, int half) {
#if defined(__AVX512F__)
    __m512 all = (__m512)values;
    return (doubles)_mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(all, 1)
                                         : _mm512_castps512_ps256(all));
#elif LANES == 8
    __m256 all = (__m256)values;
    return (doubles)_mm256_cvtps_pd(half ? _mm256_extractf128_ps(all, 1)
                                         : _mm256_castps256_ps128(all));
#else
    doubles wide = {0};
    for (int lane = 0; lane < LANES / 2; lane++)
        wide[lane] = values[half * LANES / 2 + lane];
    return wide;
#endif
}

// One vector of channels of one pixel.
struct place {
    int64_t at, channel, left;
    int64_t lead;       // how far ahead the loop is already reading
    const floats *slow; // from a slow activation: its output, or going backward its slope
};
enum { CACHED = -1 }; // as a lead: nothing needs fetching

SPECIALISED floats value_at(const void *values, struct place place, bool bf16) {
    if (place.lead != CACHED)
        prefetch_held(values, place.at + place.lead, bf16);
    return load_held(values, place.at, place.left, bf16);
}

SPECIALISED floats channel_at(const float *values, struct place place) {
    return load_some(values + place.channel, place.left);
}

SPECIALISED floats centred(const struct normalization *job, struct place place) {
    return value_at(job->input, place, job->bf16.input) - channel_at(job->mean, place);
}

SPECIALISED floats normalised(const struct normalization *job, struct place place) {
    return centred(job, place) * channel_at(job->scale, place) + channel_at(job->shift, place);
}

SPECIALISED floats unactivated(const struct normalization *job, struct place place) {
    floats values = normalised(job, place);
    if (job->residual)
        values += value_at(job->residual, place, job->bf16.residual);
    return values;
}

// Takes a few pixels through an activation that is not piecewise. Returns NULL for one that is.
SPECIALISED const floats *activate_apart(const struct normalization *job, struct place place,
                                         int64_t pixels, floats buffer[FEW_VECTORS]) {
    struct activation activation = job->activation;
    if (is_piecewise(activation))
        return NULL;
    for (int64_t pixel = 0; pixel < pixels; pixel++, place.at += job->channels)
        buffer[pixel] = unactivated(job, place);
    (job->gradient ? slopes_of_few : activate_few)(&activation, buffer, pixels);
    return buffer;
}

SPECIALISED floats output(const struct normalization *job, struct place place) {
    return place.slow ? *place.slow
                      : activated(as_piecewise(job->activation), unactivated(job, place));
}

SPECIALISED floats inner_gradient(const struct normalization *job, struct place place) {
    floats gradient = value_at(job->gradient, place, job->bf16.gradient);
    if (place.slow)
        return gradient * *place.slow;
    return job->activation.kind
               ? through(as_piecewise(job->activation), gradient, normalised(job, place))
               : gradient;
}

SPECIALISED floats batch_gradient(const struct normalization *job, struct place place) {
    return channel_at(job->scale, place) *
           (inner_gradient(job, place) - channel_at(job->gradient_mean, place) -
            channel_at(job->gradient_tilt, place) * centred(job, place));
}

SPECIALISED floats fixed_gradient(const struct normalization *job, struct place place) {
    return channel_at(job->scale, place) * inner_gradient(job, place);
}

SPECIALISED floats raw_input(const struct normalization *job, struct place place) {
    return value_at(job->input, place, job->bf16.input);
}

typedef floats term(const struct normalization *job, struct place place);

SPECIALISED void write_pixels(struct normalization job, struct span pixels, term *result) {
    for (int64_t pixel = pixels.first; pixel < pixels.end; pixel++) {
        int64_t channel = 0, at = pixel * job.channels;
        for (; channel + LANES <= job.channels; channel += LANES, at += LANES) {
            prefetch_held(job.result, at, job.bf16.result);
            put_held(job.result, at, result(&job, (struct place){at, channel, .left = LANES}),
                     LANES, job.bf16.result, job.add);
        }
        struct place tail = {at, channel, .left = job.channels - channel};
        if (tail.left > 0)
            put_held(job.result, at, result(&job, tail), tail.left, job.bf16.result, job.add);
    }
}

// The same for any job, a few pixels of one vector at a time.
SPECIALISED void write_blocks(struct normalization job, struct span pixels, term *result) {
    for (int64_t first = pixels.first; first < pixels.end; first += FEW_VECTORS) {
        int64_t count = size_min(pixels.end - first, FEW_VECTORS);
        for (int64_t channel = 0; channel < job.channels; channel += LANES) {
            struct place place = {first * job.channels + channel, channel, job.channels - channel,
                                  .lead = FEW_VECTORS * job.channels};
            floats buffer[FEW_VECTORS];
            const floats *slow = activate_apart(&job, place, count, buffer);
            for (int64_t pixel = 0; pixel < count; pixel++, place.at += job.channels) {
                place.slow = slow ? slow + pixel : NULL;
                prefetch_held(job.result, place.at + place.lead, job.bf16.result);
                put_held(job.result, place.at, result(&job, place), place.left, job.bf16.result,
                         job.add);
            }
        }
    }
}

// Adds `first` and `first * second` over a few pixels, holding the sums in registers. So few
// bfloat16 values lose nothing that matters if they are first added as floats.
SPECIALISED void sum_block(const struct normalization *job, struct place place, int64_t pixels,
                           double *partials, term *first, term *second) {
    doubles *plain = (doubles *)(partials + place.channel);
    doubles *product = (doubles *)(partials + normalization_stride(job->channels) + place.channel);
    doubles plain_sums[2] = {plain[0], plain[1]}, product_sums[2] = {product[0], product[1]};
    floats few = {0}, few_products = {0}, buffer[FEW_VECTORS];
    const floats *slow = activate_apart(job, place, pixels, buffer);
    for (int64_t pixel = 0; pixel < pixels; pixel++, place.at += job->channels) {
        place.slow = slow ? slow + pixel : NULL;
        floats one = first(job, place), other = second(job, place);
        if (job->bf16.input) {
            few += one;
            few_products += one * other;
            continue;
        }
        for (int half = 0; half < 2; half++) {
            plain_sums[half] += widen(one, half);
            product_sums[half] += widen(one, half) * widen(other, half);
        }
    }
    for (int half = 0; half < 2; half++) {
        if (job->bf16.input) {
            plain_sums[half] += widen(few, half);
            product_sums[half] += widen(few_products, half);
        }
        plain[half] = plain_sums[half];
        product[half] = product_sums[half];
    }
}

SPECIALISED void sum_stretch(const struct normalization *job, struct span stretch,
                             struct span channels, bool cached, double *partials, term *first,
                             term *second) {
    const int64_t block =
                      job->bf16.input || cached || !is_piecewise(job->activation) ? FEW_VECTORS : 4,
                  lead = cached ? CACHED : block * job->channels;
    for (int64_t pixel = stretch.first; pixel < stretch.end; pixel += block) {
        int64_t channel = channels.first, at = pixel * job->channels + channel,
                pixels = stretch.end - pixel;
        for (; pixels >= block && channel + LANES <= channels.end; channel += LANES, at += LANES)
            sum_block(job, (struct place){at, channel, LANES, .lead = lead}, block, partials, first,
                      second);
        for (; channel < channels.end; channel += LANES, at += LANES)
            sum_block(job, (struct place){at, channel, channels.end - channel, .lead = lead},
                      size_min(pixels, block), partials, first, second);
    }
}

// Sums start from the end, which the layer before has left in the cache, and so leave the start
// there for the loop that follows.
SPECIALISED void sum_pixels(struct normalization job, struct span share, term *first,
                            term *second) {
    enum { STRETCH_VALUES = 1 << 17 };
    int64_t length = round_up(divide_up(STRETCH_VALUES, job.channels), 64);
    for (int64_t end = share.end; end > share.first; end -= length)
        sum_stretch(&job, (struct span){size_max(end - length, share.first), end},
                    (struct span){0, job.channels}, false, job.partials, first, second);
}

// The usual jobs have a piecewise activation and arrays of one width. Each loop is compiled again
// for these, with what usual() tells the compiler.
static bool is_usual(const struct normalization *job, bool bf16) {
    return is_piecewise(job->activation) && (!job->input || job->bf16.input == bf16) &&
           (!job->residual || job->bf16.residual == bf16) &&
           (!job->gradient || job->bf16.gradient == bf16) &&
           (!job->result || job->bf16.result == bf16);
}

SPECIALISED struct normalization usual(struct normalization job, bool bf16) {
    job.activation = as_piecewise(job.activation);
    job.bf16.input = job.bf16.residual = job.bf16.gradient = job.bf16.result = bf16;
    return job;
}

SPECIALISED void sum_terms(const struct normalization *job, struct span pixels, term *first,
                           term *second) {
    if (is_usual(job, false))
        sum_pixels(usual(*job, false), pixels, first, second);
    else if (is_usual(job, true))
        sum_pixels(usual(*job, true), pixels, first, second);
    else
        sum_pixels(*job, pixels, first, second);
}

static void sum_loop(const struct normalization *job, struct span pixels) {
    sum_terms(job, pixels, raw_input, raw_input);
}

void sum_written(const struct sink *sink, int thread, struct region region) {
    if (!sink->partials)
        return;
    struct normalization job = {.channels = sink->pixel_pitch, .input = sink->values};
    double *partials = sink->partials + thread * 2 * normalization_stride(job.channels);
    struct normalization f32 = usual(job, false), bf16 = usual(job, true);
    for (int64_t row = 0; row < region.rows; row++) {
        int64_t first = (sink_index(sink, region) + row * sink->row_pitch) / job.channels;
        struct span pixels = {first, first + region.columns};
        if (sink->bf16)
            sum_stretch(&bf16, pixels, region.channels, true, partials, raw_input, raw_input);
        else
            sum_stretch(&f32, pixels, region.channels, true, partials, raw_input, raw_input);
    }
}

static void sum_gradient_loop(const struct normalization *job, struct span pixels) {
    sum_terms(job, pixels, inner_gradient, centred);
}

SPECIALISED void write_terms(const struct normalization *job, struct span pixels, term *result) {
    if (is_usual(job, false))
        write_pixels(usual(*job, false), pixels, result);
    else if (is_usual(job, true))
        write_pixels(usual(*job, true), pixels, result);
    else
        write_blocks(*job, pixels, result);
}

static void apply_loop(const struct normalization *job, struct span pixels) {
    write_terms(job, pixels, output);
}

static void batch_gradient_loop(const struct normalization *job, struct span pixels) {
    write_terms(job, pixels, batch_gradient);
}

static void fixed_gradient_loop(const struct normalization *job, struct span pixels) {
    write_terms(job, pixels, fixed_gradient);
}

// Copies a view's pixels into a tile, which is small enough to stay in the cache.
static void gather_tile(const struct normalization *job, float *tile) {
    const int64_t pixels = job->pixels, pitch = job->channels;
    const bool bf16 = job->bf16.input;
    for (int64_t index = 0, start = 0; index < job->view.part_count; index++) {
        const struct view_part part = job->view.parts[index];
        for (int64_t pixel = 0; pixel < pixels; pixel++) {
            int64_t from = (job->first_pixel + pixel) * part.channels, to = pixel * pitch + start;
            for (int64_t left = part.channels; left > 0; left -= LANES, from += LANES, to += LANES)
                store_held(tile, to, stream_held(part.values, from, left, part.bf16), left, bf16);
        }
        start += part.channels;
    }
}

struct shared_job {
    struct normalization job;
    void (*loop)(const struct normalization *, struct span pixels);
};

static void run_share(void *context, int thread, int threads) {
    const struct shared_job *shared = context;
    struct normalization job = shared->job;
    struct span pixels = thread_share(job.pixels, thread, threads);
    if (job.sums) {
        int64_t count = 2 * normalization_stride(job.channels);
        job.partials = memset(job.partials + thread * count, 0, (size_t)count * sizeof(double));
    }
    if (job.view.part_count == 0) {
        shared->loop(&job, pixels);
        return;
    }
    float *tile = job.tiles + thread * NORMALIZATION_TILE_PIXELS * job.channels;
    for (int64_t first = pixels.first; first < pixels.end; first += NORMALIZATION_TILE_PIXELS) {
        struct normalization few = on_pixels(
            job, (struct span){first, size_min(first + NORMALIZATION_TILE_PIXELS, pixels.end)});
        gather_tile(&few, tile);
        few.input = tile;
        shared->loop(&few, (struct span){0, few.pixels});
    }
}

static void run(const struct processor *processor, struct shared_job shared) {
    const struct normalization *job = &shared.job;
    processor_run(processor, run_share, &shared);
    if (job->sums)
        add_partials(job->sums, job->partials, processor->threads, job->channels);
}

static void sum(const struct processor *processor, struct normalization job) {
    run(processor, (struct shared_job){job, sum_loop});
}

static void apply(const struct processor *processor, struct normalization job) {
    run(processor, (struct shared_job){job, apply_loop});
}

static void sum_gradient(const struct processor *processor, struct normalization job) {
    run(processor, (struct shared_job){job, sum_gradient_loop});
}

static void input_gradient(const struct processor *processor, struct normalization job) {
    run(processor, (struct shared_job){job, batch_gradient_loop});
}

static void fixed_input_gradient(const struct processor *processor, struct normalization job) {
    run(processor, (struct shared_job){job, fixed_gradient_loop});
}

const struct normalization_kernels VARIANT(normalization) = {sum, apply, sum_gradient,
                                                             input_gradient, fixed_input_gradient};
