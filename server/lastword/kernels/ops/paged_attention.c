/* PagedAttention: causal attention for the packed tokens of many sequences, over a cache in blocks.
 *
 * The inputs and attributes are those of com.microsoft.PagedAttention, but for the caches, which
 * attention.h describes, and head_sink, which follows the rotary tables.
 *
 * SharedAttention reads caches that a PagedAttention has written in this step, and so needs no key or
 * value. Nor does it need every token's query: `rows` may say which tokens the queries are for.
 *
 * Two things are for images. With rotary_by_token = 1 the tables have a row for each query, as M-RoPE needs.
 * And where `ends` [queries] is not 0, a token sees all positions before that one, later ones too.
 *
 * This file checks the inputs, and attention.c does the arithmetic. */
#include <math.h>
#include <stdlib.h>

#include "attention.h"

enum {
    QUERY, KEY, VALUE, KEY_CACHE, VALUE_CACHE, STARTS, PAST_LENGTHS, BLOCK_TABLE, COS, SIN, SINKS, ROWS, ENDS
};

typedef struct {
    size_t heads, kv_heads, window;
    float scale; /* 0 means 1 / sqrt(head_size) */
    float score_cap;
    bool rotates, rotates_by_row, writes;
} Settings;

static bool fits(const Attention *a, Tensor cache, Tensor keys) {
    return cache.rank == 4 && extent(cache, 0) == extent(keys, 0) && extent(cache, 1) == extent(keys, 1) &&
           extent(cache, 2) == a->kv_heads && extent(cache, 3) == slot_size(a);
}

static Problem read_caches(const Call *call, Attention *a) {
    const Tensor keys = input(call, KEY_CACHE), values = input(call, VALUE_CACHE);
    REQUIRE(fits(a, keys, keys) && fits(a, values, keys),
            "each cache must be [blocks, block_size, kv_num_heads, head_size padded to 16, and 2 more]");
    const size_t block_size = extent(keys, 1);
    REQUIRE(block_size >= BLOCK_TOKENS && (block_size & (block_size - 1)) == 0,
            "block_size must be a power of two, at least 16");
    a->block_shift = (size_t)__builtin_ctzll(block_size);
    a->key_cache = (int16_t *)keys.data, a->value_cache = (int16_t *)values.data;
    return NULL;
}

/* Inputs are read-only, so a cache may be written only if an output is bound to the same memory. */
static Problem bind_caches(const Call *call) {
    for (size_t i = 0; i < 2; i++) {
        const Tensor stored = input(call, KEY_CACHE + i);
        void *written;
        REQUIRE(output(call, 1 + i, stored.shape, stored.rank, &written) && written == stored.data,
                "each cache output must be bound to its input");
    }
    return NULL;
}

/* `heads` is how many there are in each row. */
static Problem read_queries(const Call *call, Attention *a, size_t heads) {
    const Tensor query = input(call, QUERY);
    REQUIRE(query.rank == 2 && extent(query, 1) % heads == 0,
            "query must be [tokens, num_heads * head_size], followed by key and value if they are absent");
    a->head_size = extent(query, 1) / heads;
    REQUIRE(a->head_size > 0 && a->head_size <= MAX_HEAD_SIZE, "head_size must be 1 to 1024");
    a->queries = (Heads){query.data, extent(query, 1), 0};
    return NULL;
}

/* Without `key` and `value`, each row of `query` holds all three. */
static Problem read_heads(const Call *call, Attention *a) {
    const Tensor query = input(call, QUERY), key = input(call, KEY), value = input(call, VALUE);
    const bool packed = !key.present && !value.present;
    const Problem problem = read_queries(call, a, packed ? a->heads + 2 * a->kv_heads : a->heads);
    if (problem) return problem;

    const size_t tokens = extent(query, 0), width = extent(query, 1), kv_width = a->kv_heads * a->head_size;
    REQUIRE(packed || (is_matrix(key, tokens, kv_width) && is_matrix(value, tokens, kv_width)),
            "key and value must be [tokens, kv_num_heads * head_size]");
    a->keys = (Heads){key.data, kv_width, 0};
    a->values = (Heads){value.data, kv_width, 0};
    if (packed) {
        a->keys = (Heads){query.data, width, a->heads};
        a->values = (Heads){query.data, width, a->heads + a->kv_heads};
    }
    return NULL;
}

