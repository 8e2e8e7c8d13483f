/* Router: picks `k` experts for each row of x [rows, width], by its products with weights [experts, width].
 * It gives their numbers, the best first, and each one's share of the result, both [rows, k].
 *
 *     sigmoid = 0      a share is the softmax of product + bias
 *     sigmoid = 1      a share is the sigmoid of the product, and the bias sways only the choice
 *     normalized = 1   a row's shares are divided by their sum
 *
 * All of it is float32, since a small error may change the choice. Of equals, the first expert is chosen. */
#include <stdlib.h>

#include "../isa/arithmetic.h"
#include "../ort/operator.h"

enum { X, WEIGHTS, BIAS };

enum { ROWS_PER_TASK = 8, EXPERTS_PER_TASK = 8 };

#define SIGMOID_EPSILON 1e-6f /* added to their sum, which unlike a softmax's may be zero */

typedef struct {
    size_t k;
    bool is_sigmoid, is_normalized;
} Settings;

typedef struct {
    const Isa *isa;
    const Settings *settings;
    size_t rows, width, experts;
    const float *x, *weights, *bias;
    float *scores; /* [rows, experts] */
    int32_t *chosen;
    float *shares;
} Routing;

static void score_task(void *shared, size_t task) {
    const Routing *p = shared;
    const size_t across = ceil_div(p->experts, EXPERTS_PER_TASK);
    const size_t first_row = task / across * ROWS_PER_TASK, first = task % across * EXPERTS_PER_TASK;
    const size_t count = smaller(EXPERTS_PER_TASK, p->experts - first);
    for (size_t r = first_row; r < smaller(first_row + ROWS_PER_TASK, p->rows); r++) {
        float *scores = p->scores + r * p->experts + first;
        p->isa->dot_rows(p->x + r * p->width, p->weights + first * p->width, count, p->width, scores);
        if (p->settings->is_sigmoid) p->isa->apply_gate(SIGMOID, scores, NULL, count, scores);
    }
}

/* An insertion sort of the k largest biased scores. With NaNs it still gives k different experts. */
static void keep_best(const Routing *p, const float *scores, int32_t *chosen, float *best) {
    const size_t k = p->settings->k;
    for (size_t e = 0; e < p->experts; e++) {
        const float score = scores[e] + p->bias[e];
        size_t place = smaller(e, k);
        for (; place > 0 && score > best[place - 1]; place--)
            if (place < k) best[place] = best[place - 1], chosen[place] = chosen[place - 1];
        if (place < k) best[place] = score, chosen[place] = (int32_t)e;
    }
}

/* These two replace the chosen experts' biased scores by their shares, and return what to divide those by. */
static float softmax_shares(const Routing *p, const float *scores, float *shares) {
    const float largest = shares[0];
    float total = 0;
    for (size_t n = 0; n < p->settings->k; n++) total += shares[n] = exp_nonpositive(shares[n] - largest);
    if (p->settings->is_normalized) return total;
    total = 0;
    for (size_t e = 0; e < p->experts; e++) total += exp_nonpositive(scores[e] + p->bias[e] - largest);
    return total;
}

static float sigmoid_shares(const Routing *p, const float *scores, const int32_t *chosen, float *shares) {
    float total = 0;
    for (size_t n = 0; n < p->settings->k; n++) total += shares[n] = scores[chosen[n]];
    return p->settings->is_normalized ? total + SIGMOID_EPSILON : 1;
}

static void choose_task(void *shared, size_t task) {
    const Routing *p = shared;
    const size_t k = p->settings->k;
    for (size_t r = task * ROWS_PER_TASK; r < smaller((task + 1) * ROWS_PER_TASK, p->rows); r++) {
        const float *scores = p->scores + r * p->experts;
        int32_t *chosen = p->chosen + r * k;
        float *shares = p->shares + r * k;
        keep_best(p, scores, chosen, shares);
        const float total = p->settings->is_sigmoid ? sigmoid_shares(p, scores, chosen, shares)
                                                    : softmax_shares(p, scores, shares);
        for (size_t n = 0; n < k; n++) shares[n] /= total;
    }
}

static Problem read_tensors(const Call *call, Routing *p) {
    const Tensor x = input(call, X), weights = input(call, WEIGHTS), bias = input(call, BIAS);
    REQUIRE(x.rank == 2, "x must be [rows, width]");
    REQUIRE(weights.rank == 2 && extent(weights, 1) == extent(x, 1), "weights must be [experts, width]");
    p->rows = extent(x, 0), p->width = extent(x, 1), p->experts = extent(weights, 0);
    REQUIRE(is_vector(bias, p->experts), "bias must be [experts]");
    REQUIRE(p->settings->k <= p->experts && p->experts <= INT32_MAX, "k is more than there are experts");
    p->x = x.data, p->weights = weights.data, p->bias = bias.data;

    const int64_t shape[] = {(int64_t)p->rows, (int64_t)p->settings->k};
    void *chosen, *shares;
    REQUIRE(output(call, 0, shape, 2, &chosen) && output(call, 1, shape, 2, &shares),
            "no memory for the output");
    p->chosen = chosen, p->shares = shares;
    return NULL;
}

static Problem compute(const void *settings, const Call *call) {
    Routing p = {.isa = call->isa, .settings = settings};
    Problem problem = read_tensors(call, &p);
    if (problem || p.rows == 0) return problem;

    p.scores = malloc(p.rows * p.experts * sizeof *p.scores);
    REQUIRE(p.scores, "out of memory");
    const size_t blocks = ceil_div(p.rows, ROWS_PER_TASK);
    problem = run_tasks(call, score_task, blocks * ceil_div(p.experts, EXPERTS_PER_TASK), &p);
    if (!problem) problem = run_tasks(call, choose_task, blocks, &p);
    free(p.scores);
    return problem;
}

static Problem configure(void *settings, const Node *node) {
    const int64_t k = int_attribute(node, "k", 0);
    REQUIRE(k > 0, "k must be positive");
    *(Settings *)settings =
        (Settings){(size_t)k, int_attribute(node, "sigmoid", 0), int_attribute(node, "normalized", 1)};
    return NULL;
}

const Operator ROUTER = {
    .name = "Router",
    .inputs = {[X] = {FLOAT}, [WEIGHTS] = {FLOAT}, [BIAS] = {FLOAT}},
    .outputs = {{INT32}, {FLOAT}},
    .settings_size = sizeof(Settings),
    .configure = configure,
    .compute = compute,
};
