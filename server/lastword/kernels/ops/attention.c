/* The arithmetic of PagedAttention, SharedAttention and EncoderAttention.
 *
 * New keys and values are stored first and then read back like older ones, and each sum runs over
 * positions in order. So a token's result is the same however its sequence was cut into steps. */
#include "attention.h"

#include <stdlib.h>
#include <string.h>

/* Up to QUERY_TILE queries that share a key head. Query q sees positions origin + [begins[q], ends[q]).
 * They are in order and of one span, so none begins before the first or ends after the last. */
typedef struct {
    size_t origin; /* where the span's first run starts: what lies before a window costs nothing */
    size_t count, heads[QUERY_TILE], begins[QUERY_TILE], ends[QUERY_TILE];
    float scales[QUERY_TILE], *outputs[QUERY_TILE];
    const float *biases[QUERY_TILE]; /* for the scores from begins[q] on, or NULL */
    int16_t *queries; /* [QUERY_TILE, padded head size] */
    float *mixed;     /* likewise */
    float *weights;   /* [QUERY_TILE, stride] */
    size_t stride;
    Blocks keys, values; /* the sequence's, from the origin */
} Tile;

static const float *head_of(const Attention *a, Heads heads, size_t row, size_t head) {
    return heads.rows + row * heads.width + (heads.first + head) * a->head_size;
}

/* A head's rows lie too far apart for the CPU to foresee, and another core may have written them. */
static void prefetch_head(const Attention *a, Heads heads, size_t row, size_t head) {
    const float *first = head_of(a, heads, row, head);
    for (size_t d = 0; d < a->head_size; d += 64 / sizeof *first) __builtin_prefetch(first + d);
}

static Block *block_at(const Attention *a, int16_t *cache, const Span *span, size_t kv_head,
                       size_t position) {
    const size_t block = (size_t)span->blocks[position >> a->block_shift];
    const size_t slot = (block << a->block_shift) + (position & (((size_t)1 << a->block_shift) - 1));
    return (Block *)(cache + (slot / BLOCK_TOKENS * a->kv_heads + kv_head) * BLOCK_TOKENS * slot_size(a));
}

/* Rotates a head's first `pairs` pairs, pads it with zeros, and returns the scale of its levels. */
static float quantize_head(const Attention *a, const float *head, size_t position, size_t pairs,
                           int16_t *levels) {
    const size_t width = padded_head_size(a);
    if (!pairs && width == a->head_size) return a->isa->quantize_vector(head, width, levels);

    _Alignas(64) float rotated[MAX_HEAD_SIZE];
    for (size_t i = 0; i < pairs; i++) {
        const float cos = a->cos[position * pairs + i], sin = a->sin[position * pairs + i];
        rotated[i] = head[i] * cos - head[pairs + i] * sin;
        rotated[pairs + i] = head[pairs + i] * cos + head[i] * sin;
    }
    for (size_t d = 2 * pairs; d < a->head_size; d++) rotated[d] = head[d];
    for (size_t d = a->head_size; d < width; d++) rotated[d] = 0;
    return a->isa->quantize_vector(rotated, width, levels);
}

static void store_token(const Attention *a, const Span *span, size_t kv_head, size_t token) {
    const size_t row = span->row + token, position = span->position + token, slot = position % BLOCK_TOKENS;
    const size_t width = padded_head_size(a);
    int16_t levels[MAX_HEAD_SIZE];

    Block *keys = block_at(a, a->key_cache, span, kv_head, position);
    const float *key = head_of(a, a->keys, row, kv_head);
    keys->scales[slot] = quantize_head(a, key, a->rotates_by_row ? row : position, a->rotated_pairs, levels);
    for (size_t d = 0; d < width; d += 2)
        memcpy(keys->levels + key_index(slot, d), levels + d, 2 * sizeof *levels);

    Block *values = block_at(a, a->value_cache, span, kv_head, position);
    values->scales[slot] = quantize_head(a, head_of(a, a->values, row, kv_head), position, 0, levels);
    for (size_t d = 0; d < width; d += SLICE)
        for (size_t o = 0; o < SLICE; o++) values->levels[value_index(slot, d) + 2 * o] = levels[d + o];
}

