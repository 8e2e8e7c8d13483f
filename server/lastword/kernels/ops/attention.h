/* One call of an attention operator, once its shapes and indices have been checked.
 *
 * The caches are declared int16 [blocks, block_size, kv_heads, slot_size], but hold a Block for each
 * BLOCK_TOKENS tokens and each head. block_size is larger than that only as CUDA needs it, which
 * lets tests run its batches here. */
#pragma once

#include <stdatomic.h>

#include "../ort/operator.h"

enum { MAX_HEAD_SIZE = 1024 };

/* Rows of `width` floats, one for each token, of which the heads from `first` on are meant. */
typedef struct {
    const float *rows;
    size_t width, first;
} Heads;

/* The new tokens of one sequence that fall into the same BLOCK_TOKENS slots. */
typedef struct {
    size_t row, position, count;
    const int32_t *blocks; /* the sequence's row of the block table */
    size_t text_length;    /* if not 0, each token sees that many positions, later ones too */
} Span;

typedef struct {
    const Isa *isa;
    size_t heads, kv_heads, head_size;
    size_t window; /* how many positions a token sees, its own included */
    size_t reach;  /* if not 0, how many later positions of its text a token sees at most */
    float scale;
    float score_cap;    /* if not 0, a score becomes score_cap * tanh(score / score_cap) */
    const float *sinks; /* if not NULL, each head has one more score, which goes with no value */
    const float *distance_bias; /* if not NULL, [heads, 2 * farthest + 1], by key's position less query's */
    size_t farthest;
    Heads queries, keys, values; /* keys and values have no rows where the caches hold them already */
    const float *cos, *sin; /* [positions, rotated_pairs] */
    size_t rotated_pairs;   /* may be 0 */
    bool rotates_by_row;    /* the tables have a row for each token, and not for each position */
    int16_t *key_cache, *value_cache;
    size_t block_shift; /* log2(block_size) */
    Span *spans;
    size_t span_count;
    size_t parts;  /* into which `attend` cuts the queries of one span and key head */
    float *output; /* [tokens, heads, head_size] */
    atomic_bool out_of_memory;
} Attention;

static inline size_t padded_head_size(const Attention *a) { return ceil_div(a->head_size, SLICE) * SLICE; }

/* What one head of one token takes in a cache, in int16s: its levels and its scale. */
static inline size_t slot_size(const Attention *a) {
    return padded_head_size(a) + sizeof(float) / sizeof(int16_t);
}

/* The first position that a token sees. The blocks before it may be gone from the block table. */
static inline size_t window_start(const Attention *a, size_t position) {
    return position + 1 - smaller(position + 1, a->window);
}

/* The position after the last that a token sees. */
static inline size_t window_end(const Attention *a, const Span *span, size_t position) {
    const size_t end = larger(position + 1, span->text_length);
    return a->reach ? smaller(end, position + 1 + a->reach) : end;
}

/* Only writes the spans' keys and values, as `attend` does first. */
Problem store(const Call *call, Attention *a);
Problem attend(const Call *call, Attention *a);
