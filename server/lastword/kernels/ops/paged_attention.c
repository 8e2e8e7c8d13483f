/* PagedAttention: causal attention for the packed tokens of many sequences, over a cache in blocks.
 *
 * The inputs and attributes are those of com.microsoft.PagedAttention, but for the caches, which
 * attention.h describes. This file checks them, and attention.c does the arithmetic. */
#include <math.h>
#include <stdlib.h>

#include "attention.h"

enum { QUERY, KEY, VALUE, KEY_CACHE, VALUE_CACHE, STARTS, PAST_LENGTHS, BLOCK_TABLE, COS, SIN };

typedef struct {
    size_t heads, kv_heads, window;
    float scale; /* 0 means 1 / sqrt(head_size) */
} Settings;

/* Inputs are read-only, so a cache is written through an output that is bound to the same memory. */
static Problem bind_cache(const Call *call, const Attention *a, size_t from, size_t to, int16_t **cache) {
    const Tensor stored = input(call, from);
    const Tensor keys = input(call, KEY_CACHE);
    REQUIRE(stored.rank == 4 && extent(stored, 0) == extent(keys, 0) &&
                extent(stored, 1) == extent(keys, 1) && extent(stored, 2) == a->kv_heads &&
                extent(stored, 3) == slot_size(a),
            "each cache must be [blocks, block_size, kv_num_heads, head_size padded to 16, and 2 more]");
    void *written;
    REQUIRE(output(call, to, stored.shape, stored.rank, &written) && written == stored.data,
            "each cache output must be bound to its input");
    *cache = written;
    return NULL;
}

static Problem bind_caches(const Call *call, Attention *a) {
    Problem problem = bind_cache(call, a, KEY_CACHE, 1, &a->key_cache);
    if (!problem) problem = bind_cache(call, a, VALUE_CACHE, 2, &a->value_cache);
    if (problem) return problem;
    const size_t block_size = extent(input(call, KEY_CACHE), 1);
    REQUIRE(block_size >= BLOCK_TOKENS && (block_size & (block_size - 1)) == 0,
            "block_size must be a power of two, at least 16");
    a->block_shift = (size_t)__builtin_ctzll(block_size);
    return NULL;
}

/* Without `key` and `value`, each row of `query` holds all three. */
static Problem read_heads(const Call *call, Attention *a) {
    const Tensor query = input(call, QUERY), key = input(call, KEY), value = input(call, VALUE);
    const bool packed = !key.present && !value.present;
    const size_t heads = packed ? a->heads + 2 * a->kv_heads : a->heads;
    REQUIRE(query.rank == 2 && extent(query, 1) % heads == 0,
            "query must be [tokens, num_heads * head_size], followed by key and value if they are absent");
    const size_t tokens = extent(query, 0), width = extent(query, 1);
    a->head_size = width / heads;
    REQUIRE(a->head_size > 0 && a->head_size <= MAX_HEAD_SIZE, "head_size must be 1 to 1024");

    const size_t kv_width = a->kv_heads * a->head_size;
    REQUIRE(packed || (is_matrix(key, tokens, kv_width) && is_matrix(value, tokens, kv_width)),
            "key and value must be [tokens, kv_num_heads * head_size]");
    a->queries = (Heads){query.data, width, 0};
    a->keys = (Heads){key.data, kv_width, 0};
    a->values = (Heads){value.data, kv_width, 0};
    if (packed) {
        a->keys = (Heads){query.data, width, a->heads};
        a->values = (Heads){query.data, width, a->heads + a->kv_heads};
    }
    return NULL;
}

static Problem read_tensors(const Call *call, Attention *a) {
    Problem problem = read_heads(call, a);
    if (problem) return problem;
    const Tensor cos = input(call, COS), sin = input(call, SIN);
    REQUIRE(cos.rank == 2 && is_matrix(sin, extent(cos, 0), extent(cos, 1)) && extent(cos, 1) > 0 &&
                2 * extent(cos, 1) <= a->head_size,
            "cos_cache and sin_cache must be [positions, at most head_size / 2]");
    a->cos = cos.data, a->sin = sin.data, a->rotated_pairs = extent(cos, 1);
    if (a->scale == 0) a->scale = 1.0f / sqrtf((float)a->head_size);

    REQUIRE(output_matrix(call, extent(input(call, QUERY), 0), a->heads * a->head_size, &a->output),
            "no memory for the output");
    return bind_caches(call, a);
}

