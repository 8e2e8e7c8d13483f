/* CausalConv: a depthwise convolution along the packed tokens of many sequences.
 *
 * x [tokens, channels] gives y[t] = bias + the sum of weights[j] * x[t - (taps - 1) + j], and then SiLU
 * if the attribute `silu` is set. A sequence's state is its last taps - 1 rows of x. */
#include "state_slots.h"

enum { X, WEIGHTS, BIAS, STATE, STARTS, SLOTS };

typedef struct {
    const Isa *isa;
    bool has_silu;
    size_t taps, channels;
    const float *x, *weights, *bias;
    float *y;
    Sequences sequences;
} Conv;

/* The row that tap j reads for a token of sequence s. NULL stands for zeros. */
static const float *row_under(const Conv *c, size_t s, size_t token, size_t j) {
    const size_t in_state = token - (size_t)c->sequences.starts[s] + j;
    if (in_state >= c->taps - 1) return c->x + (token + j - (c->taps - 1)) * c->channels;
    const float *past = past_state(&c->sequences, s);
    return past ? past + in_state * c->channels : NULL;
}

static void copy_row(float *to, const float *from, size_t channels) {
    if (from) memcpy(to, from, channels * sizeof *to);
    else memset(to, 0, channels * sizeof *to);
}

static void add_tap(const float *weights, const float *row, size_t channels, float *restrict sums) {
    for (size_t i = 0; i < channels; i++) sums[i] += weights[i] * (row ? row[i] : 0.0f);
}

static void token_task(void *shared, size_t token) {
    const Conv *c = shared;
    const int32_t *starts = c->sequences.starts;
    size_t s = 0;
    while ((size_t)starts[s + 1] <= token) s++;

    float *y = c->y + token * c->channels;
    copy_row(y, c->bias, c->channels);
    for (size_t j = 0; j < c->taps; j++)
        add_tap(c->weights + j * c->channels, row_under(c, s, token, j), c->channels, y);
    if (c->has_silu) c->isa->apply_gate(SILU, y, NULL, c->channels, y);

    if (token + 1 < (size_t)starts[s + 1]) return;
    float *state = next_state(&c->sequences, s);
    for (size_t j = 1; j < c->taps; j++)
        copy_row(state + (j - 1) * c->channels, row_under(c, s, token, j), c->channels);
}

static Problem compute(const void *settings, const Call *call) {
    const Tensor x = input(call, X), weights = input(call, WEIGHTS);
    const Tensor bias = input(call, BIAS), pool = input(call, STATE);
    REQUIRE(x.rank == 2 && extent(x, 1) > 0, "x must be [tokens, channels]");
    const size_t tokens = extent(x, 0), channels = extent(x, 1);
    REQUIRE(pool.rank == 3 && extent(pool, 2) == channels, "the state must be [slots, taps - 1, channels]");
    const size_t taps = extent(pool, 1) + 1;
    REQUIRE(is_matrix(weights, taps, channels), "weights must be [taps, channels]");
    REQUIRE(!bias.present || is_vector(bias, channels), "bias must be [channels]");

    Conv c = {call->isa, *(const bool *)settings, taps, channels, x.data, weights.data, bias.data};
    REQUIRE(output_matrix(call, tokens, channels, &c.y), "no memory for the output");
    Problem problem = read_sequences(call, STATE, tokens, &c.sequences);
    return problem ? problem : run_tasks(call, token_task, tokens, &c);
}

static Problem configure(void *settings, const Node *node) {
    *(bool *)settings = int_attribute(node, "silu", 0);
    return NULL;
}

const Operator CAUSAL_CONV = {
    .name = "CausalConv",
    .inputs = {[X] = {FLOAT},
               [WEIGHTS] = {FLOAT},
               [BIAS] = {FLOAT, .optional = true},
               [STATE] = {FLOAT},
               [STARTS] = {INT32},
               [SLOTS] = {INT32}},
    .outputs = {{FLOAT}, {FLOAT}},
    .settings_size = sizeof(bool),
    .configure = configure,
    .compute = compute,
};