static Problem read_tables(const Call *call, Attention *a) {
    const Tensor cos = input(call, COS), sin = input(call, SIN);
    REQUIRE(cos.rank == 2 && is_matrix(sin, extent(cos, 0), extent(cos, 1)) && extent(cos, 1) > 0 &&
                2 * extent(cos, 1) <= a->head_size,
            "cos_cache and sin_cache must be [positions, at most head_size / 2]");
    REQUIRE(!a->rotates_by_row || extent(cos, 0) == extent(input(call, QUERY), 0),
            "with rotary_by_token, cos_cache and sin_cache must have a row for each query");
    a->cos = cos.data, a->sin = sin.data, a->rotated_pairs = extent(cos, 1);
    return NULL;
}

static Problem read_tensors(const Settings *s, const Call *call, Attention *a) {
    Problem problem = s->writes ? read_heads(call, a) : read_queries(call, a, a->heads);
    if (!problem && s->rotates) problem = read_tables(call, a);
    if (problem) return problem;
    if (a->scale == 0) a->scale = 1.0f / sqrtf((float)a->head_size);

    const Tensor sinks = input(call, SINKS);
    REQUIRE(!sinks.present || is_vector(sinks, a->heads), "head_sink must be [num_heads]");
    a->sinks = sinks.data;
    REQUIRE(output_matrix(call, extent(input(call, QUERY), 0), a->heads * a->head_size, &a->output),
            "no memory for the output");
    problem = read_caches(call, a);
    return problem || !s->writes ? problem : bind_caches(call);
}

/* The sequences of a step. Sequence s has the tokens from starts[s] to starts[s + 1]. */
typedef struct {
    size_t count, table_width;
    const int32_t *starts, *past_lengths, *table;
} Batch;

/* Checks every index that the tasks will follow. */
static Problem read_batch(const Call *call, const Attention *a, Batch *batch) {
    const Tensor table = input(call, BLOCK_TABLE);
    const Tensor start_tensor = input(call, STARTS), past_tensor = input(call, PAST_LENGTHS);
    REQUIRE(table.rank == 2 && is_vector(past_tensor, extent(table, 0)) &&
                is_vector(start_tensor, extent(table, 0) + 1),
            "the block table and the lengths must agree on the number of sequences");
    const int32_t *starts = start_tensor.data, *past_lengths = past_tensor.data;
    *batch = (Batch){extent(table, 0), extent(table, 1), starts, past_lengths, table.data};
    const int64_t pool = input(call, KEY_CACHE).shape[0];
    const size_t block_size = extent(input(call, KEY_CACHE), 1);
    const size_t positions = a->rotated_pairs && !a->rotates_by_row ? extent(input(call, COS), 0) : SIZE_MAX;
    const int64_t tokens = input(call, ROWS).present ? starts[batch->count] : input(call, QUERY).shape[0];
    REQUIRE(starts[0] == 0 && starts[batch->count] == tokens, "the sequences must cover all tokens");

    for (size_t s = 0; s < batch->count; s++) {
        REQUIRE(starts[s] <= starts[s + 1] && starts[s + 1] <= tokens && past_lengths[s] >= 0,
                "a sequence has a negative length");
        const size_t past = (size_t)past_lengths[s], length = past + (size_t)(starts[s + 1] - starts[s]);
        REQUIRE(length <= smaller(batch->table_width * block_size, positions),
                "a sequence is longer than its blocks or the rotary tables");
        const int32_t *blocks = batch->table + s * batch->table_width;
        for (size_t b = window_start(a, past) / block_size; b < ceil_div(length, block_size); b++)
            REQUIRE(blocks[b] >= 0 && blocks[b] < pool, "a block is outside the cache");
    }
    return NULL;
}

/* The row joins the last span if it follows on from it. */
static void add_row(Attention *a, size_t row, size_t position, const int32_t *blocks, size_t end) {
    Span *last = a->span_count ? &a->spans[a->span_count - 1] : NULL;
    const bool follows = last && last->blocks == blocks && last->position + last->count == position;
    if (follows && position % BLOCK_TOKENS && last->text_length == end) last->count++;
    else a->spans[a->span_count++] = (Span){row, position, 1, blocks, end};
}