/* A task is one span and one key head. Those of one head are neighbours, as they share memory. */
static void store_task(void *shared, size_t task) {
    const Attention *a = shared;
    const Span *span = &a->spans[task % a->span_count];
    const size_t kv_head = task / a->span_count;
    for (size_t row = span->row; row < span->row + span->count; row++)
        prefetch_head(a, a->keys, row, kv_head), prefetch_head(a, a->values, row, kv_head);
    for (size_t t = 0; t < span->count; t++) store_token(a, span, kv_head, t);
}

static void add_biases(float *restrict scores, const float *restrict biases, size_t count) {
    for (size_t t = 0; t < count; t++) scores[t] += biases[t];
}

/* Turns query q's scores in blocks [first, end) into weights, which are 0 where it does not see. */
static float softmax(const Attention *a, const Tile *tile, size_t q, size_t first, size_t end) {
    float *weights = tile->weights + q * tile->stride;
    float *scores = weights + tile->begins[q];
    size_t count = tile->ends[q] - tile->begins[q];
    if (tile->biases[q]) add_biases(scores, tile->biases[q], count);
    if (a->score_cap > 0) a->isa->soft_cap(scores, count, a->score_cap);
    if (a->sinks) scores[count++] = a->sinks[tile->heads[q]];
    const float total = a->isa->exponentiate(scores, count);
    for (size_t t = first * BLOCK_TOKENS; t < tile->begins[q]; t++) weights[t] = 0;
    for (size_t t = tile->ends[q]; t < end * BLOCK_TOKENS; t++) weights[t] = 0;
    return total;
}

static void attend_tile(const Attention *a, const Tile *tile) {
    const size_t width = padded_head_size(a);
    const size_t first = tile->begins[0] / BLOCK_TOKENS;
    const size_t end = ceil_div(tile->ends[tile->count - 1], BLOCK_TOKENS);
    a->isa->score_keys((Rows){tile->queries, tile->scales, tile->count}, width, tile->keys + first,
                       end - first, tile->weights + first * BLOCK_TOKENS, tile->stride);
    float totals[QUERY_TILE];
    for (size_t q = 0; q < tile->count; q++) totals[q] = softmax(a, tile, q, first, end);

    /* Runs end at fixed positions, so a query's weights are rounded alike in any tile. */
    memset(tile->mixed, 0, tile->count * width * sizeof(float));
    for (size_t b = first, count; b < end; b += count) {
        count = smaller(RUN_BLOCKS - b % RUN_BLOCKS, end - b);
        a->isa->mix_values(tile->weights + b * BLOCK_TOKENS, tile->stride, tile->count, tile->values + b,
                           count, width, tile->mixed);
    }
    for (size_t q = 0; q < tile->count; q++)
        for (size_t d = 0; d < a->head_size; d++)
            tile->outputs[q][d] = tile->mixed[q * width + d] / totals[q];
}

static void add_query(const Attention *a, const Span *span, size_t token, size_t head, Tile *tile) {
    const size_t row = span->row + token, position = span->position + token, q = tile->count++;
    const float *query = head_of(a, a->queries, row, head);
    const size_t table_row = a->rotates_by_row ? row : position;
    int16_t *levels = tile->queries + q * padded_head_size(a);
    tile->scales[q] = a->scale * quantize_head(a, query, table_row, a->rotated_pairs, levels);
    tile->heads[q] = head;
    tile->begins[q] = window_start(a, position) - tile->origin;
    tile->ends[q] = window_end(a, span, position) - tile->origin;
    if (a->distance_bias) {
        const float *middle = a->distance_bias + head * (2 * a->farthest + 1) + a->farthest;
        tile->biases[q] = middle - (position - window_start(a, position));
    }
    tile->outputs[q] = a->output + (row * a->heads + head) * a->head_size;
}

