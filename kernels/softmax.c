#include "kernels/softmax.h"

#include <math.h>

#include "kernels/scalar.h"

static int64_t position(const struct score_row *scores, int64_t number) {
    if (scores->pixels == 1)
        return number;
    return number % scores->pixels * scores->channels + number / scores->pixels;
}

int64_t scores_argmax(const struct score_row *scores, const float *input) {
    int64_t winner = scores->span.first;
    float best = -INFINITY;
    for (int64_t number = scores->span.first; number < scores->span.end; number++) {
        float score = input[position(scores, number)];
        if (isnan(score))
            return number;
        if (score > best) {
            best = score;
            winner = number;
        }
    }
    return winner;
}

// Scores are taken relative to the largest, so that no exponential overflows.
struct distribution {
    double largest, temperature, total;
};

static double weight_of(struct distribution distribution, float score) {
    return exp((score - distribution.largest) / distribution.temperature);
}

static struct distribution distribution_of(const struct score_row *scores, const float *input) {
    struct distribution result = {input[position(scores, scores_argmax(scores, input))],
                                  scores->temperature, 0};
    for (int64_t number = scores->span.first; number < scores->span.end; number++)
        result.total += weight_of(result, input[position(scores, number)]);
    return result;
}

void softmax_forward(const struct score_row *scores, const float *input, float *output) {
    struct distribution distribution = distribution_of(scores, input);
    for (int64_t number = scores->span.first; number < scores->span.end; number++) {
        int64_t at = position(scores, number);
        output[at] = (float)(weight_of(distribution, input[at]) / distribution.total);
    }
}

void softmax_gradient(const struct score_row *scores, const float *output,
                      const float *output_gradient, float *input_gradient, bool add) {
    double expected = 0;
    for (int64_t number = scores->span.first; number < scores->span.end; number++) {
        int64_t at = position(scores, number);
        expected += (double)output[at] * output_gradient[at];
    }
    for (int64_t number = scores->span.first; number < scores->span.end; number++) {
        int64_t at = position(scores, number);
        double gradient = output[at] * (output_gradient[at] - expected) / scores->temperature;
        put_value(input_gradient + at, gradient, add);
    }
}

static double wanted_share(const struct score_row *scores, struct wanted wanted, int64_t number) {
    double share = (number == wanted.label) * (1 - wanted.smoothing) +
                   wanted.smoothing / (double)span_length(scores->span);
    return wanted.weights ? share * wanted.weights[number] : share;
}

double cross_entropy(const struct score_row *scores, const float *input, struct wanted wanted) {
    struct distribution distribution = distribution_of(scores, input);
    double loss = 0, log_total = log(distribution.total);
    for (int64_t number = scores->span.first; number < scores->span.end; number++) {
        double share = wanted_share(scores, wanted, number);
        if (share > 0)
            loss += share * ((distribution.largest - input[position(scores, number)]) /
                                 scores->temperature +
                             log_total);
    }
    return loss;
}

void cross_entropy_gradient(const struct score_row *scores, const float *input,
                            struct wanted wanted, double scale, float *input_gradient, bool add) {
    struct distribution distribution = distribution_of(scores, input);
    double total = 0;
    for (int64_t number = scores->span.first; number < scores->span.end; number++)
        total += wanted_share(scores, wanted, number);
    for (int64_t number = scores->span.first; number < scores->span.end; number++) {
        int64_t at = position(scores, number);
        double error = total * weight_of(distribution, input[at]) / distribution.total -
                       wanted_share(scores, wanted, number);
        put_value(input_gradient + at, error * scale / scores->temperature, add);
    }
}
