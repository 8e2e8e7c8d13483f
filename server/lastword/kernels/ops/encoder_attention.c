/* EncoderAttention: each token attends to all of its own text, for the packed tokens of many texts.
 *
 * qkv is [tokens, 3 * num_heads * head_size]: queries, keys and values. mask [texts, longest] has a nonzero
 * for each token of a text. The arithmetic is attention.c's, over a cache that lasts for one call. */
#include <math.h>
#include <stdlib.h>

#include "attention.h"

enum { QKV, MASK };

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

static Problem read_tensors(const Call *call, Attention *a, size_t *block_count) {
    const Tensor qkv = input(call, QKV);
    REQUIRE(qkv.rank == 2 && extent(qkv, 1) % 3 == 0 && extent(qkv, 1) / 3 % a->heads == 0,
            "qkv must be [tokens, 3 * num_heads * head_size]");
    const size_t tokens = extent(qkv, 0), width = extent(qkv, 1) / 3;
    a->head_size = width / a->heads;
    REQUIRE(a->head_size > 0 && a->head_size <= MAX_HEAD_SIZE, "head_size must be 1 to 1024");
    a->scale = 1.0f / sqrtf((float)a->head_size);
    a->queries = a->keys = a->values = (Heads){qkv.data, 3 * width};
    a->keys.first = a->heads, a->values.first = 2 * a->heads;

    const Tensor mask = input(call, MASK);
    REQUIRE(mask.rank == 2, "mask must be [texts, longest]");
    size_t marked = 0;
    for (size_t text = 0; text < extent(mask, 0); text++) {
        const size_t length = text_length(mask, text);
        marked += length, *block_count += ceil_div(length, BLOCK_TOKENS);
    }
    REQUIRE(marked == tokens && tokens <= INT32_MAX, "the mask must mark as many tokens as there are");
    REQUIRE(output_matrix(call, tokens, width, &a->output), "no memory for the output");
    return NULL;
}

static Problem compute(const void *settings, const Call *call) {
    const size_t heads = *(const size_t *)settings;
    Attention a = {.isa = call->isa, .heads = heads, .kv_heads = heads, .window = SIZE_MAX};
    a.block_shift = (size_t)__builtin_ctz(BLOCK_TOKENS);
    size_t block_count = 0;
    Problem problem = read_tensors(call, &a, &block_count);
    if (problem || block_count == 0) return problem;

    const size_t cache_size = block_count * BLOCK_TOKENS * heads * slot_size(&a);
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
    REQUIRE(heads > 0, "num_heads must be positive");
    *(size_t *)settings = (size_t)heads;
    return NULL;
}

const Operator ENCODER_ATTENTION = {
    .name = "EncoderAttention",
    .inputs = {[QKV] = {FLOAT}, [MASK] = {INT32}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(size_t),
    .configure = configure,
    .compute = compute,
};