/* Keys, values, and the first keys again: a tile's order, so each list's lookahead is what comes next. */
static void list_blocks(const Attention *a, const Span *span, size_t kv_head, size_t origin, size_t count,
                        const Block **blocks) {
    for (size_t b = 0; b < count; b++) {
        const size_t position = larger(origin + b * BLOCK_TOKENS, window_start(a, span->position));
        blocks[b] = block_at(a, a->key_cache, span, kv_head, position);
        blocks[count + b] = block_at(a, a->value_cache, span, kv_head, position);
    }
    for (size_t b = 0; b < LOOKAHEAD; b++) blocks[2 * count + b] = blocks[b];
}

/* The queries of a span and a key head are numbered by token, and then by head. */
static void attend_queries(const Attention *a, const Span *span, size_t kv_head, size_t first, size_t end,
                           Tile *tile) {
    const size_t group = a->heads / a->kv_heads;
    for (size_t i = first; i < end; i++)
        prefetch_head(a, a->queries, span->row + i / group, kv_head * group + i % group);
    for (size_t i = first; i < end; i++) {
        add_query(a, span, i / group, kv_head * group + i % group, tile);
        if (tile->count == QUERY_TILE || i + 1 == end) {
            attend_tile(a, tile);
            tile->count = 0;
        }
    }
}

static void attend_task(void *shared, size_t task) {
    Attention *a = shared;
    const Span *span = &a->spans[task / a->parts % a->span_count];
    const size_t kv_head = task / a->parts / a->span_count, part = task % a->parts;
    const size_t query_count = span->count * a->heads / a->kv_heads;
    const size_t first = part * query_count / a->parts, end = (part + 1) * query_count / a->parts;
    if (first == end) return;
    const size_t origin = window_start(a, span->position) / RUN_TOKENS * RUN_TOKENS;
    const size_t last = span->position + span->count - 1;
    const size_t block_count = ceil_div(window_end(a, span, last) - origin, BLOCK_TOKENS);

    /* A row of weights runs to the end of the last block, with room for a sink and exponentiate's padding. */
    const size_t stride = (block_count + 1) * BLOCK_TOKENS;
    float *weights = aligned_alloc(64, QUERY_TILE * (stride + padded_head_size(a)) * sizeof(float));
    const Block **blocks = malloc((2 * block_count + LOOKAHEAD) * sizeof *blocks);
    if (weights && blocks) {
        list_blocks(a, span, kv_head, origin, block_count, blocks);
        _Alignas(64) int16_t queries[QUERY_TILE * MAX_HEAD_SIZE];
        Tile tile = {.origin = origin, .queries = queries, .mixed = weights + QUERY_TILE * stride,
                     .weights = weights, .stride = stride, .keys = blocks, .values = blocks + block_count};
        attend_queries(a, span, kv_head, first, end, &tile);
    } else {
        a->out_of_memory = true;
    }
    free(weights), free(blocks);
}

static void store_and_attend_task(void *shared, size_t task) {
    store_task(shared, task);
    attend_task(shared, task);
}

static bool any_span_needs_another(const Attention *a) {
    for (size_t i = 1; i < a->span_count; i++)
        if (a->spans[i].blocks == a->spans[i - 1].blocks) return true;
    return false;
}

/* Each part reads all of its head's cache, so there are several only for threads that would be idle.
 * To cut by position would change the order of the sums. */
static size_t count_parts(const Attention *a, size_t threads) {
    size_t tokens = 0;
    for (size_t i = 0; i < a->span_count; i++) tokens = larger(tokens, a->spans[i].count);
    return larger(smaller(threads / (a->span_count * a->kv_heads), tokens * a->heads / a->kv_heads), 1);
}

Problem store(const Call *call, Attention *a) {
    return run_tasks(call, store_task, a->span_count * a->kv_heads, a);
}

Problem attend(const Call *call, Attention *a) {
    const size_t tasks = a->span_count * a->kv_heads;
    if (!tasks) return NULL;
    a->parts = count_parts(a, call->threads);
    if (!a->keys.rows) return run_tasks(call, attend_task, tasks * a->parts, a);
    /* As in a step that only decodes, where waking the threads twice would show. */
    if (a->parts == 1 && !any_span_needs_another(a)) return run_tasks(call, store_and_attend_task, tasks, a);
    const Problem problem = store(call, a);
    return problem ? problem : run_tasks(call, attend_task, tasks * a->parts, a);
}
