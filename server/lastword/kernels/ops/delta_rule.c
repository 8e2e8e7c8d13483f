/* DeltaRule: a gated delta net, from its convolution to its output projection, for packed tokens.
 *
 * A row of qkv holds the query heads, the key heads and the value heads. Neighbouring value heads share
 * a query and a key, which are scaled to length 1. With S [key_size, value_size] as a head's state:
 *
 *     S *= exp(decay_scale * softplus(a + dt_bias))
 *     S += key (x) sigmoid(b) * (value - key . S)
 *     y = rms_norm(scale * query . S) * gain * silu(gate)
 *
 * The chunked form of this rule sums in an order that depends on where a step begins. So tokens go one
 * by one, a strip of S at a time, which stays in the first-level cache. isa.h has the layout. */
#include "../isa/arithmetic.h"
#include "state_slots.h"

enum { QKV, A, B, DT_BIAS, DECAY_SCALE, GATE, GAIN, STATE, STARTS, SLOTS };
enum { TOKEN_TILE = 32 };

typedef struct {
    size_t key_heads;
    float scale;
    float l2_epsilon;   /* added to a query's or a key's sum of squares */
    float norm_epsilon; /* added to an output's mean square */
} Settings;

typedef struct {
    const Isa *isa;
    const Settings *settings;
    size_t heads, key_size, value_size, qkv_width;
    const float *qkv, *a, *b, *dt_bias, *decay_scale, *gate, *gain;
    float *y;
    Sequences sequences;
} DeltaNet;

static float sum_of_squares(const float *vector, size_t size) {
    float lanes[SUM_LANES] = {0};
    size_t i = 0;
    for (; i + SUM_LANES <= size; i += SUM_LANES)
        for (size_t lane = 0; lane < SUM_LANES; lane++) lanes[lane] += vector[i + lane] * vector[i + lane];
    for (; i < size; i++) lanes[0] += vector[i] * vector[i];
    return add_lanes(lanes);
}

static float inverse_length(const DeltaNet *n, const float *vector) {
    return 1.0f / sqrtf(sum_of_squares(vector, n->key_size) + n->settings->l2_epsilon);
}

static DeltaToken read_token(const DeltaNet *n, size_t token, size_t head) {
    const size_t key_heads = n->settings->key_heads, key_width = key_heads * n->key_size;
    const size_t at = token * n->heads + head;
    const float *row = n->qkv + token * n->qkv_width;
    const float *query = row + head / (n->heads / key_heads) * n->key_size, *key = query + key_width;
    return (DeltaToken){
        .query = query,
        .key = key,
        .value = row + 2 * key_width + head * n->value_size,
        .query_scale = inverse_length(n, query) * n->settings->scale,
        .key_scale = inverse_length(n, key),
        .decay = exp_nonpositive(n->decay_scale[head] * softplus(n->a[at] + n->dt_bias[head])),
        .rate = sigmoid(n->b[at]),
        .output = n->y + at * n->value_size,
    };
}

static void norm_and_gate(const DeltaNet *n, float *output) {
    const size_t size = n->value_size;
    const float scale = 1.0f / sqrtf(sum_of_squares(output, size) / (float)size + n->settings->norm_epsilon);
    for (size_t i = 0; i < size; i++) output[i] = output[i] * scale * n->gain[i];
    n->isa->apply_gate(SILU, n->gate + (output - n->y), output, size, output);
}

static void head_task(void *shared, size_t task) {
    const DeltaNet *n = shared;
    const size_t s = task / n->heads, head = task % n->heads, size = n->key_size * n->value_size;
    const size_t end = (size_t)n->sequences.starts[s + 1];
    float *state = next_state(&n->sequences, s) + head * size;
    const float *past = past_state(&n->sequences, s);
    past = past ? past + head * size : memset(state, 0, size * sizeof *state);

    for (size_t first = (size_t)n->sequences.starts[s]; first < end; first += TOKEN_TILE, past = state) {
        DeltaToken tokens[TOKEN_TILE];
        const size_t count = smaller(TOKEN_TILE, end - first);
        for (size_t t = 0; t < count; t++) tokens[t] = read_token(n, first + t, head);
        n->isa->delta_rule(tokens, count, n->key_size, n->value_size, past, state);
        for (size_t t = 0; t < count; t++) norm_and_gate(n, tokens[t].output);
    }
}

