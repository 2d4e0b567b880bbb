#include "kernels/elementwise.h"

#include "kernels/vector/activations.h"

typedef floats vector_function(const struct elementwise *job, int64_t at, int64_t left);

SPECIALISED floats copied(const struct elementwise *job, int64_t at, int64_t left) {
    return stream_held(job->values, at, left, job->bf16_values);
}

SPECIALISED floats referred(const struct elementwise *job, int64_t at, int64_t left) {
    return stream_held(job->reference, at, left, job->bf16_reference);
}

SPECIALISED floats summed(const struct elementwise *job, int64_t at, int64_t left) {
    floats sum = stream_held(job->terms[0], at, left, job->bf16_terms & 1);
    for (int term = 1; term < job->term_count; term++)
        sum += stream_held(job->terms[term], at, left, job->bf16_terms >> term & 1);
    return sum;
}

SPECIALISED floats rectified(const struct elementwise *job, int64_t at, int64_t left) {
    return rectify(copied(job, at, left), referred(job, at, left), job->if_clear);
}

SPECIALISED floats marked(const struct elementwise *job, int64_t at, int64_t left) {
    store_bytes_up_to(job->mask + at, (referred(job, at, left) > 0) & 1, left);
    return rectified(job, at, left);
}

// Masking the product keeps it from fusing with a following add, so that it rounds as rectify does.
static inline floats scale_by(integers set, floats values, float if_set, float if_clear) {
    return choose(set, values * if_set, values * if_clear);
}

SPECIALISED floats masked(const struct elementwise *job, int64_t at, int64_t left) {
    return scale_by(load_bytes_up_to(job->mask + at, left) != 0, copied(job, at, left), job->if_set,
                    job->if_clear);
}

SPECIALISED floats activation(const struct elementwise *job, int64_t at, int64_t left) {
    return activated(job->activation, copied(job, at, left));
}

SPECIALISED floats activation_gradient(const struct elementwise *job, int64_t at, int64_t left) {
    return through(job->activation, copied(job, at, left), referred(job, at, left));
}

SPECIALISED void each_vector(struct elementwise job, struct span share, vector_function *function) {
    for (int64_t at = share.first; at < share.end; at += LANES)
        put_held(job.result, at, function(&job, at, share.end - at), share.end - at,
                 job.bf16_result, job.add);
}

static void apply_share(void *context, int thread, int threads) {
    const struct elementwise *job = context;
    struct span share = line_share(job->count, thread, threads);
    switch (job->function) {
    case ELEMENTWISE_COPY:
        each_vector(*job, share, copied);
        break;
    case ELEMENTWISE_SUM:
        each_vector(*job, share, summed);
        break;
    case ELEMENTWISE_RECTIFY:
        each_vector(*job, share, rectified);
        break;
    case ELEMENTWISE_RECTIFY_AND_MARK:
        each_vector(*job, share, marked);
        break;
    case ELEMENTWISE_MASK:
        each_vector(*job, share, masked);
        break;
    case ELEMENTWISE_ACTIVATE:
        each_vector(*job, share, activation);
        break;
    case ELEMENTWISE_ACTIVATION_GRADIENT:
        each_vector(*job, share, activation_gradient);
        break;
    }
}

static void apply(const struct processor *processor, struct elementwise job) {
    processor_run(processor, apply_share, &job);
}

// MurmurHash3's finaliser, with half of the key put in before each multiplication.
static inline integers draw_24_bits(uint64_t key, int64_t position) {
    naturals bits = ((naturals)lane_numbers() + (uint32_t)position) * 0x9E3779B9U + (uint32_t)key;
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU + (uint32_t)(key >> 32);
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
    return (integers)((bits ^ (bits >> 16)) >> 8);
}

static void dropout_share(void *context, int thread, int threads) {
    const struct dropout job = *(const struct dropout *)context;
    int32_t threshold = (int32_t)(job.rate * 0x1p24F);
    struct span share = line_share(job.rows * job.size, thread, threads);
    for (int64_t row = share.first / job.size; row * job.size < share.end; row++) {
        uint64_t key = job.key_of_row(job.context, row);
        int64_t start = row * job.size;
        int64_t end = start + job.size < share.end ? start + job.size : share.end;
        for (int64_t at = start > share.first ? start : share.first; at < end; at += LANES) {
            integers kept = draw_24_bits(key, job.first_position + at - start) >= threshold;
            floats values =
                scale_by(kept, load_held(job.values, at, end - at, job.bf16_values), job.scale, 0);
            put_held(job.result, at, values, end - at, job.bf16_result, job.add);
            if (job.mask)
                store_bytes_up_to(job.mask + at, kept & 1, end - at);
        }
    }
}

static void dropout(const struct processor *processor, struct dropout job) {
    processor_run(processor, dropout_share, &job);
}

// Every vector that starts at the same channel has the same scales, and LANES pixels hold a whole
// number of vectors. So a block is swept once for each such starting point.
static void convert_share(void *context, int thread, int threads) {
    const struct pixel_conversion job = *(const struct pixel_conversion *)context;
    struct span share = thread_share(job.pixels, thread, threads);
    int64_t period = LANES * job.channels, block = 64 * period, end = share.end * job.channels;
    for (int64_t start = share.first * job.channels; start < end; start += block) {
        int64_t stop = start + block < end ? start + block : end;
        for (int64_t phase = 0, channel = 0; phase < period; phase += LANES) {
            floats scale = {0}, shift = {0};
            for (int lane = 0; lane < LANES; lane++) {
                scale[lane] = job.scale[channel];
                shift[lane] = job.shift[channel];
                channel = channel + 1 < job.channels ? channel + 1 : 0;
            }
            for (int64_t at = start + phase; at < stop; at += period) {
                floats bytes =
                    __builtin_convertvector(load_bytes_up_to(job.bytes + at, stop - at), floats);
                store_some(job.result + at, bytes * scale + shift, stop - at);
            }
        }
    }
}

static void convert_pixels(const struct processor *processor, struct pixel_conversion job) {
    processor_run(processor, convert_share, &job);
}

static void copy_share(void *context, int thread, int threads) {
    const struct channel_copy job = *(const struct channel_copy *)context;
    struct span share = thread_share(job.pixels, thread, threads);
    for (int64_t pixel = share.first; pixel < share.end; pixel++) {
        int64_t from = pixel * job.source_channels, to = pixel * job.target_channels;
        for (int64_t left = job.width; left > 0; left -= LANES, from += LANES, to += LANES) {
            prefetch_held(job.target, to, job.bf16_target);
            put_held(job.target, to, stream_held(job.source, from, left, job.bf16_source), left,
                     job.bf16_target, job.add);
        }
    }
}

static void copy_channels(const struct processor *processor, struct channel_copy job) {
    processor_run(processor, copy_share, &job);
}

const struct elementwise_kernels VARIANT(elementwise) = {apply, dropout, convert_pixels,
                                                         copy_channels};