/* Checks every index that the tasks will follow. `spans` has room for one span per token. */
static Problem cut_spans(const Call *call, Attention *a) {
    const Tensor table = input(call, BLOCK_TABLE);
    const Tensor start_tensor = input(call, STARTS), past_tensor = input(call, PAST_LENGTHS);
    REQUIRE(table.rank == 2 && is_vector(past_tensor, extent(table, 0)) &&
                is_vector(start_tensor, extent(table, 0) + 1),
            "the block table and the lengths must agree on the number of sequences");
    const int32_t *starts = start_tensor.data, *past_lengths = past_tensor.data;
    const int64_t tokens = input(call, QUERY).shape[0], pool = input(call, KEY_CACHE).shape[0];
    const size_t block_size = extent(input(call, KEY_CACHE), 1);
    const size_t longest = smaller(extent(table, 1) * block_size, extent(input(call, COS), 0));
    REQUIRE(starts[0] == 0 && starts[extent(table, 0)] == tokens, "the sequences must cover all tokens");

    for (size_t s = 0; s < extent(table, 0); s++) {
        REQUIRE(starts[s] <= starts[s + 1] && starts[s + 1] <= tokens && past_lengths[s] >= 0,
                "a sequence has a negative length");
        Span span = {(size_t)starts[s], (size_t)past_lengths[s], 0,
                     (const int32_t *)table.data + s * extent(table, 1)};
        const size_t length = span.position + (size_t)(starts[s + 1] - starts[s]);
        REQUIRE(length <= longest, "a sequence is longer than its blocks or the rotary tables");
        for (size_t b = window_start(a, span.position) / block_size; b < ceil_div(length, block_size); b++)
            REQUIRE(span.blocks[b] >= 0 && span.blocks[b] < pool, "a block is outside the cache");

        for (; span.position < length; span.row += span.count, span.position += span.count) {
            span.count = smaller(BLOCK_TOKENS - span.position % BLOCK_TOKENS, length - span.position);
            a->spans[a->span_count++] = span;
        }
    }
    return NULL;
}

static Problem compute(const void *configured, const Call *call) {
    const Settings *s = configured;
    Attention a = {
        .isa = call->isa, .heads = s->heads, .kv_heads = s->kv_heads, .window = s->window, .scale = s->scale};
    Problem problem = read_tensors(call, &a);
    if (problem) return problem;

    a.spans = malloc((extent(input(call, QUERY), 0) + 1) * sizeof(Span));
    REQUIRE(a.spans, "out of memory");
    problem = cut_spans(call, &a);
    if (!problem) problem = attend(call, &a);
    free(a.spans);
    return a.out_of_memory ? "out of memory" : problem;
}

static Problem configure(void *configured, const Node *node) {
    int64_t heads = int_attribute(node, "num_heads", 0), kv_heads = int_attribute(node, "kv_num_heads", 0);
    REQUIRE(kv_heads > 0 && heads > 0 && heads <= INT32_MAX && heads % kv_heads == 0,
            "num_heads must be a positive multiple of kv_num_heads");
    REQUIRE(int_attribute(node, "do_rotary", 0) == 1, "do_rotary must be 1");
    int64_t window = int_attribute(node, "local_window_size", -1);
    REQUIRE(window == -1 || window > 0, "local_window_size must be positive, or -1 for none");
    *(Settings *)configured = (Settings){(size_t)heads, (size_t)kv_heads,
                                         window > 0 ? (size_t)window : SIZE_MAX,
                                         float_attribute(node, "scale", 0)};
    return NULL;
}

const Operator PAGED_ATTENTION = {
    .name = "PagedAttention",
    .inputs = {[QUERY] = {FLOAT},
               [KEY] = {FLOAT, .optional = true},
               [VALUE] = {FLOAT, .optional = true},
               [KEY_CACHE] = {INT16},
               [VALUE_CACHE] = {INT16},
               [STARTS] = {INT32},
               [PAST_LENGTHS] = {INT32},
               [BLOCK_TABLE] = {INT32},
               [COS] = {FLOAT},
               [SIN] = {FLOAT}},
    .outputs = {{FLOAT}, {INT16}, {INT16}},
    .settings_size = sizeof(Settings),
    .configure = configure,
    .compute = compute,
};
