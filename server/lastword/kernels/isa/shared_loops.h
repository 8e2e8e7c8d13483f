/* Inner loops that compilers vectorise well as they stand. Each instruction set inlines them into
 * functions of its own, and so gets its widest vectors and the same bits from one definition. */
#pragma once

#include "arithmetic.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#define SHARED static inline __attribute__((always_inline))

SHARED void apply_bounded_gate(Activation activation, const float *gate, const float *up, size_t count,
                               float *gated) {
    if (activation == SIGMOID)
        for (size_t i = 0; i < count; i++) gated[i] = sigmoid(gate[i]) * (up ? up[i] : 1.0f);
    else
        for (size_t i = 0; i < count; i++) gated[i] = tanh_of(gate[i]) * (up ? up[i] : 1.0f);
}

SHARED void cap_scores(float *scores, size_t count, float cap) {
    const float inverse = 1.0f / cap;
    for (size_t i = 0; i < count; i++) scores[i] = cap * tanh_of(scores[i] * inverse);
}

/* A loop over a strip. It is unrolled only once it is vectorised, which keeps its arrays in registers. */
#define EACH_COLUMN(j, width) UNROLL(4) for (size_t j = 0; j < (width); j++)

SHARED float dot(const float *a, const float *b, size_t width) {
    float sums[STRIP] = {0}, total = 0;
    size_t i = 0;
    for (; i + STRIP <= width; i += STRIP) EACH_COLUMN(j, STRIP) sums[j] = fmaf(a[i + j], b[i + j], sums[j]);
    for (; i < width; i++) total = fmaf(a[i], b[i], total);
    for (size_t j = 0; j < STRIP; j += SUM_LANES) total += add_lanes(sums + j);
    return total;
}

/* A row that is written this way goes straight to memory. An ordinary store first reads what it replaces. */
#ifdef __x86_64__
SHARED void stream_row(const float row[STRIP], float *to) {
    EACH(v, STRIP / 4) _mm_stream_ps(to + 4 * v, _mm_loadu_ps(row + 4 * v));
}
SHARED void finish_streams(void) { _mm_sfence(); }
#else
SHARED void stream_row(const float row[STRIP], float *to) { memcpy(to, row, STRIP * sizeof *row); }
SHARED void finish_streams(void) {}
#endif

/* Some columns of a head's state, from `first` on. */
typedef struct {
    size_t first, width, rows;
    const float *past;
    float *state;
} Strip;

/* recalled = key . past */
SHARED void recall(const float *key, Strip s, float recalled[STRIP]) {
    float sums[STRIP] = {0};
    for (size_t i = 0; i < s.rows; i++)
        EACH_COLUMN(j, s.width) sums[j] = fmaf(key[i], s.past[i * s.width + j], sums[j]);
    EACH_COLUMN(j, s.width) recalled[j] = sums[j];
}

/* One pass writes a token to the strip, reads it with the query, and recalls what the next key finds.
 * It works in place, or else streams from the past to the state and prefetches the next strip. */
SHARED void update(DeltaToken token, const float *next_key, Strip s, bool streams, float recalled[STRIP]) {
    float change[STRIP], read[STRIP] = {0}, sums[STRIP] = {0}, buffer[STRIP];
    const float kept = token.decay * token.key_scale, rate = token.rate * token.key_scale;
    EACH_COLUMN(j, s.width) change[j] = rate * fmaf(-kept, recalled[j], token.value[s.first + j]);
    for (size_t i = 0; i < s.rows; i++) {
        const float key = token.key[i], query = token.query[i], next = next_key[i];
        float *row = streams ? buffer : s.state + i * s.width;
        const float *old = streams ? s.past + i * s.width : row;
        EACH_COLUMN(j, s.width) {
            row[j] = fmaf(key, change[j], old[j] * token.decay);
            read[j] = fmaf(query, row[j], read[j]);
            sums[j] = fmaf(next, row[j], sums[j]);
        }
        if (!streams) continue;
        stream_row(row, s.state + i * STRIP);
        EACH(line, 2) __builtin_prefetch((const void *)((uintptr_t)old + s.rows * sizeof buffer + 64 * line));
    }
    EACH_COLUMN(j, s.width) recalled[j] = sums[j];
    EACH_COLUMN(j, s.width) token.output[s.first + j] = read[j] * token.query_scale;
}

/* For one token, as in decoding, moving the state is nearly all of the work. */
SHARED void run_strip(const DeltaToken *tokens, size_t count, Strip s) {
    float recalled[STRIP];
    recall(tokens->key, s, recalled);
    if (count == 1 && s.width == STRIP && (uintptr_t)s.state % 16 == 0) {
        update(*tokens, tokens->key, s, true, recalled);
        return;
    }
    if (s.past != s.state) memcpy(s.state, s.past, s.rows * s.width * sizeof *s.state);
    for (size_t t = 0; t < count; t++)
        update(tokens[t], tokens[smaller(t + 1, count - 1)].key, s, false, recalled);
}

SHARED void run_delta_rule(const DeltaToken *tokens, size_t count, size_t key_size, size_t value_size,
                           const float *past, float *state) {
    for (size_t first = 0; first < value_size; first += STRIP) {
        const size_t left = value_size - first, at = first * key_size;
        /* A constant width keeps the sums in registers. */
        if (left >= STRIP) run_strip(tokens, count, (Strip){first, STRIP, key_size, past + at, state + at});
        else run_strip(tokens, count, (Strip){first, left, key_size, past + at, state + at});
    }
    finish_streams();
}
