/* EncoderAttention: each token attends to its own text, both ways, for the packed tokens of many texts.
 *
 *     qkv [tokens, (num_heads + 2 * kv_num_heads) * head_size]   queries, keys and values
 *     mask [texts, longest]                   has a nonzero for each token of a text
 *     cos, sin [positions, head_size / 2]     if present, rotate each head's two halves as pairs
 *     distance_bias [num_heads, 2 * n - 1]    if present, its entry n - 1 + k - q adds to q's score for key k
 *
 * `scale` multiplies the scores first. With `reach`, a token sees only so many positions to each side, and the
 * others cost nothing. The arithmetic is attention.c's, over a cache that lasts for one call. */
#include <math.h>
#include <stdlib.h>

#include "attention.h"

enum { QKV, MASK, COS, SIN, DISTANCE_BIAS };

typedef struct {
    size_t heads, kv_heads, reach;
    float scale; /* 0 stands for 1 / sqrt(head_size) */
} Settings;

static size_t text_length(Tensor mask, size_t text) {
    const int32_t *row = (const int32_t *)mask.data + text * extent(mask, 1);
    size_t length = 0;
    for (size_t i = 0; i < extent(mask, 1); i++) length += row[i] != 0;
    return length;
}

/* Each span is one block, and the blocks are used in order. */
static void cut_spans(Tensor mask, int32_t *blocks, Attention *a) {
    for (size_t text = 0, row = 0; text < extent(mask, 0); text++) {
        Span span = {.row = row, .blocks = blocks + a->span_count, .text_length = text_length(mask, text)};
        for (; span.position < span.text_length; span.row += span.count, span.position += span.count) {
            span.count = smaller(BLOCK_TOKENS, span.text_length - span.position);
            blocks[a->span_count] = (int32_t)a->span_count;
            a->spans[a->span_count++] = span;
        }
        row = span.row;
    }
}

static Problem read_position_tables(const Call *call, size_t longest, Attention *a) {
    const Tensor cos = input(call, COS), sin = input(call, SIN), bias = input(call, DISTANCE_BIAS);
    if (cos.present || sin.present) {
        REQUIRE(cos.present && sin.present && cos.rank == 2 && 2 * extent(cos, 1) == a->head_size &&
                    is_matrix(sin, extent(cos, 0), extent(cos, 1)),
                "cos and sin must be [positions, head_size / 2]");
        REQUIRE(longest <= extent(cos, 0), "a text is longer than the rotary tables");
        a->cos = cos.data, a->sin = sin.data, a->rotated_pairs = extent(cos, 1);
    }
    if (bias.present) {
        REQUIRE(bias.rank == 2 && extent(bias, 0) == a->heads && extent(bias, 1) % 2 == 1,
                "distance_bias must be [num_heads, 2 * n - 1]");
        a->distance_bias = bias.data, a->farthest = extent(bias, 1) / 2;
        REQUIRE(longest <= a->farthest + 1, "a text is longer than distance_bias provides for");
    }
    return NULL;
}

static Problem read_tensors(const Call *call, Attention *a, size_t *block_count) {
    const Tensor qkv = input(call, QKV);
    const size_t all_heads = a->heads + 2 * a->kv_heads;
    REQUIRE(qkv.rank == 2 && extent(qkv, 1) % all_heads == 0,
            "qkv must be [tokens, (num_heads + 2 * kv_num_heads) * head_size]");
    const size_t tokens = extent(qkv, 0);
    a->head_size = extent(qkv, 1) / all_heads;
    REQUIRE(a->head_size > 0 && a->head_size <= MAX_HEAD_SIZE, "head_size must be 1 to 1024");
    if (a->scale == 0) a->scale = 1.0f / sqrtf((float)a->head_size);
    a->queries = a->keys = a->values = (Heads){qkv.data, extent(qkv, 1)};
    a->keys.first = a->heads, a->values.first = a->heads + a->kv_heads;

    const Tensor mask = input(call, MASK);
    REQUIRE(mask.rank == 2, "mask must be [texts, longest]");
    size_t marked = 0, longest = 0;
    for (size_t text = 0; text < extent(mask, 0); text++) {
        const size_t length = text_length(mask, text);
        marked += length, longest = larger(longest, length), *block_count += ceil_div(length, BLOCK_TOKENS);
    }
    REQUIRE(marked == tokens && tokens <= INT32_MAX, "the mask must mark as many tokens as there are");
    REQUIRE(output_matrix(call, tokens, a->heads * a->head_size, &a->output), "no memory for the output");
    return read_position_tables(call, longest, a);
}

static Problem compute(const void *settings, const Call *call) {
    const Settings *s = settings;
    Attention a = {.isa = call->isa, .heads = s->heads, .kv_heads = s->kv_heads, .scale = s->scale};
    a.reach = s->reach, a.window = s->reach ? s->reach + 1 : SIZE_MAX;
    a.block_shift = (size_t)__builtin_ctz(BLOCK_TOKENS);
    size_t block_count = 0;
    Problem problem = read_tensors(call, &a, &block_count);
    if (problem || block_count == 0) return problem;

    const size_t cache_size = block_count * BLOCK_TOKENS * a.kv_heads * slot_size(&a);
    int32_t *blocks = malloc(block_count * sizeof *blocks);
    a.spans = malloc(block_count * sizeof *a.spans);
    a.key_cache = aligned_alloc(64, 2 * cache_size * sizeof *a.key_cache);
    a.out_of_memory = !(blocks && a.spans && a.key_cache);
    if (!a.out_of_memory) {
        a.value_cache = a.key_cache + cache_size;
        cut_spans(input(call, MASK), blocks, &a);
        problem = attend(call, &a);
    }
    free(blocks), free(a.spans), free(a.key_cache);
    return a.out_of_memory ? "out of memory" : problem;
}

static Problem configure(void *settings, const Node *node) {
    const int64_t heads = int_attribute(node, "num_heads", 0);
    const int64_t kv_heads = int_attribute(node, "kv_num_heads", heads), reach = int_attribute(node, "reach", 0);
    REQUIRE(heads > 0 && heads <= INT32_MAX, "num_heads must be positive");
    REQUIRE(kv_heads > 0 && heads % kv_heads == 0, "kv_num_heads must divide num_heads");
    REQUIRE(reach >= 0 && reach <= INT32_MAX, "reach must be a count of positions");
    const float scale = float_attribute(node, "scale", 0);
    *(Settings *)settings = (Settings){(size_t)heads, (size_t)kv_heads, (size_t)reach, scale};
    return NULL;
}

const Operator ENCODER_ATTENTION = {
    .name = "EncoderAttention",
    .inputs = {[QKV] = {FLOAT},
               [MASK] = {INT32},
               [COS] = {FLOAT, .optional = true},
               [SIN] = {FLOAT, .optional = true},
               [DISTANCE_BIAS] = {FLOAT, .optional = true}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(Settings),
    .configure = configure,
    .compute = compute,
};