static Problem read_sizes(const Call *call, DeltaNet *n) {
    const Tensor pool = input(call, STATE), qkv = input(call, QKV);
    REQUIRE(pool.rank == 4 && extent(pool, 0) && extent(pool, 1) && extent(pool, 2) && extent(pool, 3),
            "the state must be [slots, heads, key_size, value_size]");
    n->heads = extent(pool, 1), n->key_size = extent(pool, 2), n->value_size = extent(pool, 3);
    REQUIRE(n->heads % n->settings->key_heads == 0, "key_heads must divide the number of heads");
    n->qkv_width = 2 * n->settings->key_heads * n->key_size + n->heads * n->value_size;
    REQUIRE(qkv.rank == 2 && extent(qkv, 1) == n->qkv_width,
            "qkv must be [tokens, 2 * key_heads * key_size + heads * value_size]");
    n->qkv = qkv.data;
    return NULL;
}

static Problem read_gates(const Call *call, size_t tokens, DeltaNet *n) {
    const Tensor a = input(call, A), b = input(call, B), gate = input(call, GATE), gain = input(call, GAIN);
    const Tensor dt_bias = input(call, DT_BIAS), decay_scale = input(call, DECAY_SCALE);
    REQUIRE(is_matrix(a, tokens, n->heads) && is_matrix(b, tokens, n->heads),
            "a and b must be [tokens, heads]");
    REQUIRE(is_vector(dt_bias, n->heads) && is_vector(decay_scale, n->heads),
            "dt_bias and decay_scale must be [heads]");
    REQUIRE(is_matrix(gate, tokens, n->heads * n->value_size), "gate must be [tokens, heads * value_size]");
    REQUIRE(is_vector(gain, n->value_size), "gain must be [value_size]");
    n->a = a.data, n->b = b.data, n->dt_bias = dt_bias.data, n->decay_scale = decay_scale.data;
    n->gate = gate.data, n->gain = gain.data;
    return NULL;
}

static Problem compute(const void *settings, const Call *call) {
    DeltaNet n = {.isa = call->isa, .settings = settings};
    Problem problem = read_sizes(call, &n);
    if (problem) return problem;
    const size_t tokens = extent(input(call, QKV), 0);
    problem = read_gates(call, tokens, &n);
    if (!problem) problem = read_sequences(call, STATE, tokens, &n.sequences);
    if (problem) return problem;
    REQUIRE(output_matrix(call, tokens, n.heads * n.value_size, &n.y), "no memory for the output");
    return run_tasks(call, head_task, n.sequences.count * n.heads, &n);
}

static Problem configure(void *settings, const Node *node) {
    const int64_t key_heads = int_attribute(node, "key_heads", 0);
    REQUIRE(key_heads > 0, "key_heads must be positive");
    *(Settings *)settings = (Settings){
        .key_heads = (size_t)key_heads,
        .scale = float_attribute(node, "scale", 1),
        .l2_epsilon = float_attribute(node, "l2_epsilon", 0),
        .norm_epsilon = float_attribute(node, "norm_epsilon", 0),
    };
    return NULL;
}

const Operator DELTA_RULE = {
    .name = "DeltaRule",
    .inputs = {[QKV] = {FLOAT},
               [A] = {FLOAT},
               [B] = {FLOAT},
               [DT_BIAS] = {FLOAT},
               [DECAY_SCALE] = {FLOAT},
               [GATE] = {FLOAT},
               [GAIN] = {FLOAT},
               [STATE] = {FLOAT},
               [STARTS] = {INT32},
               [SLOTS] = {INT32}},
    .outputs = {{FLOAT}, {FLOAT}},
    .settings_size = sizeof(Settings),
    .configure = configure,
    .compute = compute,
};
