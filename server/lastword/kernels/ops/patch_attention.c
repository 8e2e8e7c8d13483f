/* PatchAttention: some of an image's patches attend to all of them, so that a layer can take several steps.
 *
 * query is [rows, num_heads * head_size], and key and value are as wide, with a row for every patch. The
 * arithmetic is attention.c's, over a cache that lasts for one call. */
#include <math.h>

#include "attention.h"

enum { QUERY, KEY, VALUE };

enum { QUERIES_PER_TASK = 8 * QUERY_TILE };

static Problem read_tensors(const Call *call, Attention *a) {
    const Tensor query = input(call, QUERY), key = input(call, KEY), value = input(call, VALUE);
    REQUIRE(query.rank == 2 && extent(query, 1) % a->heads == 0, "query must be [rows, num_heads * head_size]");
    const size_t rows = extent(query, 0), width = extent(query, 1);
    a->head_size = width / a->heads;
    REQUIRE(a->head_size > 0 && a->head_size <= MAX_HEAD_SIZE, "head_size must be 1 to 1024");
    REQUIRE(key.rank == 2 && extent(key, 1) == width && is_matrix(value, extent(key, 0), width),
            "key and value must be [patches, num_heads * head_size]");
    REQUIRE(rows <= extent(key, 0) && extent(key, 0) <= INT32_MAX, "there must be a patch for each query");
    a->scale = 1.0f / sqrtf((float)a->head_size);
    a->queries = (Heads){query.data, width}, a->keys = (Heads){key.data, width};
    a->values = (Heads){value.data, width};
    REQUIRE(output_matrix(call, rows, width, &a->output), "no memory for the output");
    return NULL;
}

/* Each span is one block, and the blocks are used in order. */
static Problem store_patches(const Call *call, Attention *a, int32_t *blocks, size_t patches) {
    for (size_t row = 0; row < patches; row += BLOCK_TOKENS) {
        blocks[a->span_count] = (int32_t)a->span_count;
        a->spans[a->span_count++] = (Span){row, row, smaller(BLOCK_TOKENS, patches - row), blocks};
    }
    return store(call, a);
}

/* A query that sees every patch needs no position, and so its span need not keep within a block. */
static Problem attend_rows(const Call *call, Attention *a, const int32_t *blocks, size_t patches) {
    const size_t rows = extent(input(call, QUERY), 0);
    a->keys.rows = NULL, a->span_count = 0;
    for (size_t row = 0; row < rows; row += QUERIES_PER_TASK)
        a->spans[a->span_count++] = (Span){row, 0, smaller(QUERIES_PER_TASK, rows - row), blocks, patches};
    return attend(call, a);
}

static Problem compute(const void *settings, const Call *call) {
    const size_t heads = *(const size_t *)settings;
    Attention a = {.isa = call->isa, .heads = heads, .kv_heads = heads, .window = SIZE_MAX};
    a.block_shift = (size_t)__builtin_ctz(BLOCK_TOKENS);
    Problem problem = read_tensors(call, &a);
    if (problem || extent(input(call, QUERY), 0) == 0) return problem;

    const size_t patches = extent(input(call, KEY), 0), block_count = ceil_div(patches, BLOCK_TOKENS);
    const size_t cache_size = block_count * BLOCK_TOKENS * heads * slot_size(&a);
    a.key_cache = borrow(call, 2 * cache_size * sizeof(int16_t) + block_count * (sizeof(Span) + sizeof(int32_t)));
    REQUIRE(a.key_cache, "out of memory");
    a.value_cache = a.key_cache + cache_size;
    a.spans = (Span *)(a.value_cache + cache_size);
    int32_t *blocks = (int32_t *)(a.spans + block_count);
    problem = store_patches(call, &a, blocks, patches);
    if (!problem) problem = attend_rows(call, &a, blocks, patches);
    give_back(call, a.key_cache);
    return a.out_of_memory ? "out of memory" : problem;
}

static Problem configure(void *settings, const Node *node) {
    const int64_t heads = int_attribute(node, "num_heads", 0);
    REQUIRE(heads > 0, "num_heads must be positive");
    *(size_t *)settings = (size_t)heads;
    return NULL;
}

const Operator PATCH_ATTENTION = {
    .name = "PatchAttention",
    .inputs = {[QUERY] = {FLOAT}, [KEY] = {FLOAT}, [VALUE] = {FLOAT}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(size_t),
    .configure = configure,
    .compute = compute,
};