/* `spans` has room for one span for each row of the query. */
static Problem cut_spans(const Call *call, Batch batch, Attention *a) {
    const Tensor rows = input(call, ROWS), ends = input(call, ENDS);
    const size_t row_count = extent(input(call, QUERY), 0);
    REQUIRE(!rows.present || is_vector(rows, row_count), "rows must name a token for each query");
    REQUIRE(!ends.present || is_vector(ends, row_count), "ends must have a number for each query");
    REQUIRE(!rows.present || !a->keys.rows, "rows is only for SharedAttention");
    size_t s = 0;
    for (size_t row = 0; row < row_count; row++) {
        const int64_t token = rows.present ? ((const int64_t *)rows.data)[row] : (int64_t)row;
        REQUIRE(token >= batch.starts[s] && token < batch.starts[batch.count],
                "rows must name tokens of the sequences, in order");
        while (token >= batch.starts[s + 1]) s++;
        const size_t position = (size_t)batch.past_lengths[s] + (size_t)(token - batch.starts[s]);
        const int64_t end = ends.present ? ((const int32_t *)ends.data)[row] : 0;
        REQUIRE(!end || (end > (int64_t)position && end - (int64_t)position <= batch.starts[s + 1] - token),
                "an end must come after its token, and within its sequence");
        add_row(a, row, position, batch.table + s * batch.table_width, (size_t)end);
    }
    return NULL;
}

static Problem compute(const void *configured, const Call *call) {
    const Settings *s = configured;
    Attention a = {.isa = call->isa, .heads = s->heads, .kv_heads = s->kv_heads, .window = s->window,
                   .scale = s->scale, .score_cap = s->score_cap, .rotates_by_row = s->rotates_by_row};
    Batch batch;
    Problem problem = read_tensors(s, call, &a);
    if (!problem) problem = read_batch(call, &a, &batch);
    if (problem) return problem;

    a.spans = malloc((extent(input(call, QUERY), 0) + 1) * sizeof(Span));
    REQUIRE(a.spans, "out of memory");
    problem = cut_spans(call, batch, &a);
    if (!problem) problem = attend(call, &a);
    free(a.spans);
    return a.out_of_memory ? "out of memory" : problem;
}

static Problem configure_shared(void *configured, const Node *node) {
    int64_t heads = int_attribute(node, "num_heads", 0), kv_heads = int_attribute(node, "kv_num_heads", 0);
    REQUIRE(kv_heads > 0 && heads > 0 && heads <= INT32_MAX && heads % kv_heads == 0,
            "num_heads must be a positive multiple of kv_num_heads");
    int64_t window = int_attribute(node, "local_window_size", -1);
    REQUIRE(window == -1 || window > 0, "local_window_size must be positive, or -1 for none");
    const float cap = float_attribute(node, "softcap", 0);
    REQUIRE(cap >= 0 && isfinite(cap), "softcap must be positive, or 0 for none");
    *(Settings *)configured = (Settings){.heads = (size_t)heads,
                                         .kv_heads = (size_t)kv_heads,
                                         .window = window > 0 ? (size_t)window : SIZE_MAX,
                                         .scale = float_attribute(node, "scale", 0),
                                         .score_cap = cap,
                                         .rotates = int_attribute(node, "do_rotary", 0) == 1,
                                         .rotates_by_row = int_attribute(node, "rotary_by_token", 0) == 1};
    return NULL;
}

static Problem configure_paged(void *configured, const Node *node) {
    const Problem problem = configure_shared(configured, node);
    ((Settings *)configured)->writes = true;
    return problem;
}

#define COMMON_INPUTS                                                                                \
    [QUERY] = {FLOAT}, [KEY] = {FLOAT, .optional = true}, [VALUE] = {FLOAT, .optional = true},       \
    [KEY_CACHE] = {INT16}, [VALUE_CACHE] = {INT16}, [STARTS] = {INT32}, [PAST_LENGTHS] = {INT32},    \
    [BLOCK_TABLE] = {INT32}, [COS] = {FLOAT, .optional = true}, [SIN] = {FLOAT, .optional = true},   \
    [SINKS] = {FLOAT, .optional = true}, [ROWS] = {INT64, .optional = true},                         \
    [ENDS] = {INT32, .optional = true}

const Operator PAGED_ATTENTION = {
    .name = "PagedAttention",
    .inputs = {COMMON_INPUTS},
    .outputs = {{FLOAT}, {INT16}, {INT16}},
    .settings_size = sizeof(Settings),
    .configure = configure_paged,
    .compute = compute,
};

const Operator SHARED_ATTENTION = {
    .name = "SharedAttention",
    .inputs = {COMMON_INPUTS},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(Settings),
    .configure = configure_shared,
    .compute = compute,
};
